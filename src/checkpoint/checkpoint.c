#include "checkpoint/checkpoint.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/memory.h"
#include "base/report.h"
#include "checkpoint/convention.h"
#include "checkpoint/gguf/gguf.h"
#include "store/model_files.h"

#define MOST_MEASURED ((size_t)1 << 24) /* so that a product of two cannot overflow */

struct opening {
    struct hub_gate gate;
    struct checkpoint *checkpoint;
    config_check *check;
    const pare_reporter *reporter;
};

static pare_status read_configs(struct hub_gate *gate) {
    const struct opening *opening = (const struct opening *)gate;
    struct checkpoint *checkpoint = opening->checkpoint;
    TRY(checkpoint_optional_json(checkpoint, "config.json", &checkpoint->config));
    if (!checkpoint->config)
        return fail(PARE_NOT_FOUND, "%s has no config.json; name a Hugging Face model folder",
                    checkpoint->name);
    TRY(error_within(opening->check(checkpoint->config), "%s/config.json", checkpoint->name));
    return convention_read_settings(checkpoint, opening->reporter);
}

pare_status checkpoint_open(struct checkpoint *checkpoint, const char *name, config_check *check,
                            const pare_reporter *reporter) {
    struct opening opening = {{read_configs}, checkpoint, check, reporter};
    TRY(path_format(checkpoint->name, "%s", name));
    TRY(hub_locate(&checkpoint->location, name, HUB_WITH_WEIGHTS, &opening.gate, reporter));
    char gguf[PATH_MAX];
    TRY(find_gguf(gguf, checkpoint->location.folder));
    checkpoint->lacks_weights &= !*gguf && !folder_has_weights(checkpoint->location.folder);
    if (*gguf)
        return gguf_open(checkpoint, gguf);
    if (!checkpoint->config)
        TRY(read_configs(&opening.gate));
    /* A config does not say enough of how a quantized model is stored. */
    checkpoint->lacks_weights &= !checkpoint->convention;
    TRY(checkpoint->lacks_weights
            ? tensor_set_from(&checkpoint->tensors, &(struct tensor){0}, 0, 0)
            : tensor_set_open(&checkpoint->tensors, checkpoint->location.folder));
    convention_find_cache_scales(checkpoint, reporter);
    size_t count;
    tensor_set_all(checkpoint->tensors, &count);
    return ALLOC(checkpoint->claimed, count);
}

void checkpoint_close(struct checkpoint *checkpoint) {
    json_decref(checkpoint->config);
    json_decref(checkpoint->quantization);
    tensor_set_close(checkpoint->tensors);
    gguf_close(checkpoint->gguf);
    mem_free(checkpoint->claimed);
    mem_free(checkpoint->bystanders);
    arena_free(&checkpoint->arena);
}

pare_status checkpoint_optional_json(const struct checkpoint *checkpoint, const char *file,
                                     json_t **object) {
    char path[PATH_MAX];
    *object = NULL;
    TRY(path_join(path, checkpoint->location.folder, file));
    /* A link to nothing is a file that was lost, not one that is absent. */
    struct stat link;
    return lstat(path, &link) == 0 ? json_read_object(object, path, CONFIG_MAX_BYTES) : PARE_OK;
}

const struct tensor *checkpoint_find(const struct checkpoint *checkpoint, const char *module,
                                     const char *part) {
    char name[PATH_MAX];
    snprintf(name, sizeof name, "%s.%s", module, part);
    return tensor_set_find(checkpoint->tensors, name);
}

const struct tensor *checkpoint_weights(const struct checkpoint *checkpoint, const char *module) {
    static const char *const parts[] = {"weight", "weight_packed", "qweight"};
    const struct tensor *found = NULL;
    for (size_t i = 0; !found && i < (checkpoint->convention ? COUNT_OF(parts) : 1); i++)
        found = checkpoint_find(checkpoint, module, parts[i]);
    return found;
}

bool read_stated_shape(uint64_t shape[static 2], const struct tensor *tensor) {
    if (!tensor || tensor->elements != 2 ||
        (tensor->dtype != DTYPE_I32 && tensor->dtype != DTYPE_I64))
        return false;
    size_t bytes = tensor->bytes / 2;
    for (size_t i = 0; i < 2; i++) {
        shape[i] = 0;
        memcpy(&shape[i], tensor->data + i * bytes, bytes);
    }
    return true;
}

/* Four-bit codes pair columns, except where there are twice as many rows of steps. */
static void measure_codes(const struct checkpoint *checkpoint, const char *module,
                          const struct tensor *codes, uint64_t *shape) {
    const struct tensor *stated = checkpoint_find(checkpoint, module, "weight_shape");
    const struct tensor *steps = checkpoint_find(checkpoint, module, "weight_scale");
    const struct tensor *turned = checkpoint_find(checkpoint, module, "scales");
    if (read_stated_shape(shape, stated))
        return;
    if (codes->dtype == DTYPE_U8) {
        shape[steps && steps->rank == 2 && steps->shape[0] / 2 == shape[0] ? 0 : 1] *= 2;
    } else if (codes->dtype == DTYPE_I32 && turned && turned->rank == 2 && turned->shape[1]) {
        shape[0] = turned->shape[1];
        shape[1] = codes->elements * 8 / shape[0];
    }
}

