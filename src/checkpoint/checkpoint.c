#include "checkpoint/checkpoint.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/memory.h"
#include "base/report.h"
#include "checkpoint/modelopt.h"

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
    return modelopt_read_settings(checkpoint, opening->reporter);
}

pare_status checkpoint_open(struct checkpoint *checkpoint, const char *name, config_check *check,
                            const pare_reporter *reporter) {
    struct opening opening = {{read_configs}, checkpoint, check, reporter};
    TRY(path_format(checkpoint->name, "%s", name));
    TRY(hub_locate(&checkpoint->location, name, HUB_WITH_WEIGHTS, &opening.gate, reporter));
    if (!checkpoint->config)
        TRY(read_configs(&opening.gate));
    TRY(tensor_set_open(&checkpoint->tensors, checkpoint->location.folder));
    size_t count;
    tensor_set_all(checkpoint->tensors, &count);
    return ALLOC(checkpoint->claimed, count);
}

void checkpoint_close(struct checkpoint *checkpoint) {
    json_decref(checkpoint->config);
    json_decref(checkpoint->quantization);
    tensor_set_close(checkpoint->tensors);
    mem_free(checkpoint->claimed);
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
                             const char *module, const char *part, size_t rows, size_t columns) {
    *weights = (struct weights){.rows = size_max(rows, 1), .columns = columns};
    const struct tensor *tensor = checkpoint_find(checkpoint, module, part);
    if (tensor && !format_from_dense_dtype(&weights->rounding.format, tensor->dtype))
        return fail(
            PARE_UNSUPPORTED,
            "%s: %s is %s, but no quantization config covers it; it must be BF16, F16 or F32",
            tensor->file, tensor->name, dtype_name(tensor->dtype));
    if (rows)
        TRY(checkpoint_require(checkpoint, &tensor, module, part, 2, (size_t[]){rows, columns}));
    else
        TRY(checkpoint_require(checkpoint, &tensor, module, part, 1, &columns));
    weights->codes = tensor->data;
    return PARE_OK;
}

pare_status checkpoint_linear(struct checkpoint *checkpoint, struct stored_linear *linear,
                              const char *module, size_t outputs, size_t inputs) {
    *linear =
        (struct stored_linear){.module = module, .weights = {.rows = outputs, .columns = inputs}};
    TRY(modelopt_read_linear(checkpoint, linear));
    if (linear->scheme)
        return PARE_OK;
    return checkpoint_dense(checkpoint, &linear->weights, module, "weight", outputs, inputs);
}

pare_status stored_linear_check(const struct stored_linear *linear) {
    /* A dense weight that is not finite shows in the activations. */
    if (linear->scheme && !codes_are_finite(&linear->weights))
        return fail(PARE_NOT_FINITE, "%s.weight holds NaN; the file is damaged", linear->module);
    if (!block_scales_are_finite(&linear->weights))
        return fail(PARE_NOT_FINITE, "%s.weight_scale holds NaN; the file is damaged",
                    linear->module);
    return PARE_OK;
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
