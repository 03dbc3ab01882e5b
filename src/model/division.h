/* The part of a model that one rank of a mesh runs. It is a model like any other, with fewer and
 * narrower blocks, whose weights are read from the whole one's files. */
#ifndef PARE_MODEL_DIVISION_H
#define PARE_MODEL_DIVISION_H

#include "model/excerpt.h"
#include "model/model.h"

/* What a part has of a linear's weights, of a vector, or of the embedding. */
struct holding {
    const void *origin; /* that linear, vector or stored_linear in the whole model */
    void *own;
    size_t block; /* in the part; the one past the last for the embedding and the head */
    struct excerpt excerpt;
    struct comm *holders; /* of the same values */
};

/* On one rank, *part is `whole` itself. That must not be loaded, and the mesh must fit it. On
 * failure too, the part is to be closed. */
pare_status model_divide(struct model **part, struct model *whole, struct mesh *mesh);

/* Unloads it, and frees it unless it is a whole model. Accepts NULL. */
void model_close_part(struct model *part);

/* NULL if the part has nothing of `origin`. The search begins at *cursor, and leaves it there. */
const struct holding *model_holding(const struct model *part, const void *origin, size_t *cursor);

#endif