bool checkpoint_measure(const struct checkpoint *checkpoint, const char *module, size_t *rows,
                        size_t *columns) {
    const struct tensor *codes = checkpoint_weights(checkpoint, module);
    if (!codes || codes->rank != 2)
        return false;
    uint64_t shape[] = {codes->shape[0], codes->shape[1]};
    measure_codes(checkpoint, module, codes, shape);
    *rows = shape[0];
    *columns = shape[1];
    return *rows && *columns && size_max(*rows, *columns) <= MOST_MEASURED;
}

bool is_stacked_experts(const struct tensor *tensor) {
    return tensor->rank == 3 && (strstr(tensor->name, "expert") || strstr(tensor->name, "moe"));
}

void checkpoint_claim(struct checkpoint *checkpoint, const struct tensor *tensor) {
    size_t count;
    if (tensor)
        checkpoint->claimed[tensor - tensor_set_all(checkpoint->tensors, &count)] = true;
}

struct shape_text {
    char text[TENSOR_MAX_RANK * 24];
};

static struct shape_text describe_shape(size_t rank, const size_t *shape) {
    struct shape_text result = {""};
    for (size_t i = 0, used = 0; i < rank; i++)
        used += (size_t)snprintf(result.text + used, sizeof result.text - used, "%s%zu",
                                 i ? ", " : "", shape[i]);
    return result;
}

pare_status checkpoint_require(struct checkpoint *checkpoint, const struct tensor **tensor,
                               const char *module, const char *part, size_t rank,
                               const size_t *shape) {
    const struct tensor *found = *tensor = checkpoint_find(checkpoint, module, part);
    if (!found)
        return fail(PARE_BAD_INPUT, "%s: the tensor %s.%s is missing, but the config calls for it",
                    checkpoint->name, module, part);
    bool fits = rank ? found->rank == rank && memcmp(found->shape, shape, rank * sizeof *shape) == 0
                     : found->elements == 1;
    if (!fits)
        return fail(PARE_BAD_INPUT, "%s: %s has the shape [%s], but the config calls for [%s]",
                    found->file, found->name, describe_shape(found->rank, found->shape).text,
                    describe_shape(rank, shape).text);
    checkpoint_claim(checkpoint, found);
    return PARE_OK;
}

pare_status checkpoint_dense(struct checkpoint *checkpoint, struct weights *weights,
                             const char *module, const char *part, size_t rank,
                             const size_t *shape) {
    *weights = (struct weights){{.format = FORMAT_BF16}, 1, .columns = shape[rank - 1]};
    for (size_t i = 0; i + 1 < rank; i++)
        weights->rows *= shape[i];
    if (checkpoint->lacks_weights)
        return PARE_OK;
    const struct tensor *tensor = checkpoint_find(checkpoint, module, part);
    if (tensor && !format_from_dense_dtype(&weights->rounding.format, tensor->dtype))
        return fail(
            PARE_UNSUPPORTED,
            "%s: %s is %s, but no quantization config covers it; it must be BF16, F16 or F32",
            tensor->file, tensor->name, dtype_name(tensor->dtype));
    TRY(checkpoint_require(checkpoint, &tensor, module, part, rank, shape));
    weights->codes = tensor->data;
    return PARE_OK;
}

pare_status checkpoint_linear(struct checkpoint *checkpoint, struct stored_linear *linear) {
    if (checkpoint->gguf)
        return gguf_read_linear(checkpoint, linear);
    TRY(convention_read_linear(checkpoint, linear));
    if (is_quantized(linear))
        return PARE_OK;
    return checkpoint_dense(checkpoint, &linear->weights, linear->module, "weight", 2,
                            (size_t[]){linear->weights.rows, linear->weights.columns});
}

bool checkpoint_warn_if_stale(const struct checkpoint *checkpoint,
                              const struct stored_linear *linear, const pare_reporter *reporter) {
    const struct convention *convention = checkpoint->convention;
    if (!convention || !convention->promises_codes ||
        is_quantized(linear) == convention->promises_codes(checkpoint, linear))
        return false;
    report(reporter, PARE_WARNING,
           "%s: %s is %s, but the quantization config says otherwise; runtimes may refuse it",
           checkpoint->name, linear->module, is_quantized(linear) ? "quantized" : "dense");
    return true;
}

void checkpoint_report_unclaimed(const struct checkpoint *checkpoint,
                                 const pare_reporter *reporter) {
    size_t count, unclaimed = 0;
    const struct tensor *tensors = tensor_set_all(checkpoint->tensors, &count);
    const char *example = NULL;
    for (size_t i = 0; i < count; i++)
        /* Old files hold the rotary frequencies, which follow from the config. */
        if (!checkpoint->claimed[i] && !strstr(tensors[i].name, "rotary_emb.") && !unclaimed++)
            example = tensors[i].name;
    if (unclaimed)
        report(reporter, PARE_WARNING,
               "%s: the language model does not use %zu of the tensors, such as %s; outputs carry "
               "them through",
               checkpoint->name, unclaimed, example);
}
