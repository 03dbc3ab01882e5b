#include "prune/shape.h"

#include <xxhash.h>

#include "base/random.h"

struct cut cut_whole(const struct block *block) {
    struct cut cut = {0};
    for (size_t i = 0; i < block->axis_count; i++)
        cut.sizes[i] = block->axes[i].size;
    return cut;
}

/* A parcel counts by its folder's name and its own, wherever the folder lies. */
static uint64_t hash_parcel(const char *path, uint64_t hash) {
    size_t start = path ? strlen(path) : 0;
    for (size_t slashes = 0; start && slashes < 2;)
        slashes += path[--start] == '/';
    return path ? XXH3_64bits_withSeed(path + start, strlen(path + start), hash) : hash;
}

/* Stored verdicts go by this hash, which must not change when MAX_AXES does. */
static uint64_t hash_cut(const struct cut *cut, uint64_t hash) {
    for (size_t i = 0; !cut->is_gone && i < MAX_AXES && (i < 2 || cut->sizes[i]); i++)
        hash = random_mix(hash + 2 * cut->sizes[i] + cut->sorts[i]);
    return cut->is_gone ? random_mix(hash) : hash_parcel(cut->parcel, hash);
}

bool cuts_equal(const struct cut *a, const struct cut *b) {
    return hash_cut(a, 0) == hash_cut(b, 0);
}

uint64_t shape_hash(const struct shape *shape, size_t blocks) {
    uint64_t hash =
        random_mix(4 * shape->width + 2 * (size_t)shape->sorts_stream + shape->is_solved);
    for (size_t i = 0; i < blocks; i++)
        hash = hash_cut(&shape->cuts[i], hash);
    return hash_parcel(shape->ends, hash);
}

pare_status shape_whole(struct shape *shape, const struct model *model, struct arena *arena) {
    *shape = (struct shape){model, .width = model->width};
    TRY(ARENA_ALLOC(arena, shape->cuts, model->block_count));
    for (size_t i = 0; i < model->block_count; i++)
        shape->cuts[i] = cut_whole(model->blocks[i]);
    return PARE_OK;
}

pare_status shape_copy(struct shape *shape, const struct shape *from, struct arena *arena) {
    struct cut *cuts;
    TRY(ARENA_ALLOC(arena, cuts, from->model->block_count));
    memcpy(cuts, from->cuts, from->model->block_count * sizeof *cuts);
    *shape = *from;
    shape->cuts = cuts;
    return PARE_OK;
}

void shape_drop_layer(struct shape *shape, size_t layer) {
    for (size_t i = 0; i < shape->model->block_count; i++)
        shape->cuts[i].is_gone |= shape->model->blocks[i]->layer == layer;
}

bool shape_keeps_layer(const struct shape *shape, size_t layer) {
    for (size_t i = 0; i < shape->model->block_count; i++)
        if (shape->model->blocks[i]->layer == layer && !shape->cuts[i].is_gone)
            return true;
    return false;
}

size_t shape_layer_count(const struct shape *shape) {
    size_t count = 0;
    for (size_t layer = 0; layer < shape->model->layers; layer++)
        count += shape_keeps_layer(shape, layer);
    return count;
}

bool shape_cuts_block(const struct shape *shape, size_t index) {
    const struct cut *cut = &shape->cuts[index];
    struct cut whole = cut_whole(shape->model->blocks[index]);
    return cut->is_gone || memcmp(cut->sizes, whole.sizes, sizeof whole.sizes) != 0;
}

bool shape_is_whole(const struct shape *shape) {
    for (size_t i = 0; i < shape->model->block_count; i++)
        if (shape_cuts_block(shape, i))
            return false;
    return shape->width == shape->model->width;
}

pare_status cut_outline(struct block **narrowed, const struct block *block, const struct cut *cut,
                        size_t width, struct arena *arena) {
    struct narrowing narrowing = {arena, cut->sizes, .stream = {.count = width}};
    if (!cut->is_gone)
        TRY(block_narrow(&narrowing, block));
    *narrowed = narrowing.block;
    return PARE_OK;
}

pare_status shape_outline(struct outline *outline, const struct shape *shape, struct arena *arena) {
    const struct model *model = shape->model;
    struct block **blocks;
    TRY(ARENA_ALLOC(arena, blocks, model->block_count));
    for (size_t i = 0; i < model->block_count; i++)
        TRY(cut_outline(&blocks[i], model->blocks[i], &shape->cuts[i], shape->width, arena));
    *outline = (struct outline){model, shape->width, .blocks = blocks};
    return PARE_OK;
}
