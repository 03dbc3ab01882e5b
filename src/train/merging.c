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
    size_t count = base->rows * base->columns;
    size_t code_bytes = format_code_bytes(base->rounding.format, count),
           scale_bytes = format_scale_bytes(base->rounding.format, count);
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
            merger->row[j] = weights_dither(
                base, at, merger->row[j], random_uniform(seed, MERGING_STREAM + linear->index, at));
        TRY(RUN(backend, upload, room->values + i * columns, merger->row, bytes));
    }
    return PARE_OK;
}

pare_status merge_quantized(struct backend *backend, const struct linear *linear,
                            const struct rounder *trained, const struct rounder *room,
                            uint64_t seed) {
    struct merger merger = {.backend = backend, .base = linear->stored.weights};
    pare_status status = trained ? download_base(&merger, &linear->stored, trained) : PARE_OK;
    if (status == PARE_OK)
        status = merge(&merger, linear, room, seed);
    mem_free(merger.codes);
    mem_free(merger.block_scales);
    mem_free(merger.row);
    return status;
}
