#include "prune/grams.h"

#include "model/narrowing.h"
#include "model/parcel.h"
#include "prune/survey.h"

static size_t gram_size(const struct model *model, size_t index, size_t which) {
    if (which == STREAM_GRAM)
        return model->width;
    const struct block *block = model->blocks[index];
    return block_inner(block->part_count ? block->parts[which - INNER_GRAM] : block);
}

uint64_t gram_bytes(const struct model *model) {
    uint64_t floats = 0;
    for (size_t i = 0; i <= model->block_count; i++) {
        size_t inner = i < model->block_count ? size_max(model->blocks[i]->part_count, 1) : 0;
        for (size_t j = 0; j < INNER_GRAM + inner; j++)
            floats += gram_size(model, i, j) * (gram_size(model, i, j) + 1) / 2;
    }
    return floats * sizeof(float);
}

struct gram {
    float *square;
    size_t size;
    char path[PATH_MAX];
};

static pare_status contents(struct parcel *parcel, void *user) {
    const struct gram *gram = user;
    return parcel_triangle(parcel, gram->square, gram->size);
}

static pare_status locate(struct gram *gram, const struct study *study, size_t block,
                          size_t which) {
    gram->size = gram_size(study->model, block, which);
    return path_format(gram->path, "%s/gram-%zu-%zu", study->survey->folder, block, which);
}

pare_status gram_load(float **square, const struct study *study, struct room *room, size_t block,
                      size_t which) {
    struct gram gram;
    TRY(locate(&gram, study, block, which));
    TRY(ON_DEVICE(room, gram.square, gram.size * gram.size));
    *square = gram.square;
    return parcel_read(gram.path, room->backend, contents, &gram);
}

pare_status gram_save(float *square, const struct study *study, size_t block, size_t which) {
    struct gram gram;
    gram.square = square;
    TRY(locate(&gram, study, block, which));
    return ON_LEADER(study->comm, parcel_write(gram.path, study->model->backend, contents, &gram));
}
