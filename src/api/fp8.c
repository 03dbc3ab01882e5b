/* From the options of FP8 training, or from NeMo-RL's block of them, to its settings. */
#include <ctype.h>
#include <stdlib.h>
#include <strings.h>

#include "api/training.h"
#include "base/names.h"

#define DEFAULT_HISTORY 1024
#define MAX_HISTORY 65536
#define MAX_MARGIN 32

static const char *const formats[] = {"e4m3", "hybrid", NULL};
static const char *const recipes[] = {[FP8_BLOCKWISE] = "blockwise",
                                      [FP8_TENSORWISE] = "tensorwise",
                                      [FP8_DELAYED] = "delayed",
                                      [FP8_MX] = "mxfp8",
                                      NULL};
static const char *const scales[] = {"power-of-two", "fp32", NULL};
static const char *const truths[] = {"false", "true", NULL};

enum key {
    ENABLED,
    FORMAT,
    RECIPE,
    PARAM, /* the last that an enabled block must have */
    SPARES_ENDS,
    FIRST_LAYERS,
    LAST_LAYERS,
    CLEARS_CACHES, /* there are none to clear */
    KEYS,
};

static const struct {
    const char *name;
    const char *const *values; /* NULL for a count */
} keys[KEYS] = {
    [ENABLED] = {"enabled", truths},
    [FORMAT] = {"fp8", formats},
    [RECIPE] = {"fp8_recipe", recipes},
    [PARAM] = {"fp8_param", truths},
    [SPARES_ENDS] = {"first_last_layers_bf16", truths},
    [FIRST_LAYERS] = {"num_layers_at_start_in_bf16", NULL},
    [LAST_LAYERS] = {"num_layers_at_end_in_bf16", NULL},
    [CLEARS_CACHES] = {"force_clear_fp8_caches", truths},
};

static struct name_list list_of(const char *const *names) {
    struct name_list list = {0};
    for (; *names; names++)
        name_list_add(&list, *names);
    return list;
}

/* As check_choice, in any letter case. */
static pare_status choose(size_t *index, const char *option, const char *value,
                          const char *const *choices) {
    for (*index = 0; choices[*index]; ++*index)
        if (!value || strcasecmp(value, choices[*index]) == 0)
            return PARE_OK;
    return fail(PARE_BAD_OPTION, "%s cannot be '%s'; use one of %s", option, value,
                list_of(choices).text);
}

static bool is_key(const char *pair, const char *name) {
    while (*name && (*pair == '-' ? '_' : tolower((unsigned char)*pair)) == *name) {
        pair++;
        name++;
    }
    return !*name && *pair == '=';
}

static pare_status read_pair(pare_amount *values, const char *pair) {
    struct name_list known = {0};
    size_t key = 0;
    for (; key < KEYS && !is_key(pair, keys[key].name); key++)
        name_list_add(&known, keys[key].name);
    if (key == KEYS)
        return fail(PARE_BAD_OPTION, "'%s' is not KEY=VALUE with one of the keys %s", pair,
                    known.text);
    if (values[key].given)
        return fail(PARE_BAD_OPTION, "%s is there twice", keys[key].name);
    const char *text = strchr(pair, '=') + 1;
    values[key].given = true;
    if (keys[key].values)
        return choose(&values[key].value, keys[key].name, text, keys[key].values);
    values[key].value = strtoull(text, NULL, 10);
    if (!*text || strlen(text) > 9 || text[strspn(text, "0123456789")])
        return fail(PARE_BAD_OPTION, "%s cannot be '%s'; use a number of layers", keys[key].name,
                    text);
    return PARE_OK;
}

static size_t spared_layers(const pare_amount *values, enum key key) {
    return !values[SPARES_ENDS].value ? 0 : values[key].given ? values[key].value : 1;
}

/* Sets the options that the block stands for. */
static pare_status read_block(pare_fp8_options *options) {
    pare_amount values[KEYS] = {0};
    if (options->format || options->recipe || options->param || options->first_layers.given ||
        options->last_layers.given)
        return fail(PARE_BAD_OPTION, "it stands for fp8, fp8-recipe, fp8-param and the bf16 "
                                     "layers, so give either it or those");
    for (size_t i = 0; i < options->config.count; i++)
        TRY(read_pair(values, options->config.items[i]));
    for (size_t key = 0; key <= (values[ENABLED].value ? PARAM : ENABLED); key++)
        if (!values[key].given)
            return fail(PARE_BAD_OPTION, "the key %s is missing; set it to one of %s",
                        keys[key].name, list_of(keys[key].values).text);
    if (!values[ENABLED].value) {
        *options = (pare_fp8_options){0};
        return PARE_OK;
    }
    options->format = formats[values[FORMAT].value];
    options->recipe = recipes[values[RECIPE].value];
    options->param = values[PARAM].value;
    options->first_layers.value = spared_layers(values, FIRST_LAYERS);
    options->last_layers.value = spared_layers(values, LAST_LAYERS);
    return PARE_OK;
}

pare_status resolve_fp8(struct fp8_settings *settings, pare_fp8_options options) {
    if (options.config.count)
        TRY(error_within(read_block(&options), "fp8_cfg"));
    size_t format, recipe, scale;
    TRY(choose(&format, "fp8", options.format, formats));
    TRY(choose(&recipe, "fp8-recipe", options.recipe, recipes));
    TRY(choose(&scale, "fp8-scales", options.scales, scales));
    TRY(check_range("fp8-history", options.history, 1, MAX_HISTORY));
    TRY(check_range("fp8-margin", options.margin.value, 0, MAX_MARGIN));
    TRY(check_range("bf16-first-layers", options.first_layers.value, 0, UINT32_MAX));
    TRY(check_range("bf16-last-layers", options.last_layers.value, 0, UINT32_MAX));
    TRY(refuse_if(!options.format && (options.recipe || options.scales || options.param ||
                                      options.first_layers.value || options.last_layers.value),
                  "the other options of FP8 training need fp8: e4m3 or hybrid"));
    TRY(refuse_if(options.scales && recipe != FP8_BLOCKWISE,
                  "fp8-scales is for the fp8-recipe blockwise"));
    TRY(refuse_if((options.history || options.margin.given) && recipe != FP8_DELAYED,
                  "fp8-history and fp8-margin are for the fp8-recipe delayed"));
    *settings = (struct fp8_settings){
        .enabled = options.format,
        .hybrid = format == 1,
        .recipe = (enum fp8_recipe)recipe,
        .float_scales = scale == 1,
        .alone = options.param,
        .first_layers = options.first_layers.value,
        .last_layers = options.last_layers.value,
        .history = options.history ? options.history : DEFAULT_HISTORY,
        .margin = options.margin.value,
    };
    if (settings->enabled)
        snprintf(settings->name, sizeof settings->name, "%s %s%s", formats[format], recipes[recipe],
                 settings->float_scales ? " with FP32 scales" : "");
    return PARE_OK;
}
