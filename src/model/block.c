#include "model/block.h"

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
