/* Matrices in every format, made by the scalar routines that define them. */
#ifndef PARE_TESTS_HARNESS_FORMATS_H
#define PARE_TESTS_HARNESS_FORMATS_H

#include "harness.h"

/* Every format once, in order, and then the groups and step types that some leave open. The
 * tensor's scale is not set. */
size_t rounding_count(void);
struct rounding rounding_at(size_t index);

/* The least width from `columns` on that weights may have. */
size_t fitting_width(struct rounding rounding, size_t columns);

struct weights host_encode(struct trial *trial, const float *values, size_t rows, size_t columns,
                           struct rounding rounding);
float *host_decode(struct trial *trial, const struct weights *weights);

/* What the native BF16 tiles make of decoded weights. */
float *narrowed(struct trial *trial, const struct weights *weights);

#endif
