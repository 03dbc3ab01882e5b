/* F32, F16 and BF16. */
#ifndef PARE_NUMERIC_DENSE_H
#define PARE_NUMERIC_DENSE_H

#include "numeric/format.h"

void dense_encode(enum format format, uint8_t *codes, const float *values, size_t count);
void dense_decode(enum format format, float *values, const uint8_t *codes, size_t count);

/* What encoding and then decoding gives. */
float dense_round(enum format format, float value);

#endif
