#include "quant/presets.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/size.h"
#include "pare/spelling.h"

#define AS(name)                                                                                   \
    { .format = FORMAT_##name }
#define BY(name, size)                                                                             \
    { .format = FORMAT_##name, .group = (size) }
#define EXACT AS(F32)

static const struct scheme schemes[] = {
    {"nvfp4", AS(NVFP4), AS(NVFP4), .wider = {"fp8"}},
    {"w4a16_nvfp4", AS(NVFP4), EXACT, .wider = {"fp8"}},
    {"w4a16_nvfp4_32", AS(NVFP4_32), EXACT, .wider = {"fp8"}},
    {"w4a8_nvfp4_fp8", AS(NVFP4_32), AS(FP8), .wider = {"fp8"}},
    {"mxfp4", AS(MXFP4), AS(MXFP4), .wider = {"mxfp8"}},
    {"w4a16_mxfp4", AS(MXFP4), EXACT, .wider = {"w8a16_mxfp8"}},
    {"w4a8_mxfp4_fp8", AS(MXFP4), AS(FP8), .wider = {"fp8"}},
    {"mxfp8", AS(MXFP8), AS(MXFP8), .wider = {0}},
    {"w8a16_mxfp8", AS(MXFP8), EXACT, .wider = {0}},
    {"fp8", AS(FP8), AS(FP8), .wider = {0}},
    {"fp8_per_channel_per_token", AS(FP8_GROUPED), AS(FP8_GROUPED), .wider = {0}},
    {"fp8_2d_blockwise_weight_only", AS(FP8_TILED), EXACT, .wider = {0}},
    {"fp8_block", AS(FP8_TILED), BY(FP8_GROUPED, 128), .wider = {0}},
    {"int8", AS(INT8), AS(INT8_TENSOR), .wider = {0}},
    {"w8a8", AS(INT8), AS(INT8), .wider = {0}},
    {"int8_weight_only", AS(INT8), EXACT, .wider = {0}},
    {"int4_blockwise_weight_only", BY(INT4, 128), EXACT, .wider = {"int8_weight_only"}},
    {"w4a16_asym", BY(INT4_ASYMMETRIC, 128), EXACT, .wider = {"int8_weight_only"}},
    {"w4a8_int4_fp8", BY(INT4, 128), AS(FP8), .wider = {"fp8"}},
    {"w4afp8", BY(INT4, 128), AS(FP8_GROUPED), .wider = {"fp8_per_channel_per_token"}},
    {"w4a8", BY(INT4, 128), AS(INT8), .wider = {"w8a8"}},
    {"q8_0", AS(Q8_0), EXACT, .head = "q8_0"},
    {"q5_0", AS(Q5_0), EXACT, NULL, {"q6_k", "q8_0"}, "q6_k"},
    {"q5_1", AS(Q5_1), EXACT, NULL, {"q6_k", "q8_0"}, "q6_k"},
    {"q4_0", AS(Q4_0), EXACT, NULL, {"q5_0", "q8_0"}, "q6_k"},
    {"q4_1", AS(Q4_1), EXACT, NULL, {"q5_1", "q8_0"}, "q6_k"},
    {"q6_k", AS(Q6_K), EXACT, "q8_0", {"q8_0"}, "q6_k"},
    {"q5_k", AS(Q5_K), EXACT, "q5_1", {"q6_k", "q8_0"}, "q6_k"},
    {"q4_k", AS(Q4_K), EXACT, "q5_0", {"q5_k", "q6_k"}, "q6_k"},
};

/* Names that are a scheme and something more, or only another spelling. */
static const struct variant {
    const char *name, *scheme;
    enum preset_scope scope;
    const char *algorithm, *upper;
} variants[] = {
    {"nvfp4_mlp_only", "nvfp4", .scope = MLP_ONLY},
    {"nvfp4_omlp_only", "nvfp4", .scope = MLP_AND_OUTPUT},
    {"nvfp4_experts_only", "nvfp4", .scope = EXPERTS_ONLY},
    {"nvfp4_mlp_weight_only", "w4a16_nvfp4_32", .scope = MLP_ONLY},
    {"mxfp4_mlp_weight_only", "w4a16_mxfp4", .scope = MLP_ONLY},
    {"mamba_moe_nvfp4_aggressive", "nvfp4", .scope = NO_ATTENTION},
    {"mamba_moe_nvfp4_conservative", "nvfp4", .scope = NO_MIXERS},
    {"mamba_moe_fp8_aggressive", "fp8", .scope = NO_ATTENTION},
    {"mamba_moe_fp8_conservative", "fp8", .scope = NO_MIXERS},
    {"q4_k_m", "q4_k", .upper = "q6_k"},
    {"q5_k_m", "q5_k", .upper = "q6_k"},

    {"nvfp4_awq_lite", "nvfp4", .algorithm = "awq_lite"},
    {"nvfp4_awq", "nvfp4", .algorithm = "awq_lite"},
    {"nvfp4_awq_clip", "nvfp4", .algorithm = "awq_clip"},
    {"nvfp4_awq_full", "nvfp4", .algorithm = "awq_full"},
    {"nvfp4_four_over_six", "nvfp4", .algorithm = "four_over_six"},
    {"nvfp4_w4a4_weight_mse_fp8_sweep", "nvfp4", .algorithm = "mse"},
    {"nvfp4_mse", "nvfp4", .algorithm = "mse"},
    {"nvfp4_w4a4_weight_local_hessian", "nvfp4", .algorithm = "local_hessian"},
    {"nvfp4_local_hessian", "nvfp4", .algorithm = "local_hessian"},
    {"int8_smoothquant", "int8", .algorithm = "smoothquant"},
    {"int8_sq", "int8", .algorithm = "smoothquant"},
    {"int4_awq", "int4_blockwise_weight_only", .algorithm = "awq_lite"},
    {"w4a8_awq_beta", "w4a8_int4_fp8", .algorithm = "awq_lite"},
    {"w4a8_awq", "w4a8_int4_fp8", .algorithm = "awq_lite"},

    {"int8_wo", .scheme = "int8_weight_only"},
    {"w8a16", .scheme = "int8_weight_only"},
    {"int4", .scheme = "int4_blockwise_weight_only"},
    {"w4a16", .scheme = "int4_blockwise_weight_only"},
    {"fp8_pb_wo", .scheme = "fp8_2d_blockwise_weight_only"},
    {"fp8_pc_pt", .scheme = "fp8_per_channel_per_token"},
    {"fp8_dynamic", .scheme = "fp8_per_channel_per_token"},
    {"nvfp4a16", .scheme = "w4a16_nvfp4"},
    {"mxfp4a16", .scheme = "w4a16_mxfp4"},
};

static const struct {
    const char *prefix, *reason;
} refusals[] = {
    {"nvfp4_svdquant", "it needs a runtime of its own"},
    {"nvfp4_fp8_mha", "no checkpoint layout records quantized attention products"},
    {"mxfp6", "no runtime serves it"},
    {"mxint8", "no runtime serves it"},
    {"gptq", "that is an algorithm; its usual format is int4"},
    {"awq", "that is an algorithm; its usual format is int4"},
    {"gguf", "that is a layout; its usual format is q4_k_m"},
    {"f16", "export converts dense types"},
    {"bf16", "export converts dense types"},
};

static const struct scheme *named_scheme(const char *name) {
    for (size_t i = 0; name && i < COUNT_OF(schemes); i++)
        if (strcasecmp(schemes[i].name, name) == 0)
            return &schemes[i];
    return NULL;
}

static void explain_scheme(pare_qformat *qformat, const struct scheme *scheme) {
    bool rounds = !format_is_dense(scheme->input.format);
    *qformat = (pare_qformat){.name = scheme->name};
    snprintf(qformat->meaning, sizeof qformat->meaning, "weights in %s%s%s%s",
             rounding_name(scheme->weights).text, rounds ? ", inputs in " : "",
             rounds ? rounding_name(scheme->input).text : "",
             scheme_needs_gguf(scheme) ? ", for llama.cpp" : "");
}

static void explain_variant(pare_qformat *qformat, const struct variant *variant) {
    static const char *const scopes[] = {
        [ALL_LAYERS] = "",
        [MLP_ONLY] = " in the MLPs",
        [MLP_AND_OUTPUT] = " in the MLPs and attention's output",
        [EXPERTS_ONLY] = " in the experts",
        [NO_ATTENTION] = " outside attention",
        [NO_MIXERS] = " outside attention and Mamba",
    };
    *qformat = (pare_qformat){variant->name, .is_preset = true};
    snprintf(qformat->meaning, sizeof qformat->meaning, "%s%s%s%s%s%s", variant->scheme,
             scopes[variant->scope], variant->algorithm ? " by " : "",
             variant->algorithm ? variant->algorithm : "", variant->upper ? ", and in part " : "",
             variant->upper ? variant->upper : "");
}

bool preset_at(size_t index, pare_qformat *qformat) {
    if (index >= COUNT_OF(schemes) + COUNT_OF(variants))
        return false;
    if (index < COUNT_OF(schemes))
        explain_scheme(qformat, &schemes[index]);
    else
        explain_variant(qformat, &variants[index - COUNT_OF(schemes)]);
    return true;
}

static pare_status refuse_unknown(const char *name) {
    pare_guess guess = {.word = name, .length = strlen(name)};
    pare_qformat known;
    for (size_t i = 0; preset_at(i, &known); i++)
        pare_guess_consider(&guess, known.name);
    char hint[96] = "the";
    if (guess.name)
        snprintf(hint, sizeof hint, "did you mean %s? The", guess.name);
    return fail(PARE_BAD_OPTION,
                "there is no qformat '%s'; %s usual ones are nvfp4, w4a16_nvfp4, fp8, mxfp4, int4 "
                "and q4_k_m, and pare quantize --qformat list shows all",
                name, hint);
}

pare_status preset_find(struct preset *preset, const char *name) {
    *preset = (struct preset){.scheme = named_scheme(name)};
    if (preset->scheme) {
        preset->name = preset->scheme->name;
        return PARE_OK;
    }
    for (size_t i = 0; i < COUNT_OF(variants); i++)
        if (strcasecmp(variants[i].name, name) == 0) {
            *preset = (struct preset){variants[i].name, named_scheme(variants[i].scheme),
                                      variants[i].scope, variants[i].algorithm,
                                      named_scheme(variants[i].upper)};
            return PARE_OK;
        }
    for (size_t i = 0; i < COUNT_OF(refusals); i++)
        if (strncasecmp(refusals[i].prefix, name, strlen(refusals[i].prefix)) == 0)
            return fail(PARE_BAD_OPTION, "pare does not write the qformat '%s': %s", name,
                        refusals[i].reason);
    return refuse_unknown(name);
}

pare_status scheme_find(const struct scheme **scheme, const char *name) {
    struct preset preset;
    TRY(preset_find(&preset, name));
    *scheme = preset.scheme;
    if (preset.scope != ALL_LAYERS || preset.algorithm || preset.upper)
        return fail(PARE_BAD_OPTION, "%s is more than a layer's format; use %s", name,
                    preset.scheme->name);
    return PARE_OK;
}

pare_status cache_format_find(enum format *format, bool *calibrated, const char *name) {
    static const struct {
        const char *name;
        enum format format;
        bool calibrated;
    } caches[] = {
        {"none", FORMAT_F32, false},         {"fp8", FORMAT_FP8, true},
        {"fp8_cast", FORMAT_FP8, false},     {"nvfp4", FORMAT_NVFP4, true},
        {"nvfp4_cast", FORMAT_NVFP4, false},
    };
    for (size_t i = 0; i < COUNT_OF(caches); i++)
        if (strcasecmp(caches[i].name, name) == 0) {
            *format = caches[i].format;
            *calibrated = caches[i].calibrated;
            return PARE_OK;
        }
    return fail(
        PARE_BAD_OPTION,
        "there is no kv-cache-qformat '%s'; use one of none, fp8, fp8_cast, nvfp4, nvfp4_cast",
        name);
}

struct rounding_name preset_describe(const struct stored_linear *layer) {
    struct rounding weights = layer->weights.rounding;
    struct rounding_name name = rounding_name(weights), own = name;
    for (size_t i = 0; i < COUNT_OF(schemes); i++)
        if (schemes[i].weights.format == weights.format &&
            !schemes[i].weights.group == !weights.group &&
            rounding_alike(schemes[i].input, layer->input)) {
            snprintf(name.text, sizeof name.text, "%s", schemes[i].name);
            return name;
        }
    if (!format_is_dense(layer->input.format))
        snprintf(name.text, sizeof name.text, "%.28s, inputs %.24s", own.text,
                 rounding_name(layer->input).text);
    return name;
}
