#include "model/rope.h"

#include <math.h>
#include <string.h>

#include "base/names.h"
#include "model/config.h"

struct scaling {
    const struct rope_request *request;
    const json_t *settings;
    double theta;
    size_t pairs;
};

static pare_status original_context(const struct scaling *scaling, double *length) {
    const char *key = "original_max_position_embeddings";
    *length = (double)scaling->request->context;
    TRY(config_number(scaling->settings, key, length));
    return config_number(scaling->request->config, key, length);
}

/* Moves a frequency toward itself over `factor`: not at all at share 0, wholly at 1. */
static void slow_down(float *frequency, double factor, double share) {
    share = fmin(fmax(share, 0), 1);
    *frequency = (float)(*frequency * (1 - share + share / factor));
}

static pare_status scale_linear(struct rope *rope, const struct scaling *scaling) {
    double factor = NAN;
    TRY(config_number(scaling->settings, "factor", &factor));
    for (size_t i = 0; i < scaling->pairs; i++)
        slow_down(&rope->frequencies[i], factor, 1);
    rope->factor = factor;
    return PARE_OK;
}

static pare_status scale_llama3(struct rope *rope, const struct scaling *scaling) {
    double factor = NAN, low = NAN, high = NAN, length;
    TRY(config_number(scaling->settings, "factor", &factor));
    TRY(config_number(scaling->settings, "low_freq_factor", &low));
    TRY(config_number(scaling->settings, "high_freq_factor", &high));
    TRY(original_context(scaling, &length));
    if (high < low)
        return fail(PARE_BAD_INPUT, "high_freq_factor must not be below low_freq_factor");
    for (size_t i = 0; i < scaling->pairs; i++) {
        double turns = length * rope->frequencies[i] / (2 * M_PI);
        slow_down(&rope->frequencies[i], factor, (high - turns) / (high - low));
    }
    return PARE_OK;
}

static double yarn_gain(double factor, double weight) {
    return factor <= 1 ? 1 : 0.1 * weight * log(factor) + 1;
}

/* The index of the pair that turns so often over `length` positions. */
static double pair_with_turns(const struct scaling *scaling, double length, double turns) {
    return (double)scaling->pairs * log(length / (2 * M_PI * turns)) / log(scaling->theta);
}

static pare_status scale_yarn(struct rope *rope, const struct scaling *scaling) {
    const json_t *settings = scaling->settings;
    double length, fast = 32, slow = 1;
    bool truncate = !json_is_null(json_object_get(settings, "truncate"));
    TRY(original_context(scaling, &length));
    double factor = (double)scaling->request->context / length;
    TRY(config_number(settings, "factor", &factor));
    TRY(config_number(settings, "beta_fast", &fast));
    TRY(config_number(settings, "beta_slow", &slow));
    TRY(config_flag(settings, "truncate", &truncate));

    double weight = json_number_value(json_field(settings, "mscale"));
    double all_weight = json_number_value(json_field(settings, "mscale_all_dim"));
    double gain = weight && all_weight ? yarn_gain(factor, weight) / yarn_gain(factor, all_weight)
                                       : yarn_gain(factor, 1);
    TRY(config_number(settings, "attention_factor", &gain));
    rope->gain = (float)gain;
    rope->factor = factor;
    rope->original_context = (size_t)fmin(length, INT32_MAX);
    rope->is_tuned =
        fast != 32 || slow != 1 || !truncate || fabs(gain / yarn_gain(factor, 1) - 1) > 1e-6;

    double low = pair_with_turns(scaling, length, fast),
           high = pair_with_turns(scaling, length, slow);
    low = fmax(truncate ? floor(low) : low, 0);
    high = fmin(truncate ? ceil(high) : high, 2 * (double)scaling->pairs - 1);
    for (size_t i = 0; i < scaling->pairs; i++)
        slow_down(&rope->frequencies[i], factor,
                  ((double)i - low) / (high == low ? 0.001 : high - low));
    return PARE_OK;
}

static pare_status apply_scaling(struct rope *rope, const struct scaling *scaling) {
    static const struct {
        const char *name;
        pare_status (*apply)(struct rope *, const struct scaling *);
    } types[] = {{"default", NULL},
                 {"linear", scale_linear},
                 {"llama3", scale_llama3},
                 {"yarn", scale_yarn}};
    const char *type = "default";
    TRY(config_text(scaling->settings, "type", &type));
    TRY(config_text(scaling->settings, "rope_type", &type));
    struct name_list known = {0};
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        rope->type = types[i].name;
        if (strcmp(types[i].name, type) == 0)
            return types[i].apply ? types[i].apply(rope, scaling) : PARE_OK;
        name_list_add(&known, types[i].name);
    }
    return fail(PARE_UNSUPPORTED, "the rope_type '%s' is not supported; pare knows %s", type,
                known.text);
}

static pare_status find_settings(const json_t **settings, const struct rope_request *request) {
    const json_t *old =
        request->defaults.own_theta_key ? NULL : json_field(request->config, "rope_scaling");
    bool old_is_empty = !old || (json_is_object(old) && json_object_size(old) == 0);
    const char *key = old_is_empty ? "rope_parameters" : "rope_scaling";
    *settings = json_field(request->config, key);
    if (*settings && !json_is_object(*settings))
        return fail(PARE_BAD_INPUT, "%s must be an object", key);
    if (!json_field(*settings, "full_attention") && !json_field(*settings, "sliding_attention"))
        return PARE_OK;
    *settings = json_field(*settings, request->layer_type);
    if (!json_is_object(*settings))
        return fail(PARE_BAD_INPUT, "%s has no settings for %s", key, request->layer_type);
    return PARE_OK;
}

pare_status rope_from_config(struct rope *rope, const struct rope_request *request,
                             struct arena *arena) {
    struct rope_defaults defaults = request->defaults;
    struct scaling scaling = {request, NULL, .theta = defaults.theta > 0 ? defaults.theta : 10000};
    double share = defaults.share > 0 ? defaults.share : 1;
    TRY(find_settings(&scaling.settings, request));
    TRY(config_number(request->config,
                      defaults.own_theta_key ? defaults.own_theta_key : "rope_theta",
                      &scaling.theta));
    TRY(config_number(scaling.settings, "rope_theta", &scaling.theta));
    TRY(config_number(request->config, "partial_rotary_factor", &share));
    TRY(config_number(scaling.settings, "partial_rotary_factor", &share));
    if (share > 1 || (share != 1 && defaults.share == 0))
        return fail(PARE_UNSUPPORTED, "a partial_rotary_factor other than 1 is not supported");
    size_t turned = (size_t)((double)request->head_size * share);
    if (turned % 2 || !turned)
        return fail(PARE_BAD_INPUT,
                    "head_dim is %zu, of which %zu turn, but rotation needs an even number",
                    request->head_size, turned);
    rope->pairs = scaling.pairs = turned / 2;

    TRY(ARENA_ALLOC(arena, rope->frequencies, scaling.pairs));
    rope->gain = 1;
    rope->theta = scaling.theta;
    /* In F32, as transformers does: at large positions the last bit shows. */
    for (size_t i = 0; i < scaling.pairs; i++)
        rope->frequencies[i] = 1 / powf((float)scaling.theta, (float)i / (float)scaling.pairs);
    return apply_scaling(rope, &scaling);
}
