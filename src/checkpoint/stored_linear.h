/* A linear layer, or the embedding, as the files hold it. */
#ifndef PARE_CHECKPOINT_STORED_LINEAR_H
#define PARE_CHECKPOINT_STORED_LINEAR_H

#include <string.h>

#include "base/error.h"
#include "numeric/weights.h"

enum layer_role {
    ROLE_PLAIN,
    ROLE_KEYS, /* its outputs go into the KV cache */
    ROLE_VALUES,
    ROLE_HEAD,
    ROLE_EMBEDDING,
    ROLE_DELICATE, /* tiny, and it steers a recurrence; quantized only on request */
};

/* For files that arrange rows otherwise than numeric/ does. A layout's struct starts with this. */
struct packing {
    void (*unpack_row)(const struct packing *, const struct weights *shape, size_t row,
                       uint8_t *codes, uint8_t *block_scales);
};

struct stored_linear {
    const char *module;
    enum layer_role role;
    struct weights weights; /* its codes and scales are for stored_linear_read alone */
    const struct packing *packing;
    size_t gguf_run; /* of the inputs that stay together where llama.cpp reorders them; else 0 */
    struct rounding input;
    struct rounding cache; /* of keys or values, as they enter the cache */
};

static inline bool is_quantized(const struct stored_linear *linear) {
    return !format_is_dense(linear->weights.rounding.format);
}

static inline bool is_expert(const struct stored_linear *linear) {
    return strstr(linear->module, ".experts.");
}

/* Rows in host memory: a view of the files where that is possible. Zeroed, it may be freed. */
struct held_rows {
    struct weights weights;
    uint8_t *copy;
};

/* Frees what `held` had. Fails if a code or a scale is no number: kernels take those to be. */
pare_status stored_linear_read(struct held_rows *held, const struct stored_linear *linear,
                               size_t first, size_t count);
void held_rows_free(struct held_rows *held);

pare_status stored_linear_decode(float *values, const struct stored_linear *linear, size_t first,
                                 size_t count);

#endif
