/* A model folder, open for reading. Reading is strict: a tensor that is missing, or has another
 * shape or type than the config implies, is an error that names it. */
#ifndef PARE_CHECKPOINT_CHECKPOINT_H
#define PARE_CHECKPOINT_CHECKPOINT_H

#include "base/json.h"
#include "checkpoint/scheme.h"
#include "checkpoint/tensors.h"
#include "store/hub.h"

#define CONFIG_MAX_BYTES ((size_t)64 << 20)

struct checkpoint {
    char name[PATH_MAX]; /* as the user gave it */
    struct model_location location;
    json_t *config;
    json_t *quantization; /* the settings of the Model Optimizer layout; NULL if dense */
    struct tensor_set *tensors;
    bool *claimed; /* for each tensor, whether the model has asked for it */
};

/* A linear layer as the files hold it. */
struct stored_linear {
    const char *module;
    const struct scheme *scheme; /* NULL if dense */
    struct weights weights;
    struct rounding input;
};

/* Refuses a model by its config.json, before any weights are downloaded. */
typedef pare_status config_check(const json_t *config);

/* `name` is a folder or a hub id. On failure too, the checkpoint is to be closed. */
pare_status checkpoint_open(struct checkpoint *checkpoint, const char *name, config_check *check,
                            const pare_reporter *reporter);
void checkpoint_close(struct checkpoint *checkpoint);

/* Reads a JSON file of the folder. *object is NULL if there is no such file. */
pare_status checkpoint_optional_json(const struct checkpoint *checkpoint, const char *file,
                                     json_t **object);

/* The tensor `module`.`part`, or NULL. */
const struct tensor *checkpoint_find(const struct checkpoint *checkpoint, const char *module,
                                     const char *part);

/* Marks a tensor as one that the model knows. Accepts NULL. */
void checkpoint_claim(struct checkpoint *checkpoint, const struct tensor *tensor);

/* Finds and claims a tensor that must exist with this shape. A rank of 0 takes any single value. */
pare_status checkpoint_require(struct checkpoint *checkpoint, const struct tensor **tensor,
                               const char *module, const char *part, size_t rank,
                               const size_t *shape);

/* A dense tensor. With 0 `rows` it is a vector, and comes as one row. */
pare_status checkpoint_dense(struct checkpoint *checkpoint, struct weights *weights,
                             const char *module, const char *part, size_t rows, size_t columns);

/* Keeps the pointer `module`. */
pare_status checkpoint_linear(struct checkpoint *checkpoint, struct stored_linear *linear,
                              const char *module, size_t outputs, size_t inputs);

/* Looks at every code and block scale. Kernels take those to be numbers. */
pare_status stored_linear_check(const struct stored_linear *linear);

/* Tells of the tensors that nothing has claimed. */
void checkpoint_report_unclaimed(const struct checkpoint *checkpoint,
                                 const pare_reporter *reporter);

#endif
