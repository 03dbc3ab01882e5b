#include "prune/latency.h"

#include <math.h>
#include <omp.h>

#include "prune/shape.h"

/* Decoding finds no block in the processor's caches, unless the whole model fits them. So several
 * copies take turns. */
#define UNCACHED_BYTES (256 * MIB)
#define ROUNDS 9

struct stopwatch {
    const struct study *study;
    struct room room;
    struct pass pass;
    struct block **copies;
    size_t count;
    float *caches, *logits;
};

static pare_status lay_out_step(struct stopwatch *w, const struct block *block) {
    size_t batch = w->study->options->inference_batch_size,
           length = w->study->options->inference_seq_length;
    struct room *room = &w->room;
    struct segment *segments;
    uint32_t *positions, *slots;
    TRY(ON_HOST(room, segments, batch));
    TRY(ON_HOST(room, positions, batch));
    TRY(ON_HOST(room, slots, batch));
    for (size_t i = 0; i < batch; i++) {
        segments[i] = (struct segment){i, 1, i * length, .keys = length};
        positions[i] = (uint32_t)length - 1;
        slots[i] = (uint32_t)(i * length) + positions[i];
    }
    w->pass =
        (struct pass){room->backend,        .tokens = batch,        .positions = positions,
                      .segments = segments, .segment_count = batch, .cache_slots = batch * length,
                      .lane_slots = length, .slots = slots};
    TRY(ON_DEVICE(room, w->pass.scratch, model_scratch_floats(w->study->model, batch)));
    TRY(ON_DEVICE(room, w->pass.residual, batch * block->width));
    return RUN(room->backend, clear, w->pass.residual, batch * block->width * sizeof(float));
}

/* Zeros take as long as any weights. */
static pare_status load_copy(struct block **copy, struct room *room, const struct block *block,
                             const uint8_t *zeros) {
    struct cut whole = cut_whole(block);
    TRY(cut_outline(copy, block, &whole, block->width, &room->host));
    for (size_t i = 0; i < block->linear_count; i++)
        (*copy)->linears[i].stored.weights.codes = (*copy)->linears[i].bias.stored.codes = zeros;
    for (size_t i = 0; i < block->vector_count; i++)
        (*copy)->vectors[i].stored.codes = zeros;
    return block_load_whole(*copy, room->backend);
}

static size_t cache_floats_of(const struct stopwatch *w, const struct block *block) {
    return w->pass.tokens * block_lane_floats(block, w->pass.lane_slots);
}

static pare_status load_copies(struct stopwatch *w, const struct block *block) {
    const struct model *model = w->study->model;
    size_t cache_floats = cache_floats_of(w, block), alike = 0;
    for (size_t i = 0; i < model->block_count; i++)
        alike += model->blocks[i]->kind == block->kind;
    size_t count = size_min(
        alike, divide_up(UNCACHED_BYTES, block_bytes(block) + cache_floats * sizeof(float)));
    uint8_t *zeros;
    TRY(ON_HOST(&w->room, zeros,
                (block_parameters(block) - block_weight_count(block) +
                 block_weight_count(block_largest_part(block))) *
                    sizeof(float)));
    TRY(ON_HOST(&w->room, w->copies, count));
    TRY(ON_DEVICE(&w->room, w->caches, count * cache_floats));
    TRY(RUN(w->room.backend, clear, w->caches, count * cache_floats * sizeof(float)));
    while (w->count < count)
        TRY(load_copy(&w->copies[w->count++], &w->room, block, zeros));
    return PARE_OK;
}

static pare_status take_step(struct stopwatch *w) {
    struct pass pass = w->pass;
    for (size_t i = 0; i < w->count; i++) {
        const struct block *copy = w->copies[i];
        pass.cache = w->caches + i * cache_floats_of(w, copy);
        TRY(w->logits ? head_logits(copy, pass.backend, w->logits, pass.residual, pass.tokens,
                                    pass.scratch)
                      : copy->kind->forward(copy, &pass));
    }
    /* A download waits for the device. */
    return RUN(pass.backend, download, &(float){0}, pass.residual, sizeof(float));
}

static pare_status time_block(double *milliseconds, struct stopwatch *w,
                              const struct block *block) {
    struct model *model = w->study->model;
    TRY(lay_out_step(w, block));
    if (block == model->head) {
        w->copies = &model->head;
        w->count = 1;
        TRY(ON_DEVICE(&w->room, w->logits, w->pass.tokens * model->vocabulary));
        TRY(block_load(model->head, model->backend));
    } else {
        TRY(load_copies(w, block));
    }
    *milliseconds = INFINITY;
    for (int round = 0; round < ROUNDS; round++) {
        double start = omp_get_wtime();
        TRY(take_step(w));
        *milliseconds = fmin(*milliseconds, 1000 * (omp_get_wtime() - start) / (double)w->count);
    }
    return PARE_OK;
}

static pare_status measure(double *milliseconds, const struct study *study,
                           const struct block *block) {
    struct backend *backend = study->model->backend;
    struct stopwatch watch = {study, .room = {.backend = backend}};
    enum precision rough = backend->precision;
    backend->precision = study->serving_precision;
    pare_status status = time_block(milliseconds, &watch, block);
    for (size_t i = 0; i < watch.count && watch.copies[i]; i++)
        block_unload(watch.copies[i], backend);
    backend->precision = rough;
    return room_leave(&watch.room, status);
}

static pare_status look_up(struct shelf *shelf, struct study *study, const struct block *block,
                           const char *key) {
    const struct backend *backend = study->model->backend;
    const pare_prune_options *options = study->options;
    TRY(study_open_shelf(study, shelf, study->cache, "latency",
                         json_pack("{ss ss si so so}", "device", backend->device, "instructions",
                                   backend->instructions, "threads", backend->threads, "batch_size",
                                   json_count(options->inference_batch_size), "length",
                                   json_count(options->inference_seq_length))));
    if (!json_is_number(json_field(shelf->notes, key))) {
        double milliseconds = 0;
        TRY(measure(&milliseconds, study, block));
        TRY(json_put(shelf->notes, key, json_real(milliseconds)));
        TRY(shelf_save(shelf));
    }
    json_decref(study->latencies);
    study->latencies = json_incref(shelf->notes);
    return PARE_OK;
}

pare_status block_latency(double *milliseconds, struct study *study, const struct block *block) {
    char key[128];
    int used = snprintf(key, sizeof key, "%.32s %zu", block->kind ? block->kind->section : "head",
                        block->width);
    for (size_t i = 0; i < block->axis_count; i++)
        used += snprintf(key + used, sizeof key - (size_t)used, " %zu", block->axes[i].size);
    struct shelf shelf;
    if (comm_leads(study->comm) && !json_is_number(json_field(study->latencies, key)))
        TRY(shelf_close(&shelf, look_up(&shelf, study, block, key)));
    *milliseconds = json_number_value(json_field(study->latencies, key));
    return comm_broadcast(study->comm, milliseconds, sizeof *milliseconds, 0);
}
