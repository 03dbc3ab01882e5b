#include "checkpoint/folder_config.h"

#include "base/file.h"
#include "checkpoint/modeling.h"

/* `level` is the config or its text_config. */
static pare_status amend(json_t *level, const struct checkpoint_plan *plan) {
    static const char *const torch_names[] = {
        [FORMAT_F32] = "float32", [FORMAT_F16] = "float16", [FORMAT_BF16] = "bfloat16"};
    static const char *const dtype_keys[] = {"dtype", "torch_dtype"};
    json_object_del(level, "quantization_config");
    json_object_del(level, "compression_config");
    if (plan->tie_is_broken)
        TRY(json_put(level, "tie_word_embeddings", json_false()));
    for (size_t i = 0; plan->convert_dense && i < COUNT_OF(dtype_keys); i++)
        if (json_field(level, dtype_keys[i]))
            TRY(json_put(level, dtype_keys[i], json_string(torch_names[plan->dense_format])));
    return PARE_OK;
}

static pare_status write_copy(const char *folder, json_t *config,
                              const struct checkpoint_plan *plan,
                              const struct convention *convention, json_t *excluded) {
    TRY(amend(config, plan));
    if (json_is_object(json_field(config, "text_config")))
        TRY(amend(json_field(config, "text_config"), plan));
    /* A folder brings its modeling file along. */
    if (plan->source->gguf)
        TRY(modeling_settle(folder, config));
    if (convention)
        TRY(convention->write_settings(
            folder, config, &(struct folder_contents){plan->layers, plan->layer_count, excluded}));
    char path[PATH_MAX];
    TRY(path_join(path, folder, "config.json"));
    return json_write(path, config);
}

pare_status folder_config_write(const char *folder, const struct checkpoint_plan *plan,
                                const struct convention *convention, json_t *excluded) {
    json_t *config = json_deep_copy(plan->source->config);
    if (!config)
        return fail(PARE_NO_MEMORY, "out of memory while writing config.json");
    pare_status status = write_copy(folder, config, plan, convention, excluded);
    json_decref(config);
    return status;
}
