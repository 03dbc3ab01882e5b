/* Writes Model Optimizer's settings, once as hf_quant_config.json and once into config.json. A NULL
 * from a constructor here means that memory is short, and shows in json_put or json_write. */
#include <string.h>

#include "base/file.h"
#include "checkpoint/modelopt.h"

/* Runtimes pick their parser by this name. */
static json_t *producer(void) {
    return json_pack("{ss ss}", "name", "modelopt", "version", "0.47.0");
}

/* NULL where the format has no groups. */
static json_t *group_size(struct rounding rounding) {
    size_t group = rounding.group ? rounding.group : format_traits(rounding.format)->group;
    return group ? json_integer((json_int_t)group) : NULL;
}

static json_t *describe_rounding(struct rounding rounding, bool dynamic, const char *strategy) {
    const struct format_traits *format = format_traits(rounding.format);
    if (format_is_dense(rounding.format))
        return NULL;
    json_int_t tile = (json_int_t)format->tile_rows;
    return json_pack("{sb sI ss so* ss* so*}", "dynamic", dynamic, "num_bits",
                     (json_int_t)format->bits, "type",
                     format->element == ELEMENT_INTEGER ? "int" : "float", "group_size",
                     tile ? NULL : group_size(rounding), "strategy", strategy, "block_structure",
                     tile ? json_pack("[II]", tile, tile) : NULL);
}

/* One of config_groups, as yet without targets. */
static json_t *describe_group(const struct stored_linear *layer) {
    const struct modelopt_scheme *scheme = modelopt_scheme(layer);
    return json_pack("{so* so s[]}", "input_activations",
                     describe_rounding((struct rounding){.format = scheme->input},
                                       !format_has_scale(scheme->input), scheme->input_strategy),
                     "weights",
                     describe_rounding(layer->weights.rounding, false, scheme->weight_strategy),
                     "targets");
}

static json_t *describe_layer(const struct stored_linear *layer) {
    json_t *absent = layer->weights.rounding.format == FORMAT_INT4 ? json_false() : NULL;
    return json_pack("{ss so* so* so*}", "quant_algo", modelopt_scheme(layer)->label, "group_size",
                     group_size(layer->weights.rounding), "has_zero_point", absent,
                     "pre_quant_scale", absent);
}

struct survey {
    const struct stored_linear *first; /* that is quantized; may be NULL */
    bool mixed;
    const char *cache;
    json_t *groups, *layers; /* for a mixed model */
};

static struct survey survey_layers(const struct folder_contents *contents) {
    struct survey survey = {
        .cache = modelopt_cache_label(
            cache_format(contents->layers, contents->layer_count, ROLE_KEYS),
            cache_format(contents->layers, contents->layer_count, ROLE_VALUES))};
    for (size_t i = 0; i < contents->layer_count; i++) {
        const struct stored_linear *layer = &contents->layers[i];
        if (!is_quantized(layer))
            continue;
        if (!survey.first)
            survey.first = layer;
        /* A single algorithm covers only linear layers. */
        survey.mixed |= layer->role == ROLE_EMBEDDING || !same_formats(layer, survey.first);
    }
    return survey;
}

static pare_status list_layers(const struct survey *survey,
                               const struct folder_contents *contents) {
    for (size_t i = 0; i < contents->layer_count; i++) {
        const struct stored_linear *layer = &contents->layers[i];
        if (!is_quantized(layer))
            continue;
        TRY(json_put(survey->layers, layer->module, describe_layer(layer)));
        TRY(add_to_groups(survey->groups, describe_group(layer),
                          survey->mixed ? layer->module : "Linear"));
        if (!survey->mixed)
            break;
    }
    return PARE_OK;
}

static const char *label_of(const struct survey *survey) {
    return survey->mixed   ? MODELOPT_MIXED
           : survey->first ? modelopt_scheme(survey->first)->label
                           : NULL;
}

static pare_status add_to_config(json_t *config, const struct survey *survey, json_t *excluded) {
    struct rounding weights = {0};
    if (survey->first && !survey->mixed)
        weights = survey->first->weights.rounding;
    bool integers = format_traits(weights.format)->element == ELEMENT_INTEGER;
    json_t *cache = !survey->cache ? NULL
                    : strcmp(survey->cache, "FP8") == 0
                        ? describe_rounding((struct rounding){.format = FORMAT_FP8}, false, NULL)
                        : json_string(survey->cache);
    /* Readers take 16 when no group is given. */
    return json_put(config, "quantization_config",
                    json_pack("{sO* sO* sO ss* so* so* so ss}", "config_groups",
                              survey->first && !integers ? survey->groups : NULL,
                              "quantized_layers", survey->mixed ? survey->layers : NULL, "ignore",
                              excluded, "quant_algo", label_of(survey), "group_size",
                              weights.format == FORMAT_NVFP4 ? NULL : group_size(weights),
                              "kv_cache_scheme", cache, "producer", producer(), "quant_method",
                              "modelopt"));
}

static pare_status fill_file(json_t *file, const struct survey *survey, json_t *excluded) {
    TRY(json_put(file, "producer", producer()));
    TRY(json_put(file, "quantization",
                 json_pack("{ss? ss? sO*}", "quant_algo", label_of(survey), "kv_cache_quant_algo",
                           survey->cache, "quantized_layers",
                           survey->mixed ? survey->layers : NULL)));
    json_t *settings = json_object_get(file, "quantization");
    if (survey->first && !survey->mixed &&
        json_object_update(settings, json_object_get(survey->layers, survey->first->module)) != 0)
        return fail(PARE_NO_MEMORY, "out of memory while writing " MODELOPT_FILE);
    return json_put(settings, "exclude_modules", json_incref(excluded));
}

static pare_status write_both(const char *folder, json_t *config, json_t *file,
                              const struct survey *survey, const struct folder_contents *contents) {
    char path[PATH_MAX];
    TRY(list_layers(survey, contents));
    TRY(add_to_config(config, survey, contents->excluded));
    TRY(fill_file(file, survey, contents->excluded));
    TRY(path_join(path, folder, MODELOPT_FILE));
    return json_write(path, file);
}

pare_status modelopt_write_settings(const char *folder, json_t *config,
                                    const struct folder_contents *contents) {
    struct survey survey = survey_layers(contents);
    json_t *file = json_object();
    survey.groups = json_object();
    survey.layers = json_object();
    pare_status status = write_both(folder, config, file, &survey, contents);
    json_decref(file);
    json_decref(survey.groups);
    json_decref(survey.layers);
    return status;
}
