#include "train/keeper.h"

static pare_status load(struct keeper *keeper, const struct model *model, size_t block) {
    (void)keeper;
    return block_load(model->blocks[block], model->backend);
}

static void unload(struct keeper *keeper, const struct model *model, size_t block) {
    (void)keeper;
    block_unload(model->blocks[block], model->backend);
}

struct keeper *file_keeper(void) {
    static struct keeper keeper = {load, unload, NULL};
    return &keeper;
}

size_t kept_model_bytes(const struct model *model) {
    size_t largest = 0;
    for (size_t i = 0; i < model->block_count; i++)
        largest = size_max(largest, block_bytes(model->blocks[i]));
    return block_bytes(model->head) + largest;
}
