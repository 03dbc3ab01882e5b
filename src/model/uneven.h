/* block_configs in config.json: an entry for each layer, with a section for each of its blocks. A
 * section overrides the config's sizes, or says with no_op that the layer lacks the block. */
#ifndef PARE_MODEL_UNEVEN_H
#define PARE_MODEL_UNEVEN_H

#include "checkpoint/modeling.h"
#include "model/builder.h"

/* Once the number of layers is known. Sets model->is_uneven. */
pare_status uneven_read(struct builder *builder);

/* Once the blocks are in: refuses sizes for a block that is not there. */
pare_status uneven_check(struct builder *builder);

struct own_size {
    const char *key; /* NULL ends a list early */
    size_t *size;
    size_t most;
};

/* Reads a section of the builder's layer. */
pare_status uneven_section(bool *is_absent, const struct builder *builder,
                           const struct block_kind *kind, const struct own_size *sizes,
                           size_t count);

/* Returns `status`. If that is a failure, first says which entry it is in. */
pare_status within_entry(const struct builder *builder, pare_status status);

/* The section of a block, which may be NULL. */
json_t *uneven_describe(const struct block *block);

/* The sections of the blocks that one of a model's layers lacks. */
json_t *uneven_describe_absent(const struct model *model, size_t layer);

#endif
