#include "model/block.h"

#include "backend/training.h"

pare_status block_load(struct block *block, struct backend *backend) {
    for (size_t i = 0; i < block->vector_count; i++)
        TRY(vector_load(&block->vectors[i], backend));
    for (size_t i = 0; i < block->linear_count; i++)
        TRY(linear_load(&block->linears[i], backend));
    return PARE_OK;
}

void block_unload(struct block *block, struct backend *backend) {
    for (size_t i = 0; i < block->vector_count; i++)
        vector_unload(&block->vectors[i], backend);
    for (size_t i = 0; i < block->linear_count; i++)
        linear_unload(&block->linears[i], backend);
}

pare_status block_normalize(const struct block *block, const struct pass *pass,
                            const struct vector *gains, float *normed) {
    return RUN(pass->backend, rms_norm, normed, pass->residual, gains->device, pass->tokens,
               block->width, block->epsilon);
}

pare_status block_normalize_backward(const struct block *block, const struct pass *pass,
                                     const struct vector *gains, const float *normed_gradient,
                                     float *gradient) {
    return RUN(pass->backend, rms_norm_backward,
               &(struct norm_gradients){gradient, gains->gradient, normed_gradient, pass->residual,
                                        gains->device, pass->tokens, block->width, block->epsilon,
                                        true});
}

bool block_is_trained(const struct block *block) {
    for (size_t i = 0; i < block->vector_count; i++)
        if (block->vectors[i].gradient)
            return true;
    for (size_t i = 0; i < block->linear_count; i++)
        if (linear_is_trained(&block->linears[i]))
            return true;
    return false;
}

size_t block_weight_count(const struct block *block) {
    size_t count = 0;
    for (size_t i = 0; i < block->linear_count; i++)
        count += linear_weight_count(&block->linears[i]);
    return count;
}

size_t block_bytes(const struct block *block) {
    size_t bytes = 0;
    for (size_t i = 0; i < block->linear_count; i++)
        bytes += weights_bytes(&block->linears[i].stored.weights);
    return bytes;
}

void lay_out_rows(struct segment *segments, uint32_t *positions, const struct rows *rows,
                  size_t first, size_t count) {
    for (size_t i = 0, token = 0; i < count; i++) {
        size_t length = row_length(rows, first + i);
        segments[i] = (struct segment){token, length, token, length};
        for (size_t position = 0; position < length; position++)
            positions[token++] = (uint32_t)position;
    }
}
