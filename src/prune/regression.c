#include "prune/regression.h"

#include <math.h>

#define NARROWING_DAMPING 0.03F

#define MOST_DAMPING 256.0F
#define DAMPING_RATIO 4.0F
#define DAMPING_STEPS 8

pare_status regression_open(struct regression *regression, struct room *room, size_t inputs,
                            size_t outputs, size_t most_tokens) {
    *regression = (struct regression){room->backend, inputs, .outputs = outputs};
    TRY(ON_HOST(room, regression->roots, most_tokens));
    TRY(new_square(room, &regression->gram, inputs));
    if (!outputs)
        return PARE_OK;
    TRY(ON_DEVICE(room, regression->cross, outputs * inputs));
    return RUN(room->backend, clear, regression->cross, outputs * inputs * sizeof(float));
}

pare_status regression_add(const struct regression *r, float *inputs, float *outputs,
                           const float *weights, size_t tokens) {
    for (size_t i = 0; i < tokens; i++)
        r->roots[i] = sqrtf(weights[i]);
    TRY(REARRANGE(r->backend, inputs, inputs, tokens, r->inputs, .row_gains = r->roots));
    TRY(add_gram(r->backend, r->gram, inputs, tokens, r->inputs));
    if (!r->cross)
        return PARE_OK;
    TRY(REARRANGE(r->backend, outputs, outputs, tokens, r->outputs, .row_gains = r->roots));
    return CONTRACT(r->backend, r->cross, transposed(outputs), plain(inputs), r->outputs, r->inputs,
                    tokens, 1, .accumulate = true);
}

pare_status regression_add_up(const struct regression *r, struct comm *comm) {
    TRY(ranks_sum(comm, r->gram, r->inputs * r->inputs));
    return ranks_sum(comm, r->cross, r->outputs * r->inputs);
}

static pare_status solve_in(struct room *room, const struct regression *r, float damping) {
    float *factor;
    TRY(factor_square(&factor, room, r->gram, r->inputs, damping));
    return factor ? RUN(r->backend, solve, r->cross, r->outputs, factor, r->inputs)
                  : RUN(r->backend, clear, r->cross, r->outputs * r->inputs * sizeof(float));
}

pare_status halves_open(struct halves *halves, struct room *room, size_t inputs, size_t outputs,
                        const struct rows *rows) {
    size_t longest = longest_row(rows, rows->count);
    halves->middle = middle_token(rows);
    TRY(regression_open(&halves->of[0], room, inputs, outputs, longest));
    return regression_open(&halves->of[1], room, inputs, outputs, longest);
}

pare_status halves_add_up(const struct halves *halves, struct comm *comm) {
    TRY(regression_add_up(&halves->of[0], comm));
    return regression_add_up(&halves->of[1], comm);
}

pare_status halves_join(const struct halves *halves) {
    const struct regression *first = &halves->of[0], *second = &halves->of[1];
    TRY(RUN(first->backend, add_rows, first->gram, NULL, second->gram, 1,
            first->inputs * first->inputs));
    return RUN(first->backend, add_rows, first->cross, NULL, second->cross, 1,
               first->outputs * first->inputs);
}

/* The halves' outputs, whitened so that all errors cost alike. */
struct validation {
    struct room room;
    struct regression trial;
    float *crosses[2];
    float *gram; /* of the second half, whole */
    float *slope, *products;
    float *losses; /* host, for each output */
};

