#include "quant/sensitivity.h"

#include "quant/smoothing.h"

#define SAMPLE_TOKENS ((size_t)2048)

/* Only enough to keep a factor definite. */
#define LEAST_DAMPING 1e-3F

pare_status sensitivity_observe(struct sweep *sweep, struct workbench *bench,
                                struct statistics *statistics) {
    size_t tokens = sweep->rows->tokens.count;
    float *input_amax;
    TRY(ON_HOST(&bench->room, input_amax, bench->block->linear_count));
    TRY(sweep_fold(sweep, bench, input_amax));
    TRY(statistics_open(statistics, &bench->room, bench));
    for (size_t i = 0; i < bench->block->linear_count; i++) {
        const struct piece *piece = &bench->pieces[i];
        statistics->inputs[i].wants_square = piece->token_weights && piece->fate->selected;
        statistics->inputs[i].sample_stride = tokens / SAMPLE_TOKENS | 1;
    }
    TRY(workbench_show_values(bench));
    return statistics_take(statistics, &bench->room, &sweep->walker, (struct leg){0});
}

struct trial {
    struct room *room;
    const struct input_statistics *input;
    struct fitter fitter;
    float *factor; /* of the inputs' Gram matrix; NULL if that is zero */
    double loss;
};

static pare_status add_input(struct trial *trial, struct rounding rounding, const float *costs) {
    const struct input_statistics *input = trial->input;
    struct backend *backend = trial->room->backend;
    size_t rows = input->sample_rows, columns = input->columns;
    float *errors, *noise;
    TRY(ON_HOST(trial->room, noise, columns));
    TRY(ON_DEVICE(trial->room, errors, rows * columns));
    TRY(RUN(backend, round_values, errors, input->sample, rows, columns,
            rounding_for_amax(rounding, input->amax)));
    TRY(REARRANGE(backend, errors, input->sample, rows, columns, .subtract = true));
    TRY(PROFILE(backend, errors, rows, columns, NULL, input->sample_weights,
                .column_squares = noise));
    for (size_t i = 0; i < columns; i++)
        trial->loss += (double)costs[i] * noise[i];
    return PARE_OK;
}

/* Leaves the layer's rounding errors in place of its values. */
static pare_status find_errors(struct trial *trial, struct room *room, struct layer_values *copy,
                               const float *values) {
    struct weights host = {copy->rounding, copy->rows, trial->input->columns, NULL, NULL};
    size_t code_bytes = weights_code_bytes(&host), scale_bytes = weights_scale_bytes(&host);
    uint8_t *bytes;
    TRY(ON_DEVICE(room, copy->values, host.rows * host.columns));
    TRY(ON_DEVICE(room, copy->codes, code_bytes + scale_bytes));
    copy->block_scales = scale_bytes ? copy->codes + code_bytes : NULL;
    TRY(REARRANGE(room->backend, copy->values, values, host.rows, host.columns, .subtract = false));
    TRY(round_layer(&trial->fitter, copy));
    TRY(ON_HOST(room, bytes, code_bytes + scale_bytes));
    TRY(RUN(room->backend, download, bytes, copy->codes, code_bytes + scale_bytes));
    host.codes = bytes;
    host.block_scales = bytes + code_bytes;
    TRY(upload_decoded(room->backend, copy->values, &host, copy->module, "weight"));
    return REARRANGE(room->backend, copy->values, values, host.rows, host.columns,
                     .subtract = true);
}

static pare_status add_layer(struct trial *trial, struct room *room,
                             const struct layer_values *work, struct rounding rounding) {
    size_t columns = trial->input->columns;
    struct layer_values copy = *work;
    float *weight_losses, *spread;
    copy.rounding = rounding;
    TRY(find_errors(trial, room, &copy, work->values));
    TRY(ON_DEVICE(room, spread, work->rows * columns));
    TRY(CONTRACT(room->backend, spread, plain(copy.values), transposed(trial->factor), work->rows,
                 columns, columns, 1, .accumulate = false));
    copy.values = spread;
    TRY(ON_HOST(room, weight_losses, columns));
    TRY(add_input_costs(&copy, columns, room, weight_losses));
    for (size_t i = 0; i < columns; i++)
        trial->loss += weight_losses[i];
    return PARE_OK;
}

static pare_status run_trial(struct trial *trial, const struct workbench *bench, size_t first,
                             const struct scheme *scheme) {
    const struct input_statistics *input = trial->input;
    const struct piece *pieces = bench->pieces + first;
    size_t size = input->columns, count = group_size(bench->plan->model, pieces->linear->index);
    struct stored_linear target = plan_layer_as(bench->plan, scheme, pieces->linear->index);
    float raised, amax = 0;
    TRY(ON_DEVICE(trial->room, trial->factor, size * size));
    TRY(factor_with_damping(trial->room->backend,
                            &(struct factoring){trial->factor, input->gram.square,
                                                input->gram.diagonal, NULL, size, 0, LEAST_DAMPING},
                            &raised));
    if (raised == 0)
        return PARE_OK;
    if ((trial->fitter.rounds_inputs = !format_is_dense(target.input.format)))
        TRY(add_input(trial, target.input, pieces->input_costs));
    for (size_t i = 0; i < count; i++)
        TRY(RUN(trial->room->backend, raise_amax, &amax, pieces[i].work.values,
                pieces[i].work.rows * size));
    struct rounding rounding =
        rounding_for_method(target.weights.rounding, bench->plan->method, amax);
    for (size_t i = 0; i < count; i++) {
        struct room own = {.backend = trial->room->backend};
        TRY(room_leave(&own, add_layer(trial, &own, &pieces[i].work, rounding)));
    }
    return PARE_OK;
}

pare_status sensitivity_of(double *loss, const struct statistics *statistics, size_t first,
                           const struct scheme *scheme) {
    const struct workbench *bench = statistics->bench;
    const struct input_statistics *input = &statistics->inputs[first];
    struct room room = {.backend = bench->room.backend};
    struct trial trial = {
        .room = &room,
        .input = input,
        .fitter = {.room = &room,
                   .method = bench->plan->method,
                   .columns = input->columns,
                   .inputs = input->gram},
    };
    TRY(room_leave(&room, run_trial(&trial, bench, first, scheme)));
    *loss = trial.loss;
    return PARE_OK;
}
