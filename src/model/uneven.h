/* block_configs in config.json: an entry for each layer, with a section for each kind of block. A
 * section overrides the config's sizes, or says with no_op that the layer lacks the block. */
#ifndef PARE_MODEL_UNEVEN_H
#define PARE_MODEL_UNEVEN_H

#include "checkpoint/modeling.h"
#include "model/builder.h"

/* Once the number of layers is known. Sets model->is_uneven. */
pare_status uneven_read(struct builder *builder);

/* Of the builder's layer. *section is NULL if it says nothing. */
pare_status uneven_section(const json_t **section, bool *is_absent, const struct builder *builder,
                           const struct block_kind *kind);

/* The section of a block, which may be NULL. */
json_t *uneven_describe(const struct block *block);

#endif
