#include "quant/workbench.h"

static pare_status list_pieces(struct workbench *bench, const struct plan *plan,
                               struct block *block) {
    *bench = (struct workbench){plan, block, {.backend = plan->model->backend}, NULL};
    TRY(ON_HOST(&bench->room, bench->pieces, block->linear_count));
    for (size_t i = 0; i < block->linear_count; i++) {
        struct linear *linear = &block->linears[i];
        bench->pieces[i] = (struct piece){
            .linear = linear,
            .target = &plan->layers[linear->index],
            .fate = &plan->fates[linear->index],
            .source_input = linear->stored.input,
            .source_cache = linear->stored.cache,
        };
    }
    for (size_t i = 0; i < block->vector_count; i++)
        TRY(vector_load(&block->vectors[i], bench->room.backend));
    for (size_t i = 0; i < block->linear_count; i++)
        TRY(vector_load(&block->linears[i].bias, bench->room.backend));
    return PARE_OK;
}

pare_status workbench_open_finished(struct workbench *bench, const struct plan *plan,
                                    struct block *block) {
    return list_pieces(bench, plan, block);
}

static pare_status copy_weights(struct room *room, struct piece *piece) {
    const struct weights *shape = &piece->target->weights;
    struct layer_values *work = &piece->work;
    *work = (struct layer_values){
        .module = piece->target->module, .rows = shape->rows, .rounding = shape->rounding};
    TRY(ON_DEVICE(room, work->values, shape->rows * shape->columns));
    TRY(ON_DEVICE(room, work->codes, weights_code_bytes(shape)));
    if (weights_scale_bytes(shape))
        TRY(ON_DEVICE(room, work->block_scales, weights_scale_bytes(shape)));
    return upload_layer(room->backend, work->values, &piece->linear->stored);
}

pare_status workbench_open(struct workbench *bench, const struct plan *plan, struct block *block,
                           const struct fisher *fisher) {
    TRY(list_pieces(bench, plan, block));
    for (size_t i = 0; i < block->linear_count; i++) {
        struct piece *piece = &bench->pieces[i];
        if (piece->fate->rewritten)
            TRY(copy_weights(&bench->room, piece));
        if (!fisher)
            continue;
        TRY(fisher_outputs(fisher, piece->linear, &bench->room, &piece->work.outputs));
        if (piece->linear->group != piece->linear->index)
            continue;
        TRY(fisher_token_weights(fisher, piece->linear, &bench->room, &piece->token_weights));
        TRY(fisher_input_costs(fisher, piece->linear, &bench->room, &piece->input_costs));
    }
    return PARE_OK;
}

void workbench_close(struct workbench *bench) {
    for (size_t i = 0; bench->pieces && i < bench->block->linear_count; i++) {
        const struct piece *piece = &bench->pieces[i];
        piece->linear->stored.input = piece->source_input;
        piece->linear->stored.cache = piece->source_cache;
    }
    if (bench->block)
        block_unload(bench->block, bench->room.backend);
    room_leave(&bench->room, PARE_OK);
    *bench = (struct workbench){0};
}

struct weights piece_codes(const struct piece *piece) {
    const struct layer_values *work = &piece->work;
    return (struct weights){work->rounding, work->rows, piece_columns(piece), work->codes,
                            work->block_scales};
}

struct weights piece_values(const struct piece *piece) {
    return (struct weights){.rows = piece->work.rows,
                            .columns = piece_columns(piece),
                            .codes = (const uint8_t *)piece->work.values};
}

static pare_status show_stored(struct backend *backend, const struct piece *piece) {
    const struct stored_linear *target = piece->target;
    struct held_rows held = {0};
    pare_status status = stored_linear_read(&held, target, 0, target->weights.rows);
    if (status == PARE_OK)
        status = RUN(backend, load_matrix, &piece->linear->matrix, &held.weights);
    held_rows_free(&held);
    return status;
}

static pare_status show(const struct workbench *bench, bool rounded, size_t coded) {
    struct backend *backend = bench->room.backend;
    for (size_t i = 0; i < bench->block->linear_count; i++) {
        const struct piece *piece = &bench->pieces[i];
        struct linear *linear = piece->linear;
        struct weights weights = i < coded ? piece_codes(piece) : piece_values(piece);
        linear->stored.input = rounded ? piece->target->input : (struct rounding){0};
        linear->stored.cache = rounded ? piece->target->cache : (struct rounding){0};
        RUN(backend, release_matrix, linear->matrix);
        linear->matrix = NULL;
        TRY(piece->work.values ? RUN(backend, update_matrix, &linear->matrix, &weights)
                               : show_stored(backend, piece));
    }
    return PARE_OK;
}

pare_status workbench_show_values(const struct workbench *bench) {
    return show(bench, false, 0);
}

pare_status workbench_show_codes(const struct workbench *bench) {
    return show(bench, true, bench->block->linear_count);
}

pare_status workbench_show_partly(const struct workbench *bench, size_t count) {
    return show(bench, true, count);
}

static pare_status round_vector(struct backend *backend, const struct vector *vector) {
    if (!vector->module)
        return PARE_OK;
    return RUN(backend, round_values, vector->device, vector->device, 1, vector->stored.columns,
               vector->stored.rounding);
}

pare_status workbench_round_vectors(const struct workbench *bench) {
    for (size_t i = 0; i < bench->block->vector_count; i++)
        TRY(round_vector(bench->room.backend, &bench->block->vectors[i]));
    for (size_t i = 0; i < bench->block->linear_count; i++)
        TRY(round_vector(bench->room.backend, &bench->block->linears[i].bias));
    return PARE_OK;
}
