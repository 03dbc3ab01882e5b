/* The adapter was trained beside the codes, so its update goes onto them. Added to latent weights,
 * it would undo a second time whatever rounding error it has learned to undo.
 *
 * Most of an update is far less than a step between codes, and rounding to the nearest would erase
 * it. Rounding at random keeps it on average, and a layer's sums average over many weights. */
#include "train/merging.h"

#include "base/random.h"

#define MERGING_STREAM 0x6D657267U

struct merger {
    struct backend *backend;
    struct weights base; /* in host memory */
    uint8_t *codes, *block_scales;
    float *row;
};

static pare_status download_base(struct merger *merger, const struct stored_linear *stored,
                                 const struct rounder *trained) {
    struct weights rounded, *base = &merger->base;
    size_t code_bytes = weights_code_bytes(base), scale_bytes = weights_scale_bytes(base);
    TRY(round_latents(merger->backend, stored, trained, &rounded));
    TRY(ALLOC(merger->codes, code_bytes));
    base->codes = merger->codes;
    TRY(RUN(merger->backend, download, merger->codes, rounded.codes, code_bytes));
    if (!scale_bytes)
        return PARE_OK;
    TRY(ALLOC(merger->block_scales, scale_bytes));
    base->block_scales = merger->block_scales;
    return RUN(merger->backend, download, merger->block_scales, rounded.block_scales, scale_bytes);
}

static pare_status merge(struct merger *merger, const struct linear *linear,
                         const struct rounder *room, uint64_t seed) {
    struct backend *backend = merger->backend;
    const struct weights *base = &merger->base;
    size_t columns = base->columns, bytes = columns * sizeof(float);
    TRY(upload_codes(backend, base, room));
    TRY(adapter_merge(&linear->adapter, backend, room->values));
    TRY(ALLOC(merger->row, columns));
    for (size_t i = 0; i < base->rows; i++) {
        TRY(RUN(backend, download, merger->row, room->values + i * columns, bytes));
        for (size_t j = 0, at = i * columns; j < columns; j++, at++)
            merger->row[j] =
                weights_dither(base, i, j, merger->row[j],
                               random_uniform(seed, MERGING_STREAM + linear->index, at));
        TRY(RUN(backend, upload, room->values + i * columns, merger->row, bytes));
    }
    return PARE_OK;
}

pare_status merge_quantized(struct backend *backend, const struct linear *linear,
                            const struct rounder *trained, const struct rounder *room,
                            uint64_t seed) {
    struct held_rows held = {0};
    pare_status status = stored_linear_read(&held, &linear->stored, 0, linear->stored.weights.rows);
    struct merger merger = {.backend = backend, .base = held.weights};
    if (status == PARE_OK && trained)
        status = download_base(&merger, &linear->stored, trained);
    if (status == PARE_OK)
        status = merge(&merger, linear, room, seed);
    mem_free(merger.codes);
    mem_free(merger.block_scales);
    mem_free(merger.row);
    held_rows_free(&held);
    return status;
}
