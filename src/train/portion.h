/* The values of a parameter that one rank owns, in terms that mean the same under every layout. */
#ifndef PARE_TRAIN_PORTION_H
#define PARE_TRAIN_PORTION_H

#include "train/parameters.h"

/* Saved states hold these as they are, so all fields are 64-bit words. Zeroed, it has nothing. */
struct portion {
    struct excerpt excerpt;
    struct range slice; /* of the excerpt's values */
    size_t room;        /* the slice with its padding */
    size_t is_copy;     /* another rank has the same, and speaks for both */
};

/* `parameter` may be NULL. */
struct portion portion_of(const struct parameter *parameter);

/* Values that two portions share, by their places in the two slices. It starts zeroed. */
struct overlap {
    size_t from, to, count;
};

bool next_overlap(struct overlap *overlap, const struct portion *from, const struct portion *to);

/* Fills `values` with an excerpt of the whole model's parameter `index`, from wherever its values
 * are. All ranks call it; one that wants none gives NULL for the last two. */
pare_status portions_collect(const struct parameters *parameters, size_t index,
                             const struct parameter *wanted, float *values);

#endif
