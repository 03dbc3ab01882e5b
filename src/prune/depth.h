/* Which layers or blocks to drop first. */
#ifndef PARE_PRUNE_DEPTH_H
#define PARE_PRUNE_DEPTH_H

#include "prune/jury.h"

/* Greedy: each step drops the unit that raises the KL least, on top of those before. A rise seldom
 * falls as others go, so only the units with the lowest last-known rises are judged again. */
struct descent {
    struct jury *jury;
    struct shape shape; /* so far */
    bool by_layer;      /* or by block */
    size_t units, steps;
    size_t *order; /* [steps] */
    double *kls;   /* [steps + 1] */
    double *rises; /* for each unit; infinite once it is gone */
    bool *is_fresh;
};

/* `rises` may be NULL, if they are not known yet. */
pare_status descent_open(struct descent *descent, struct jury *jury, const struct shape *start,
                         double start_kl, bool by_layer, const double *rises);

/* A unit must be left. */
pare_status descent_step(struct descent *descent);

/* The first `count` layers to drop from a shape: by descent if it is solved, and otherwise by
 * Minitron's scores. *kls are the descent's, or NULL. */
pare_status order_layers(size_t **order, double **kls, struct jury *jury, const struct shape *shape,
                         size_t count);

/* The layers that a shape has, by falling key. Destroys the keys. */
pare_status order_kept_layers(size_t **order, const struct shape *shape, float *keys,
                              struct arena *arena);

#endif
