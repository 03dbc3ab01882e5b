#include "checkpoint/fates.h"

#include <stdio.h>
#include <string.h>

#include "checkpoint/folder_config.h"

struct fate *fate_of(const struct fates *fates, const char *module, const char *part) {
    const struct checkpoint *source = fates->plan->source;
    const struct tensor *tensor = strcmp(part, "weight") == 0
                                      ? checkpoint_weights(source, module)
                                      : checkpoint_find(source, module, part);
    return &fates->items[tensor ? (size_t)(tensor - fates->tensors) : fates->count];
}

static bool is_quantized_stranger(const struct tensor *tensor, const char *part) {
    return strstr(part, "weight_scale") || strstr(part, "scale_inv") || !strcmp(part, "qweight") ||
           (*part && tensor->dtype == DTYPE_F8_E4M3);
}

/* Whether the tensor belongs to a layer that pare knows, or to that layer's attention. Towers have
 * true parameters under names such as v_bias. */
static bool is_of_known_layer(const struct checkpoint *source, const struct tensor *tensor,
                              const char *part) {
    static const char *const below[] = {"", ".k_proj"};
    size_t count;
    const struct tensor *all = tensor_set_all(source->tensors, &count);
    bool known = source->claimed[tensor - all];
    for (size_t i = 0; !known && i < COUNT_OF(below); i++) {
        char module[PATH_MAX];
        snprintf(module, sizeof module, "%.*s%s", (int)(part - 1 - tensor->name), tensor->name,
                 below[i]);
        const struct tensor *weights = checkpoint_weights(source, module);
        known = weights && source->claimed[weights - all];
    }
    return known;
}

static pare_status decide_tensor(struct fates *fates, size_t index) {
    const struct checkpoint_plan *plan = fates->plan;
    const struct tensor *tensor = &fates->tensors[index];
    struct fate *fate = &fates->items[index];
    const char *dot = strrchr(tensor->name, '.');
    const char *part = plan->source->convention && dot ? dot + 1 : "";
    if (!plan->source->claimed[index] && is_quantized_stranger(tensor, part))
        return fail(PARE_UNSUPPORTED,
                    "%s: %s belongs to a quantized layer that pare does not know, which cannot be "
                    "carried over; start from the dense model",
                    tensor->file, tensor->name);
    if (plan->source->convention == &awq_convention && strcmp(part, "scales") == 0 &&
        !is_of_known_layer(plan->source, tensor, part))
        return fail(PARE_UNSUPPORTED,
                    "%s: %s scales an activation at run time, which no other layout does; start "
                    "from the dense model",
                    tensor->file, tensor->name);
    enum format format;
    fate->output = *tensor;
    if (is_quantization_part(part) && is_of_known_layer(plan->source, tensor, part)) {
        fate->kind = DROPPED;
    } else if (plan->convert_dense && format_from_dense_dtype(&format, tensor->dtype) &&
               format != plan->dense_format) {
        fate->kind = CONVERTED;
        fate->output.dtype = format_traits(plan->dense_format)->dense_type;
    }
    return PARE_OK;
}

static pare_status decide_layer(struct fates *fates, const struct stored_linear *layer,
                                bool keeps_codes) {
    struct fate *fate = fate_of(fates, layer->module, "weight");
    const struct weights *weights = &layer->weights;
    enum format format;
    bool unchanged = fate->kind != DROPPED &&
                     format_from_dense_dtype(&format, fate->output.dtype) && !is_quantized(layer) &&
                     !layer->packing && (!weights->codes || weights->codes == fate->output.data);
    fate->layer = layer;
    if (unchanged)
        return PARE_OK;
    fate->kind = is_quantized(layer) && keeps_codes ? QUANTIZED : CONVERTED;
    format = is_quantized(layer) || fates->plan->convert_dense ? fates->plan->dense_format
                                                               : weights->rounding.format;
    fate->output =
        matrix_part(NULL, format_traits(format)->dense_type, weights->rows, weights->columns);
    return ARENA_PRINTF(fates->arena, fate->output.name, "%s.weight", layer->module);
}

/* Runtimes tie a head by sharing one tensor, which leaves out its scales. */
static void decide_tie(struct fates *fates) {
    struct checkpoint_plan *plan = fates->plan;
    struct fate *head = fate_of(fates, head_of(plan)->module, "weight");
    struct fate *embedding = fate_of(fates, head_of(plan)[1].module, "weight");
    if (plan->tied && head->kind != QUANTIZED && embedding->kind != QUANTIZED) {
        head->kind = DROPPED;
    } else if (plan->tied) {
        plan->tie_is_broken = true;
        head->twin = head->kind == embedding->kind ? embedding : NULL;
        embedding->twin = head->twin ? head : NULL;
    }
}

pare_status fates_decide(struct fates *fates, bool keeps_codes) {
    const struct checkpoint_plan *plan = fates->plan;
    fates->tensors = tensor_set_all(plan->source->tensors, &fates->count);
    TRY(ARENA_ALLOC(fates->arena, fates->items, fates->count + 1));
    for (size_t i = 0; i < fates->count; i++)
        TRY(decide_tensor(fates, i));
    fates->items[fates->count].kind = DROPPED;
    for (size_t i = 0; i < plan->source->bystander_count; i++)
        TRY(decide_layer(fates, &plan->source->bystanders[i], false));
    for (size_t i = 0; i < plan->layer_count; i++)
        TRY(decide_layer(fates, &plan->layers[i], keeps_codes));
    decide_tie(fates);
    return PARE_OK;
}
