/* A pruned model, as what becomes of each of the source's blocks. It holds no weights: those are
 * carved when they are needed. */
#ifndef PARE_PRUNE_SHAPE_H
#define PARE_PRUNE_SHAPE_H

#include "model/narrowing.h"
#include "model/outline.h"

struct cut {
    bool is_gone;
    size_t sizes[MAX_AXES];
    bool sorts[MAX_AXES]; /* by importance, even where the axis stays whole */
    const char *parcel;   /* of its weights, once they are fitted */
};

struct shape {
    const struct model *model;
    size_t width;
    bool sorts_stream;
    bool is_solved;   /* by second-order statistics; otherwise it is plain Minitron */
    struct cut *cuts; /* for each block */
    const char *ends; /* the parcel of the embedding's and the head's maps, once they are fitted */
};

struct cut cut_whole(const struct block *block);
bool cuts_equal(const struct cut *a, const struct cut *b);

pare_status shape_whole(struct shape *shape, const struct model *model, struct arena *arena);
pare_status shape_copy(struct shape *shape, const struct shape *from, struct arena *arena);

void shape_drop_layer(struct shape *shape, size_t layer);
bool shape_keeps_layer(const struct shape *shape, size_t layer);
size_t shape_layer_count(const struct shape *shape);

static inline bool shape_moves_stream(const struct shape *shape) {
    return shape->sorts_stream || shape->width < shape->model->width;
}

/* Whether a block loses anything of its own. */
bool shape_cuts_block(const struct shape *shape, size_t index);
bool shape_is_whole(const struct shape *shape);

/* Of the stream, and of the first so many blocks. */
uint64_t shape_hash(const struct shape *shape, size_t blocks);

/* A block with the cut's sizes, and no values. */
pare_status cut_outline(struct block **narrowed, const struct block *block, const struct cut *cut,
                        size_t width, struct arena *arena);
pare_status shape_outline(struct outline *outline, const struct shape *shape, struct arena *arena);

#endif
