/* Numbers as people and LaTeX write them, and their exact comparison. */
#ifndef PARE_RL_MATH_NUMBER_H
#define PARE_RL_MATH_NUMBER_H

#include "text/buffer.h"

struct decimal {
    struct span whole;  /* may hold thousands separators */
    struct span places; /* the digits after the point */
};

/* (mixed + numerator / denominator) * 10^exponent. Parts that were not written are empty. */
struct number {
    struct span written; /* without the sign */
    bool negative;
    struct decimal mixed, numerator, denominator;
    int exponent;
};

/* Whether all of `text` is one number, but for wrappers, currency, units and a final period. */
bool number_read(struct number *number, struct span text);

/* Finds the last number in running text. */
bool number_find_last(struct number *number, struct span text);

pare_status number_equals(bool *equal, const struct number *a, const struct number *b);

#endif
