#include "checkpoint/peft.h"

#include <math.h>
#include <string.h>

#define CONFIG_MAX_BYTES (16 * MIB)

float lora_scale(struct lora_shape shape) {
    double rank = (double)shape.rank;
    return (float)(shape.alpha / (shape.rank_stabilized ? sqrt(rank) : rank));
}

static bool has_file(const char *folder, const char *name) {
    char path[PATH_MAX];
    return path_join(path, folder, name) == PARE_OK && path_is_file(path);
}

bool peft_is_folder(const char *name) {
    return has_file(name, PEFT_CONFIG) && !has_file(name, "config.json");
}

static bool is_unset(const json_t *value) {
    return !value || json_is_false(value) || json_is_text(value, "none") ||
           (json_is_object(value) && !json_object_size(value)) ||
           (json_is_array(value) && !json_array_size(value));
}

static pare_status check_plain(const json_t *config) {
    static const char *const extensions[] = {"use_dora",
                                             "use_qalora",
                                             "use_bdlora",
                                             "fan_in_fan_out",
                                             "bias",
                                             "lora_bias",
                                             "rank_pattern",
                                             "alpha_pattern",
                                             "modules_to_save",
                                             "layer_replication",
                                             "trainable_token_indices",
                                             "target_parameters",
                                             "alora_invocation_tokens",
                                             "arrow_config"};
    if (!json_is_text(json_field(config, "peft_type"), "LORA"))
        return fail(PARE_UNSUPPORTED, "peft_type must be LORA");
    for (size_t i = 0; i < COUNT_OF(extensions); i++)
        if (!is_unset(json_field(config, extensions[i])))
            return fail(PARE_UNSUPPORTED, "%s is not supported; merge the adapter with PEFT first",
                        extensions[i]);
    /* These change the base's weights when PEFT loads the adapter. */
    const char *start = json_text(json_field(config, "init_lora_weights"));
    if (start && strcmp(start, "gaussian") != 0 && strcmp(start, "eva") != 0 &&
        strcmp(start, "orthogonal") != 0)
        return fail(PARE_UNSUPPORTED,
                    "init_lora_weights '%s' is not supported; merge the adapter with PEFT first",
                    start);
    return PARE_OK;
}

static pare_status read_config(struct peft *peft, const json_t *config) {
    TRY(check_plain(config));
    json_int_t rank = json_integer_value(json_field(config, "r"));
    const json_t *alpha = json_field(config, "lora_alpha");
    if (rank < 1 || rank > (json_int_t)PEFT_MAX_RANK || !json_is_number(alpha))
        return fail(PARE_BAD_INPUT, "r must be from 1 to %zu, and lora_alpha a number",
                    PEFT_MAX_RANK);
    peft->shape = (struct lora_shape){(size_t)rank, json_number_value(alpha),
                                      json_is_true(json_field(config, "use_rslora"))};
    const char *base = json_text(json_field(config, "base_model_name_or_path"));
    const char *revision = json_text(json_field(config, "revision"));
    if (!base || !*base)
        return fail(PARE_BAD_INPUT, "base_model_name_or_path must name the base model");
    return revision && !path_is_folder(base) ? path_format(peft->base, "%s@%s", base, revision)
                                             : path_format(peft->base, "%s", base);
}

pare_status peft_open(struct peft *peft, const char *folder) {
    char path[PATH_MAX];
    json_t *config;
    TRY(path_format(peft->folder, "%s", folder));
    TRY(path_join(path, folder, PEFT_CONFIG));
    TRY(json_read_object(&config, path, CONFIG_MAX_BYTES));
    pare_status status = read_config(peft, config);
    json_decref(config);
    TRY(error_within(status, "%s", path));
    TRY(path_join(path, folder, PEFT_WEIGHTS));
    return safetensors_open(&peft->file, path);
}

void peft_close(struct peft *peft) {
    safetensors_close(&peft->file);
}

pare_status peft_factor(struct peft *peft, struct weights *factor, const char *module, size_t rows,
                        size_t columns) {
    *factor = (struct weights){.rows = rows, .columns = columns};
    size_t length = strlen(module);
    for (size_t i = 0; i < peft->file.count; i++) {
        const struct tensor *tensor = &peft->file.tensors[i];
        if (strncmp(tensor->name, module, length) != 0 ||
            strcmp(tensor->name + length, ".weight") != 0)
            continue;
        if (tensor->rank != 2 || tensor->shape[0] != rows || tensor->shape[1] != columns ||
            !format_from_dense_dtype(&factor->rounding.format, tensor->dtype))
            return fail(PARE_BAD_INPUT,
                        "%s: %s must be [%zu, %zu] in F32, F16 or BF16; the adapter may belong to "
                        "another base",
                        tensor->file, tensor->name, rows, columns);
        factor->codes = tensor->data;
        peft->claimed++;
    }
    return PARE_OK;
}

pare_status peft_check_claimed(const struct peft *peft) {
    if (peft->claimed && peft->claimed == peft->file.count)
        return PARE_OK;
    return fail(PARE_UNSUPPORTED,
                "%s/" PEFT_WEIGHTS ": only %zu of its %zu tensors are LoRA factors of the linear "
                "layers of %s; merge the adapter with PEFT first",
                peft->folder, peft->claimed, peft->file.count, peft->base);
}

pare_status peft_write_config(const char *folder, const char *base, const char *revision,
                              struct lora_shape shape, json_t *targets) {
    json_t *alpha = shape.alpha == floor(shape.alpha) ? json_integer((json_int_t)shape.alpha)
                                                      : json_real(shape.alpha);
    json_t *config = json_pack(
        "{ss ss so ss? sI so sb sf ss so sb}", "peft_type", "LORA", "task_type", "CAUSAL_LM",
        "base_model_name_or_path", json_printable(base), "revision", revision, "r",
        (json_int_t)shape.rank, "lora_alpha", alpha, "use_rslora", shape.rank_stabilized,
        "lora_dropout", 0.0, "bias", "none", "target_modules", targets, "inference_mode", true);
    char path[PATH_MAX];
    pare_status status = path_join(path, folder, PEFT_CONFIG);
    if (status == PARE_OK)
        status = json_write(path, config);
    json_decref(config);
    return status;
}
