/* The names that --qformat takes. They are Model Optimizer's, compressed-tensors' and ggml's. */
#ifndef PARE_QUANT_PRESETS_H
#define PARE_QUANT_PRESETS_H

#include "checkpoint/stored_linear.h"
#include "pare/quantize.h"

/* A way to quantize a linear layer. Its roundings have no scales yet. */
struct scheme {
    const char *name;
    struct rounding weights, input;
    const char *fallback; /* the scheme for a width that does not fit; NULL to stay dense */
    const char *wider[2]; /* what a bit budget may choose in its place */
    const char *head;     /* the scheme of the head, where a runtime expects one */
};

static inline bool scheme_needs_gguf(const struct scheme *scheme) {
    return format_is_ggml(scheme->weights.format);
}

enum preset_scope {
    ALL_LAYERS,
    MLP_ONLY,
    MLP_AND_OUTPUT, /* of attention */
    EXPERTS_ONLY,
    NO_ATTENTION,
    NO_MIXERS, /* nor Mamba's projections */
};

struct preset {
    const char *name;
    const struct scheme *scheme;
    enum preset_scope scope;
    const char *algorithm;      /* that the name stands for; NULL if it leaves that open */
    const struct scheme *upper; /* for the layers that llama.cpp gives more bits; may be NULL */
};

pare_status preset_find(struct preset *preset, const char *name);
bool preset_at(size_t index, pare_qformat *qformat);

/* Refuses the presets that are more than a scheme. */
pare_status scheme_find(const struct scheme **scheme, const char *name);

/* *calibrated is false for a cache whose range is fixed. "none" gives F32. */
pare_status cache_format_find(enum format *format, bool *calibrated, const char *name);

/* The name of a layer's scheme, or else a description of it. */
struct rounding_name preset_describe(const struct stored_linear *layer);

#endif
