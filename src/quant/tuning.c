#include "quant/tuning.h"

#include <math.h>

#include "quant/knob.h"

#define EPOCHS ((size_t)KNOB(EPOCHS, 2))
#define STEP_TOKENS ((size_t)KNOB(STEPT, 1024))

/* Shares of a tensor's RMS. */
#define WEIGHT_RATE KNOB(WRATE, 1e-3)
#define VECTOR_RATE KNOB(VRATE, 1e-3)

#define BETA1 0.9
#define BETA2 0.99

/* Its arrays are padded for AdamW. */
struct tuned {
    float *values, *gradients;
    void *moments;
    size_t count;
    float rate;
    struct piece *piece;   /* either this, */
    struct vector *vector; /* or this */
};

static const struct rows *rows_of(const struct tuner *tuner) {
    return tuner->walker->walk->rows;
}

/* Leaves the block's output for a row in tuner->output, and `pass` ready for the way back. */
static pare_status run_row(const struct tuner *tuner, struct pass *pass, size_t row, float *kept) {
    const struct walker *walker = tuner->walker;
    const struct block *block = tuner->bench->block;
    size_t first = row_start(rows_of(tuner), row), tokens = row_length(rows_of(tuner), row);
    lay_out_rows(walker->segments, walker->positions, rows_of(tuner), row, 1);
    *pass = (struct pass){.backend = tuner->room.backend,
                          .residual = tuner->output,
                          .tokens = tokens,
                          .positions = walker->positions,
                          .segments = walker->segments,
                          .segment_count = 1,
                          .scratch = tuner->scratch,
                          .kept = kept};
    TRY(activations_fetch(walker->activations, first, tokens));
    float *input = activations_at(walker->activations, first);
    TRY(REARRANGE(pass->backend, tuner->output, input, tokens, block->width, .subtract = false));
    TRY(block->kind->forward(block, pass));
    pass->residual = input;
    return meter_advance(walker->walk->meter, 0);
}

pare_status tuner_open(struct tuner *tuner, struct workbench *bench, const struct walker *walker) {
    const struct block *block = bench->block;
    const struct rows *rows = walker->walk->rows;
    *tuner = (struct tuner){.bench = bench, .walker = walker, .room = {.backend = bench->room.backend}};
    for (size_t row = 0; row < rows->count; row++)
        tuner->longest = size_max(tuner->longest, row_length(rows, row));
    size_t tokens = tuner->longest;
    TRY(activations_open(&tuner->targets, tuner->room.backend, block->width, rows->tokens.count, tokens));
    TRY(ON_DEVICE(&tuner->room, tuner->output, tokens * block->width));
    TRY(ON_DEVICE(&tuner->room, tuner->gradient, tokens * block->width));
    TRY(ON_DEVICE(&tuner->room, tuner->kept, block->kind->kept_floats(block, tokens)));
    TRY(ON_DEVICE(&tuner->room, tuner->scratch,
                  size_max(block->kind->scratch_floats(block, tokens),
                           block->kind->backward_floats(block, tokens))));
    for (size_t row = 0; row < rows->count; row++) {
        struct pass pass;
        size_t first = row_start(rows, row);
        TRY(run_row(tuner, &pass, row, NULL));
        TRY(REARRANGE(pass.backend, activations_at(&tuner->targets, first), tuner->output,
                      pass.tokens, block->width, .subtract = false));
        TRY(activations_keep(&tuner->targets, first, pass.tokens));
    }
    return PARE_OK;
}

static pare_status add_tensor(struct tuner *tuner, struct tuned tensor, const float *start,
                              float rate) {
    struct room *room = &tuner->room;
    size_t padded = round_up(tensor.count, MOMENT_BLOCK), bytes = moment_bytes(padded, false);
    double squares = 0;
    TRY(ON_DEVICE(room, tensor.values, 2 * padded));
    TRY(RUN(room->backend, clear, tensor.values, 2 * padded * sizeof(float)));
    tensor.gradients = tensor.values + padded;
    if (!(tensor.moments = room_take(room, bytes, 1)))
        return PARE_NO_MEMORY;
    TRY(RUN(room->backend, clear, tensor.moments, bytes));
    TRY(REARRANGE(room->backend, tensor.values, start, 1, tensor.count, .subtract = false));
    TRY(RUN(room->backend, sum_squares, &squares, start, tensor.count));
    tensor.rate = rate * (float)sqrt(squares / (double)tensor.count);
    *(tensor.piece ? &tensor.piece->linear->gradient : &tensor.vector->gradient) = tensor.gradients;
    tuner->tensors[tuner->tensor_count++] = tensor;
    return PARE_OK;
}

static pare_status list_tensors(struct tuner *tuner) {
    struct block *block = tuner->bench->block;
    TRY(ON_HOST(&tuner->room, tuner->tensors, block->linear_count + block->vector_count));
    for (size_t i = 0; i < block->linear_count; i++) {
        struct piece *piece = &tuner->bench->pieces[i];
        if (piece_is_rounded(piece))
            TRY(add_tensor(tuner,
                           (struct tuned){.count = linear_weight_count(piece->linear), .piece = piece},
                           piece->work.values, WEIGHT_RATE));
    }
    for (size_t i = 0; i < block->vector_count; i++) {
        struct vector *vector = &block->vectors[i];
        if (vector->module)
            TRY(add_tensor(tuner, (struct tuned){.count = vector->stored.columns, .vector = vector},
                           vector->device, VECTOR_RATE));
    }
    return PARE_OK;
}

