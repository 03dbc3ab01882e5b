#include "model/block.h"

#include "backend/training.h"

pare_status block_load(struct block *block, struct backend *backend) {
    for (size_t i = 0; i < block->vector_count; i++)
        TRY(vector_load(&block->vectors[i], backend));
    for (size_t i = 0; !block->part_count && i < block->linear_count; i++)
        TRY(linear_load(&block->linears[i], backend));
    return PARE_OK;
}

pare_status block_load_whole(struct block *block, struct backend *backend) {
    for (size_t i = 0; i < block->part_count; i++)
        TRY(block_load(block->parts[i], backend));
    return block_load(block, backend);
}

void block_unload(struct block *block, struct backend *backend) {
    for (size_t i = 0; i < block->vector_count; i++)
        vector_unload(&block->vectors[i], backend);
    for (size_t i = 0; i < block->linear_count; i++)
        linear_unload(&block->linears[i], backend);
}

pare_status block_normalize(const struct block *block, const struct pass *pass,
                            const struct vector *gains, float *normed) {
    return RUN(pass->backend, rms_norm, normed, pass->residual, pass->tokens,
               block_norm(block, gains));
}

pare_status block_normalize_backward(const struct block *block, const struct pass *pass,
                                     const struct vector *gains, const float *normed_gradient,
                                     float *gradient) {
    return RUN(pass->backend, rms_norm_backward,
               &(struct norm_gradients){gradient, gains->gradient, normed_gradient, pass->residual,
                                        pass->tokens, block_norm(block, gains), true});
}

pare_status block_write(const struct block *block, const struct pass *pass, const float *input,
                        float *kept, float *scratch) {
    const struct vector *gains = block->output_norm;
    float *output = pass->replay ? NULL : pass->residual;
    if (gains)
        output = kept ? kept : scratch;
    TRY(linear_project(
        pass->backend, pass->observer,
        &(struct projection){block_writer(block), 1, {output}, input, pass->tokens, !gains}));
    if (!gains || pass->replay)
        return PARE_OK;
    TRY(RUN(pass->backend, rms_norm, scratch, output, pass->tokens, block_norm(block, gains)));
    return RUN(pass->backend, combine, pass->residual, scratch, 1, 1, pass->tokens * block->width);
}

pare_status block_write_backward(const struct block *block, const struct pass *pass,
                                 const float *gradient, const float *input, float *kept,
                                 float *input_gradient) {
    const struct vector *gains = block->output_norm;
    if (gains)
        TRY(RUN(pass->backend, rms_norm_backward,
                &(struct norm_gradients){kept, gains->gradient, gradient, kept, pass->tokens,
                                         .norm = block_norm(block, gains)}));
    return linear_backward(pass->backend, pass->observer,
                           &(struct back_projection){block_writer(block),
                                                     1,
                                                     {gains ? kept : gradient},
                                                     input,
                                                     pass->tokens,
                                                     .input_gradient = input_gradient});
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

size_t block_active_weights(const struct block *block) {
    return block_weight_count(block) - block->idle_weights;
}

const struct block *block_largest_part(const struct block *block) {
    const struct block *largest = block->part_count ? block->parts[0] : block;
    for (size_t i = 1; i < block->part_count; i++)
        if (block_weight_count(block->parts[i]) > block_weight_count(largest))
            largest = block->parts[i];
    return largest;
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
        segments[i] = (struct segment){token, length, token, .keys = length};
        for (size_t position = 0; position < length; position++)
            positions[token++] = (uint32_t)position;
    }
}
