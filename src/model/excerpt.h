/* The values of a tensor that one rank holds, and a linear layer that is read through such a
 * choice.
 */
#ifndef PARE_MODEL_EXCERPT_H
#define PARE_MODEL_EXCERPT_H

#include "base/memory.h"
#include "checkpoint/stored_linear.h"
#include "comm/comm.h"

enum {
    MOST_EXCERPT_RUNS = 6 /* one for each signal of a recurrent block */
};

/* The same runs of every `period` values, which rise and are not empty. Some columns of a matrix
 * have a row as their period, and some rows have the matrix. */
struct excerpt {
    size_t period, run_count;
    struct range runs[MOST_EXCERPT_RUNS];
};

static inline struct excerpt excerpt_of_run(struct range run, size_t period) {
    return (struct excerpt){period, 1, {run}};
}

static inline struct excerpt excerpt_of_all(size_t count) {
    return excerpt_of_run((struct range){0, count}, count);
}

/* Its values in one period. */
size_t excerpt_size(const struct excerpt *excerpt);

static inline bool excerpt_is_whole(const struct excerpt *excerpt) {
    return excerpt_size(excerpt) == excerpt->period;
}

/* For one that comes from a file. */
bool excerpt_is_sound(const struct excerpt *excerpt);

/* Of a tensor that has `times` values for every `per` of this one's. */
struct excerpt excerpt_scaled(struct excerpt excerpt, size_t times, size_t per);

/* Where its value `index` lies in the tensor, and how many follow there without a gap. */
struct range excerpt_locate(const struct excerpt *excerpt, size_t index);

struct cutter {
    struct packing packing;
    struct stored_linear source;
    struct excerpt rows;
    struct range columns; /* with whole frames of grids, unless a row has only one */
    uint8_t *row;         /* room for one of the source's, if that has a packing */
};

/* Makes `part` read those rows and columns of `whole`. */
pare_status stored_linear_cut(struct stored_linear *part, const struct stored_linear *whole,
                              struct excerpt rows, struct range columns, struct arena *arena);

/* NULL for a layer that is not cut. */
const struct cutter *cutter_of(const struct stored_linear *linear);

#endif
