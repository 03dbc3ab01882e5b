/* A model folder, open for reading. Reading is strict: a tensor that is missing, or has another
 * shape or type than the config implies, is an error that names it. */
#ifndef PARE_CHECKPOINT_CHECKPOINT_H
#define PARE_CHECKPOINT_CHECKPOINT_H

#include "base/json.h"
#include "base/memory.h"
#include "checkpoint/layout.h"
#include "checkpoint/tensors.h"
#include "store/hub.h"

#define CONFIG_MAX_BYTES ((size_t)64 << 20)

/* The formats that the settings give the KV cache. Zeroed, it is exact. */
struct cache_settings {
    enum format keys, values;
    bool has_scales;
};

struct checkpoint {
    char name[PATH_MAX]; /* as the user gave it */
    struct model_location location;
    json_t *config;
    enum layout layout;
    struct gguf_source *gguf;            /* NULL for the other layouts */
    const struct convention *convention; /* of a quantized folder; else NULL */
    json_t *quantization;                /* what the convention keeps of its settings */
    struct cache_settings cache;
    /* Quantized layers that the model leaves out. Outputs hold them decoded. */
    struct stored_linear *bystanders;
    size_t bystander_count, bystander_capacity;
    struct arena arena;
    struct tensor_set *tensors;
    bool *claimed; /* for each tensor, whether the model has asked for it */
    /* Set before opening, it lets a folder open that has a config alone, and stays set only then.
     * Each tensor is taken to be there, in BF16 and without codes. */
    bool lacks_weights;
};

/* Refuses a model by its config.json, before any weights are downloaded. */
typedef pare_status config_check(const json_t *config);

/* `name` is a folder, a GGUF file or a hub id. On failure too, the checkpoint is to be closed. */
pare_status checkpoint_open(struct checkpoint *checkpoint, const char *name, config_check *check,
                            const pare_reporter *reporter);
void checkpoint_close(struct checkpoint *checkpoint);

/* Reads a JSON file of the folder. *object is NULL if there is no such file. */
pare_status checkpoint_optional_json(const struct checkpoint *checkpoint, const char *file,
                                     json_t **object);

/* The tensor `module`.`part`, or NULL. */
const struct tensor *checkpoint_find(const struct checkpoint *checkpoint, const char *module,
                                     const char *part);

/* The tensor that holds a module's weights or their codes, whatever the convention; or NULL. */
const struct tensor *checkpoint_weights(const struct checkpoint *checkpoint, const char *module);

/* The size of a module's matrix, by its tensors alone. False if it has none. */
bool checkpoint_measure(const struct checkpoint *checkpoint, const char *module, size_t *rows,
                        size_t *columns);

/* From a weight_shape, which may be NULL. False unless it holds two integers. */
bool read_stated_shape(uint64_t shape[static 2], const struct tensor *tensor);

/* Whether a tensor holds a matrix for each of a layer's experts. */
bool is_stacked_experts(const struct tensor *tensor);

/* Marks a tensor as one that the model knows. Accepts NULL. */
void checkpoint_claim(struct checkpoint *checkpoint, const struct tensor *tensor);

/* Finds and claims a tensor that must exist with this shape. A rank of 0 takes any single value. */
pare_status checkpoint_require(struct checkpoint *checkpoint, const struct tensor **tensor,
                               const char *module, const char *part, size_t rank,
                               const size_t *shape);

/* A dense tensor, whose last size is its columns. */
pare_status checkpoint_dense(struct checkpoint *checkpoint, struct weights *weights,
                             const char *module, const char *part, size_t rank,
                             const size_t *shape);

/* Before any tensor is claimed. Only those within the module `layers` change. */
pare_status checkpoint_unstack_experts(struct checkpoint *checkpoint, const char *layers);

/* `linear` comes with its module, its role and its size. */
pare_status checkpoint_linear(struct checkpoint *checkpoint, struct stored_linear *linear);

/* Warns where a runtime, which goes by the settings, would take the layer for another kind. */
bool checkpoint_warn_if_stale(const struct checkpoint *checkpoint,
                              const struct stored_linear *linear, const pare_reporter *reporter);

/* Tells of the tensors that nothing has claimed. */
void checkpoint_report_unclaimed(const struct checkpoint *checkpoint,
                                 const pare_reporter *reporter);

#endif
