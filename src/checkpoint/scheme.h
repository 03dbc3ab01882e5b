/* A scheme is a way to quantize a linear layer: a format for its weights and one for its input. */
#ifndef PARE_CHECKPOINT_SCHEME_H
#define PARE_CHECKPOINT_SCHEME_H

#include "base/error.h"
#include "numeric/format.h"

struct scheme {
    const char *name;
    const char *modelopt_name; /* its quant_algo */
    enum format weights, input;
};

/* NULL past the last one. */
const struct scheme *scheme_at(size_t index);

pare_status scheme_find(const struct scheme **scheme, const char *name);

#endif
