/* Brings the leader whole parameters, one at a time, while the other ranks serve it. */
#ifndef PARE_TRAIN_COURIER_H
#define PARE_TRAIN_COURIER_H

#include "train/parameters.h"

/* On one rank the two are the same, and there is nothing to bring. */
struct courier {
    struct parameters *whole;
    const struct parameters *own;
};

/* Gives a parameter of `whole` its values and its scales, and shows the model those of a vector. */
pare_status courier_fetch(struct courier courier, const struct parameter *parameter);
void courier_drop(struct courier courier, const struct parameter *parameter);
void courier_drop_all(struct courier courier);

/* The other ranks serve until the leader dismisses them. */
pare_status courier_serve(const struct parameters *own);
pare_status courier_dismiss(const struct parameters *own);

#endif
