/* What training changes: F32 values with their gradients, and how the model gets to see them. */
#ifndef PARE_TRAIN_PARAMETERS_H
#define PARE_TRAIN_PARAMETERS_H

#include "model/division.h"
#include "pare/context.h"
#include "train/fp8.h"
#include "train/latents.h"

enum parameter_kind {
    PARAMETER_VECTOR, /* a norm's gains, a bias or the like */
    PARAMETER_FACTOR, /* of an adapter */
    PARAMETER_WEIGHTS,
    PARAMETER_EMBEDDING, /* and the head, where they are tied */
    PARAMETER_LOG_SCALES,
};

/* What several ranks divide among them. */
enum sharding {
    SHARD_NOTHING,
    SHARD_OPTIMIZER,  /* the F32 values of weights, and their moments */
    SHARD_EVERYTHING, /* also their gradients and matrices, but for the block at work */
};

/* The run of a parameter that this rank updates. */
struct slice {
    size_t first, count;
    size_t room; /* with its padding */
    float *values, *gradients;
};

struct parameter {
    enum parameter_kind kind;
    const char *name; /* of its tensor */
    const char *module, *part;
    size_t rows, columns;   /* of what this rank holds */
    size_t index;           /* among the whole model's */
    struct excerpt excerpt; /* of that one's values */
    struct comm *holders;   /* of the same excerpt: they sum its gradients, and may shard it */
    bool frozen;            /* weights that are only here since their scales are trained */
    struct vector *vector;
    struct linear *linear;
    size_t block; /* the one past the last for the embedding and the head */
    /* On the device. The first two are whole, and padded with zeros to the room of all slices. */
    float *values, *gradients;
    uint8_t *block_scales;
    bool has_log_scales; /* they are the next parameter */
    struct slice own;    /* all of it, unless it is sharded */
    bool is_sharded;
    bool is_borrowed;  /* weights that take turns in one buffer, and are whole only when shown */
    bool is_transient; /* its gradients and its matrix are whole only while its block runs */
    float *incoming;   /* then, where a pass's sum for its slice arrives */
};

/* Zeroed, it may be closed. */
struct parameters {
    struct model *model;
    struct parameter *items;
    size_t count, capacity;
    uint64_t trained;       /* values */
    struct lora_shape lora; /* of the model's adapters; a rank of 0 if it has none */
    bool made_adapters;
    uint64_t seed;
    const struct parameters *whole;  /* itself, unless `model` is a rank's part */
    const struct parameters *source; /* of a mirror, which only follows its values; else NULL */
    struct mesh *mesh;
    enum sharding sharding;
    bool shows_stored; /* between parameters_apply_as_stored and parameters_resume */
    struct fp8_training fp8;
    struct arena arena;
    float *values, *gradients;
    uint8_t *block_scales, *codes;
};

struct selection {
    pare_names trainable, frozen;
    bool learn_scales;
    bool spares_vocabulary; /* no embedding and no head, unless `trainable` names them */
    struct lora_shape lora; /* of new adapters; a rank of 0 for none */
    pare_names lora_targets;
    bool trains_routers; /* otherwise only if `trainable` names them */
    struct mesh *mesh;
};

/* Lists the parameters, and takes no device memory. With adapters, other tensors are trained only
 * if `trainable` names them. */
pare_status parameters_select(struct parameters *parameters, struct model *model,
                              const struct selection *selection);

/* Those of them that this rank has on a mesh of several, on its own part of the model. */
pare_status parameters_divide(struct parameters *own, const struct parameters *whole,
                              struct mesh *mesh, enum sharding sharding);

/* The same without gradients, to show the values of `source` under another layout. */
pare_status parameters_mirror(struct parameters *mirror, const struct parameters *source,
                              struct mesh *mesh);

/* By its index among the whole model's; NULL if this rank has none of it. */
const struct parameter *parameters_find(const struct parameters *parameters, size_t index);

/* Loads the model, with the parameters at their starting values and the gradients at zero. */
pare_status parameters_load(struct parameters *parameters, uint64_t seed,
                            const pare_reporter *reporter);

/* Back to the starting values. */
pare_status parameters_reset(const struct parameters *parameters, uint64_t seed,
                             const pare_reporter *reporter);

/* Shows the model the values as they are now. This is where weights are quantized. */
pare_status parameters_apply(const struct parameters *parameters);

/* The same, with dense tensors rounded as the files will hold them, and no FP8 training. They
 * borrow the room of the gradients, until parameters_resume. */
pare_status parameters_apply_as_stored(struct parameters *parameters);
pare_status parameters_resume(struct parameters *parameters);

/* Those three leave out transient parameters. This shows one, as the latest of them would. */
pare_status parameter_show(const struct parameters *parameters, const struct parameter *parameter);

/* Makes its values whole. All its holders call it. */
pare_status parameter_gather(const struct parameters *parameters,
                             const struct parameter *parameter);

/* Shows a mirror one of the whole model's parameters as its source shows it. All ranks call it. */
pare_status parameters_reflect(struct parameters *mirror, size_t index);

/* Gives quantized weights the block scales that the files hold. */
pare_status parameter_read_scales(const struct parameters *parameters,
                                  const struct parameter *parameter);

/* After a step's backward passes. */
pare_status parameters_finish_gradients(const struct parameters *parameters);

/* Moves each value that the files hold in 16 bits to a random point of the range that rounds to it.
 * From the very middle, small updates would all be lost to 16 bits; and the many values that lie on
 * a tie of FP8 would all move by a whole step at once. */
pare_status parameters_scatter(const struct parameters *parameters);

/* The memory of the loaded model, with values and gradients. */
size_t parameters_bytes(const struct parameters *parameters);

/* Also unloads the model, and takes off the adapters that were made for it. */
void parameters_close(struct parameters *parameters);

static inline size_t parameter_count(const struct parameter *parameter) {
    return parameter->rows * parameter->columns;
}

static inline bool parameter_is_quantized(const struct parameter *parameter) {
    return parameter->kind == PARAMETER_WEIGHTS && is_quantized(&parameter->linear->stored);
}

/* For quantized weights. */
struct rounder parameter_rounder(const struct parameters *parameters,
                                 const struct parameter *parameter);

#endif
