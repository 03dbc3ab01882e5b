/* What the families share whose layers each have a mixer and then an MLP, under Llama's names. */
#ifndef PARE_MODEL_FAMILIES_TRANSFORMER_H
#define PARE_MODEL_FAMILIES_TRANSFORMER_H

#include "model/blocks/attention.h"
#include "model/blocks/moe.h"
#include "model/blocks/recurrent.h"
#include "model/family.h"

#define FIRST_WINDOW_LAYER 28

/* Those of one model. */
struct transformer {
    const struct transformer_traits *traits;
    struct attention_shape attention;
    struct mlp_shape mlp;
    size_t window, first_window_layer;
    const json_t *layer_types;
    /* Without layer_types, every so many layers the last has full attention. The others slide, or
     * are recurrent in a family that has a layout for that. */
    size_t full_period;
    struct recurrent_shape recurrent;
    struct moe_shape moe;
    size_t sparse_period; /* likewise for experts; 0 if there are none */
    const json_t *dense_layers;
    bool tied;
};

/* Defaults are those of transformers. */
struct transformer_traits {
    enum {
        NO_WINDOWS,
        ALL_WINDOWS,    /* wherever sliding_window is not null */
        STATED_WINDOWS, /* the same, but an absent one counts as null */
        ASKED_WINDOWS,  /* with use_sliding_window */
        LATE_WINDOWS,   /* and then only from layer max_window_layers on */
    } windows;
    bool reads_attention_bias, reads_mlp_bias;
    bool qkv_bias, head_norms;
    bool heads_divide_width; /* or transformers refuses the config */
    bool may_be_mistral;     /* which has no such rule */
    bool heads_fill_width;   /* or runtimes other than transformers take another head_dim */
    /* Defaults; 0 where they follow from other keys, are required, or are Llama's. */
    size_t context, heads, kv_heads, head_size, vocabulary;
    double epsilon;
    bool tied;
    struct rope_defaults rope, sliding_rope;

    const char *period_key; /* for full_period; may be NULL */
    size_t period;
    const char *activation_key;
    enum activation activation;
    const struct attention_names *attention_names;
    const struct mlp_names *mlp_names;
    const struct moe_names *moe_names;
    const struct recurrent_layout *recurrent_layout;
    /* Reads the keys that are the family's own, after the others. May be NULL. */
    pare_status (*read_own)(struct transformer *, struct builder *);
};

pare_status transformer_build(struct builder *builder, const void *traits);
pare_status transformer_restate(json_t *config, struct outline *outline, const void *traits);

pare_status transformer_read_heads(struct attention_shape *shape, const json_t *config,
                                   const struct transformer_traits *traits, size_t width);

pare_status transformer_read_period(size_t *period, const json_t *config,
                                    const struct transformer_traits *traits);
bool transformer_is_sparse(const struct transformer *settings, size_t layer);

static inline bool heads_are_odd(const struct attention_shape *heads,
                                 const struct transformer_traits *traits, size_t width) {
    return traits->heads_fill_width && heads->heads * heads->head_size != width;
}

#endif
