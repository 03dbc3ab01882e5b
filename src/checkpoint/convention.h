/* A convention is one tool's way of putting a quantized model into a Hugging Face folder: its
 * settings in config.json, and the tensors of a layer. */
#ifndef PARE_CHECKPOINT_CONVENTION_H
#define PARE_CHECKPOINT_CONVENTION_H

#include "checkpoint/arrangement.h"

/* What the settings of a new folder are made from. */
struct folder_contents {
    const struct stored_linear *layers; /* the head and the embedding come last */
    size_t layer_count;
    json_t *excluded; /* the modules that hold weights and are not quantized */
};

struct convention {
    const char *method; /* its quant_method */
    enum layout layout; /* that it is, or that takes its place in outputs */
    /* Sets checkpoint->quantization and checkpoint->cache. The tensors are not there yet. */
    pare_status (*read_settings)(struct checkpoint *, json_t *settings, const pare_reporter *);
    /* For a layer whose weights are not dense. Sets its formats and `arrangement`, or leaves them
     * alone if the settings do not cover it. */
    pare_status (*read_formats)(struct checkpoint *, struct stored_linear *, struct arrangement *);
    /* Whether a runtime that reads the settings expects the layer to be quantized. May be NULL. */
    bool (*promises_codes)(const struct checkpoint *, const struct stored_linear *);

    /* These are NULL for a convention that is only read. `arrange` takes any layer, dense ones too,
     * and is false if the convention cannot hold it. */
    bool (*arrange)(struct arrangement *, const struct stored_linear *);
    /* Adds to `config`, and may write files of its own. */
    pare_status (*write_settings)(const char *folder, json_t *config,
                                  const struct folder_contents *);
    bool omits_fixed_cache; /* no scales are stored for a cache that is only cast */
};

extern const struct convention modelopt_convention, compressed_convention, fp8_convention,
    gptq_convention, awq_convention;

/* NULL for a layout that has no settings in config.json. */
const struct convention *convention_of(enum layout layout);

/* Finds the convention of a checkpoint whose config is read. Refuses those that pare lacks. */
pare_status convention_read_settings(struct checkpoint *checkpoint, const pare_reporter *reporter);

/* Once the tensors are open. */
void convention_find_cache_scales(struct checkpoint *checkpoint, const pare_reporter *reporter);

/* For a cache that pare cannot imitate. */
void convention_ignore_cache(struct checkpoint *checkpoint, const char *kind,
                             const pare_reporter *reporter);

/* Reads all of a layer but dense weights. `layer` comes with its module, its role and its size. */
pare_status convention_read_linear(struct checkpoint *checkpoint, struct stored_linear *layer);

/* A cache that is cast, with no calibration. */
struct rounding fixed_cache(enum format format);

/* The format of the model's first cache of keys or of values; F32 if that is exact. */
enum format cache_format(const struct stored_linear *layers, size_t count, enum layer_role role);

/* An embedding has none to round. */
static inline struct rounding layer_input(const struct stored_linear *layer) {
    return layer->role == ROLE_EMBEDDING ? (struct rounding){0} : layer->input;
}

static inline bool same_formats(const struct stored_linear *a, const struct stored_linear *b) {
    return rounding_alike(a->weights.rounding, b->weights.rounding) &&
           rounding_alike(layer_input(a), layer_input(b));
}

/* 0 unless it is a group that pare can run. */
size_t group_from_file(double group);

/* Adds `target` to the one of config_groups that equals `group` but for its targets, or else makes
 * `group` a new one. Takes over `group`, whose targets are empty. */
pare_status add_to_groups(json_t *groups, json_t *group, const char *target);

/* Whether a tensor of this name, after its module's, only serves quantization. */
bool is_quantization_part(const char *part);

#endif
