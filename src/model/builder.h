/* What families and block kinds use to put a model together from its checkpoint. */
#ifndef PARE_MODEL_BUILDER_H
#define PARE_MODEL_BUILDER_H

#include "model/model.h"

struct builder {
    struct model *model;
    const json_t *config; /* the language model's, also inside a multimodal wrapper */
    const pare_reporter *reporter;
    float epsilon, norm_offset;
    size_t layer; /* of the blocks that are added */
};

/* Makes the zeroed struct of a block kind, and appends it to the model. */
void *builder_add_block(struct builder *builder, const struct block_kind *kind, const char *name);

/* A dense tensor of any shape, as one row. */
pare_status builder_tensor(struct builder *builder, struct vector *vector, const char *module,
                           const char *part, size_t rank, const size_t *shape);

/* These read the module `parent`.`name`. */
pare_status builder_norm(struct builder *builder, struct vector *gains, const char *parent,
                         const char *name, size_t size);

struct linear_shape {
    size_t outputs, inputs;
    bool bias;
    bool shares_input; /* with the linear that was read before it */
    enum layer_role role;
};

pare_status builder_linear(struct builder *builder, struct linear *linear, const char *parent,
                           const char *name, struct linear_shape shape);

/* Full module names. `norm` is NULL in a model that cannot run. */
struct model_ends {
    const char *embedding, *norm, *head;
    bool tied;
    size_t head_rows; /* 0 for as many as the embedding has */
};

struct model_place {
    const char *layers;
    struct model_ends ends;
};

/* Multimodal wrappers keep the language model under other names. Takes the last place whose
 * embedding is there, or else the first, and sets the model's layer_stack. */
struct model_ends builder_find_place(struct builder *builder, const struct model_place *places,
                                     size_t count);

/* Reads the embedding and the head, once the blocks are in. */
pare_status builder_finish(struct builder *builder, const struct model_ends *ends);

#endif