static pare_status open_validation(struct validation *v, const struct halves *halves,
                                   struct metric costs) {
    struct room *room = &v->room;
    size_t inputs = v->trial.inputs, outputs = v->trial.outputs;
    float *factor = NULL;
    TRY(ON_HOST(room, v->losses, outputs));
    if (costs.square)
        TRY(factor_square(&factor, room, costs.square, outputs, COST_DAMPING));
    for (size_t i = 0; i < outputs; i++)
        v->losses[i] = sqrtf(costs.diagonal[i]);
    for (size_t i = 0; i < 2; i++) {
        const float *cross = halves->of[i].cross;
        TRY(ON_DEVICE(room, v->crosses[i], outputs * inputs));
        TRY(factor ? CONTRACT(room->backend, v->crosses[i], plain(factor), plain(cross), outputs,
                              inputs, outputs, 1, .exact = true)
                   : REARRANGE(room->backend, v->crosses[i], cross, outputs, inputs,
                               .row_gains = v->losses));
    }
    TRY(ON_DEVICE(room, v->trial.cross, outputs * inputs));
    TRY(ON_DEVICE(room, v->slope, outputs * inputs));
    TRY(ON_DEVICE(room, v->products, outputs * outputs));
    TRY(ON_DEVICE(room, v->gram, inputs * inputs));
    return REARRANGE(room->backend, v->gram, halves->of[1].gram, inputs, inputs, .symmetric = true);
}

/* What the first half's solution S adds to half the second's squared error: S . (S gram / 2 -
 * cross) */
static pare_status validate(double *loss, const struct validation *v, float damping) {
    struct room room = {.backend = v->room.backend};
    const struct regression *trial = &v->trial;
    size_t inputs = trial->inputs, outputs = trial->outputs;
    TRY(copy_floats(room.backend, trial->cross, v->crosses[0], outputs, inputs));
    TRY(room_leave(&room, solve_in(&room, trial, damping)));
    TRY(CONTRACT(room.backend, v->slope, plain(trial->cross), plain(v->gram), outputs, inputs,
                 inputs, 0.5F, .exact = true));
    TRY(REARRANGE(room.backend, v->slope, v->crosses[1], outputs, inputs, .subtract = true));
    TRY(CONTRACT(room.backend, v->products, plain(trial->cross), transposed(v->slope), outputs,
                 outputs, inputs, 1, .exact = true, .lower = true));
    TRY(read_diagonal(room.backend, v->losses, v->products, outputs));
    *loss = mean_of(v->losses, outputs);
    return PARE_OK;
}

/* Lowers the damping for as long as that helps. It stays 0 if no damping beats zeros. */
static pare_status choose_damping(float *chosen, struct validation *v, const struct halves *halves,
                                  struct metric costs) {
    double least = 0, loss;
    TRY(open_validation(v, halves, costs));
    for (int step = 0; step < DAMPING_STEPS; step++) {
        float damping = MOST_DAMPING / powf(DAMPING_RATIO, (float)step);
        TRY(validate(&loss, v, damping));
        if (!(loss < least))
            break;
        least = loss;
        *chosen = damping;
    }
    return PARE_OK;
}

pare_status halves_solve(const float **solution, const struct halves *halves, struct metric costs) {
    struct validation v = {{.backend = halves->of->backend}, .trial = halves->of[0]};
    float damping = 0;
    TRY(room_leave(&v.room, choose_damping(&damping, &v, halves, costs)));
    *solution = damping > 0 ? halves->of->cross : NULL;
    if (!*solution)
        return PARE_OK;
    TRY(halves_join(halves));
    return room_leave(&v.room, solve_in(&v.room, halves->of, damping));
}

pare_status halves_slopes(float **slopes, struct room *room, const struct halves *halves,
                          const uint32_t *outputs) {
    const struct regression *r = halves->of;
    float *own, *squares;
    TRY(halves_join(halves));
    TRY(ON_DEVICE(room, own, r->inputs * r->inputs));
    TRY(ON_HOST(room, *slopes, r->inputs));
    TRY(ON_HOST(room, squares, r->inputs));
    TRY(REARRANGE(r->backend, own, r->cross, r->inputs, r->inputs, .row_order = outputs));
    TRY(read_diagonal(r->backend, *slopes, own, r->inputs));
    TRY(read_diagonal(r->backend, squares, r->gram, r->inputs));
    for (size_t i = 0; i < r->inputs; i++)
        (*slopes)[i] = squares[i] > 0 ? (*slopes)[i] / squares[i] : 0;
    return PARE_OK;
}

