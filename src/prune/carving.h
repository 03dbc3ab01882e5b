/* The weights of a shape, a block at a time, on the device. They come from the block's parcel, or
 * are cut from the source's and, if the shape is solved, made up for what is lost. */
#ifndef PARE_PRUNE_CARVING_H
#define PARE_PRUNE_CARVING_H

#include "prune/shape.h"
#include "prune/survey.h"

/* Zeroed, it may be closed. */
struct carving {
    struct room room;
    struct block *block; /* loaded */
    /* The rest is unset where the source's own block serves. */
    struct narrowing narrowing;
    float **values; /* of each linear, in F32 */
    /* Estimates the source's normed stream from this block's. NULL for the identity, and after a
     * parcel. */
    float *map;
};

/* The second always sets the values. */
pare_status carving_open(struct carving *carving, const struct study *study,
                         const struct shape *shape, size_t index);
pare_status carving_open_values(struct carving *carving, const struct study *study,
                                const struct shape *shape, size_t index);

/* Rounds the tensors to the source's types. */
pare_status carving_save(struct carving *carving, const char *path);

/* Returns `status`. */
pare_status carving_close(struct carving *carving, pare_status status);

/* Adds to all that reads the stream what the source has there, times `map`. */
pare_status carving_add_readers(struct carving *carving, const struct block *source,
                                const float *map);

struct selection stream_selection(const struct study *study, const struct shape *shape);
pare_status inner_selection(struct selection *inner, const struct study *study,
                            const struct shape *shape, size_t index, struct arena *arena);

/* The embedding and the head are the source's, times maps of [the source's width, the shape's].
 * Zeroed, it may be closed by leaving its room. */
struct ends {
    struct room room;
    size_t source_width, width;
    float *embedding_map, *head_map; /* NULL for the identity; one and the same if they are tied */
    float *gains;                    /* of the last norm */
};

pare_status ends_open(struct ends *ends, const struct study *study, const struct shape *shape);
pare_status ends_save(struct ends *ends, const char *path);

#endif