/* The block's last linear writes to the stream, so its metric is the block's. */
static const struct piece *last_piece(const struct tuner *tuner) {
    return &tuner->bench->pieces[tuner->bench->block->linear_count - 1];
}

static pare_status learn_row(const struct tuner *tuner, size_t row) {
    const struct block *block = tuner->bench->block;
    size_t first = row_start(rows_of(tuner), row), width = block->width;
    struct pass pass;
    TRY(run_row(tuner, &pass, row, tuner->kept));
    TRY(activations_fetch(&tuner->targets, first, pass.tokens));
    TRY(REARRANGE(pass.backend, tuner->output, activations_at(&tuner->targets, first), pass.tokens,
                  width, .subtract = true));
    TRY(REARRANGE(pass.backend, tuner->output, tuner->output, pass.tokens, width,
                  .row_gains = last_piece(tuner)->token_weights + first));
    TRY(CONTRACT(pass.backend, tuner->gradient, plain(tuner->output), plain(tuner->metric),
                 pass.tokens, width, width, 1e6F, .accumulate = false));
    return block->kind->backward(block, &pass, tuner->gradient);
}

static pare_status apply(struct backend *backend, const struct tuned *tensor) {
    if (tensor->vector)
        return REARRANGE(backend, tensor->vector->device, tensor->values, 1, tensor->count,
                         .subtract = false);
    const struct layer_values *work = &tensor->piece->work;
    struct weights codes = piece_codes(tensor->piece);
    TRY(RUN(backend, encode_scaled, work->codes,
            &(struct scaled_values){tensor->values, work->block_scales, codes.rows, codes.columns,
                                    codes.rounding},
            NULL));
    return RUN(backend, update_matrix, &tensor->piece->linear->matrix, &codes);
}

static pare_status take_step(const struct tuner *tuner, size_t step, double progress) {
    struct backend *backend = tuner->room.backend;
    double share = fmin((double)(step + 1) / 4, 1) * (1 - progress);
    for (size_t i = 0; i < tuner->tensor_count; i++) {
        const struct tuned *tensor = &tuner->tensors[i];
        TRY(RUN(backend, adamw,
                &(struct adamw){
                    .values = tensor->values,
                    .gradients = tensor->gradients,
                    .moments = tensor->moments,
                    .count = round_up(tensor->count, MOMENT_BLOCK),
                    .gradient_scale = 1,
                    .beta1 = (float)BETA1,
                    .beta2 = (float)BETA2,
                    .decay = 1,
                    .step_size = (float)(share * tensor->rate / (1 - pow(BETA1, (double)step + 1))),
                    .root_gain = (float)(1 / sqrt(1 - pow(BETA2, (double)step + 1))),
                    .epsilon = 1e-10F,
                }));
        TRY(apply(backend, tensor));
    }
    return PARE_OK;
}

pare_status tuner_run(struct tuner *tuner) {
    const struct rows *rows = rows_of(tuner);
    size_t width = tuner->bench->block->width, visits = EPOCHS * rows->count;
    struct backend *backend = tuner->room.backend;
    TRY(ON_DEVICE(&tuner->room, tuner->metric, width * width));
    TRY(REARRANGE(backend, tuner->metric, last_piece(tuner)->work.outputs.square, width, width,
                  .symmetric = true));
    TRY(workbench_show_codes(tuner->bench));
    TRY(list_tensors(tuner));
    for (size_t visit = 0, step = 0, tokens = 0; visit < visits; visit++) {
        TRY(learn_row(tuner, visit % rows->count));
        tokens += row_length(rows, visit % rows->count);
        if (tokens < STEP_TOKENS)
            continue;
        TRY(take_step(tuner, step++, (double)visit / (double)visits));
        tokens = 0;
    }
    for (size_t i = 0; i < tuner->tensor_count; i++) {
        const struct tuned *tensor = &tuner->tensors[i];
        float amax = 0;
        TRY(RUN(backend, raise_amax, &amax, tensor->values, tensor->count));
        if (!isfinite(amax))
            return fail_not_finite(tuner->bench->plan->model, tuner->bench->block);
        if (tensor->piece)
            TRY(REARRANGE(backend, tensor->piece->work.values, tensor->values, 1, tensor->count,
                          .subtract = false));
    }
    return workbench_round_vectors(tuner->bench);
}

void tuner_close(struct tuner *tuner) {
    for (size_t i = 0; i < tuner->tensor_count; i++) {
        const struct tuned *tensor = &tuner->tensors[i];
        *(tensor->piece ? &tensor->piece->linear->gradient : &tensor->vector->gradient) = NULL;
    }
    activations_close(&tuner->targets);
    room_leave(&tuner->room, PARE_OK);
    *tuner = (struct tuner){0};
}