pare_status scale_gains(struct room *room, float *gains, size_t count, float offset,
                        const float *factors) {
    float *host;
    TRY(ON_HOST(room, host, count));
    TRY(RUN(room->backend, download, host, gains, count * sizeof *host));
    for (size_t i = 0; i < count; i++)
        host[i] = (host[i] + offset) * factors[i] - offset;
    return RUN(room->backend, upload, gains, host, count * sizeof *host);
}

pare_status scale_all_gains(struct room *room, float *gains, size_t count, float offset,
                            float factor) {
    float *factors;
    TRY(ON_HOST(room, factors, count));
    for (size_t i = 0; i < count; i++)
        factors[i] = factor;
    return factor == 1 ? PARE_OK : scale_gains(room, gains, count, offset, factors);
}

/* Regresses what the lost inputs contribute on the kept ones, and takes it from `narrowed`. With
 * the lost columns negated, that adds it. */
static pare_status make_up_for_lost(struct room *room, float *narrowed, const float *values,
                                    size_t rows, size_t size, const float *gram,
                                    struct selection kept) {
    struct backend *backend = room->backend;
    size_t count = 0;
    bool *is_kept;
    uint32_t *lost;
    TRY(ON_HOST(room, is_kept, size));
    TRY(ON_HOST(room, lost, size));
    for (size_t i = 0; i < kept.count; i++)
        is_kept[kept.places[i]] = true;
    for (uint32_t i = 0; i < size; i++)
        if (!is_kept[i])
            lost[count++] = i;

    struct regression r;
    float *lost_values, *shared;
    TRY(regression_open(&r, room, kept.count, rows, 0));
    TRY(ON_DEVICE(room, lost_values, rows * count));
    TRY(ON_DEVICE(room, shared, count * kept.count));
    TRY(REARRANGE(backend, lost_values, values, rows, count, 0, size, .column_order = lost));
    TRY(REARRANGE(backend, shared, gram, count, kept.count, 0, size, lost, kept.places,
                  .symmetric = true));
    TRY(REARRANGE(backend, r.gram, gram, kept.count, kept.count, 0, size, kept.places, kept.places,
                  .symmetric = true));
    TRY(CONTRACT(backend, r.cross, plain(lost_values), plain(shared), rows, kept.count, count, -1,
                 .exact = true));
    TRY(solve_in(room, &r, NARROWING_DAMPING));
    return REARRANGE(backend, narrowed, r.cross, rows, kept.count, .subtract = true);
}

pare_status narrow_columns(struct backend *backend, float *narrowed, const float *values,
                           size_t rows, size_t size, const float *gram, struct selection kept) {
    TRY(REARRANGE(backend, narrowed, values, rows, kept.count, 0, size,
                  .column_order = kept.places));
    if (!gram || kept.count == size)
        return PARE_OK;
    struct room room = {.backend = backend};
    return room_leave(&room, make_up_for_lost(&room, narrowed, values, rows, size, gram, kept));
}

static pare_status new_identity(float **square, struct room *room, size_t size) {
    float *host, *ones;
    TRY(ON_HOST(room, host, size));
    TRY(ON_DEVICE(room, ones, size));
    for (size_t i = 0; i < size; i++)
        host[i] = 1;
    TRY(RUN(room->backend, upload, ones, host, size * sizeof *host));
    TRY(new_square(room, square, size));
    return REARRANGE(room->backend, *square, ones, size, 1, .to_stride = size + 1);
}

pare_status input_map(float **map, struct room *room, size_t size, const float *gram,
                      struct selection kept) {
    float *identity;
    TRY(new_identity(&identity, room, size));
    TRY(ON_DEVICE(room, *map, size * kept.count));
    return narrow_columns(room->backend, *map, identity, size, size, gram, kept);
}

pare_status invert_gram(float **inverse, struct room *room, const float *gram, size_t size) {
    float *factor;
    *inverse = NULL;
    TRY(factor_square(&factor, room, gram, size, NARROWING_DAMPING));
    if (!factor)
        return PARE_OK;
    TRY(new_identity(inverse, room, size));
    return RUN(room->backend, solve, *inverse, size, factor, size);
}
