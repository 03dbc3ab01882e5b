#include "model/fp8_products.h"

/* Which way the blocks of a row-major tensor run. */
enum direction {
    ALONG_ROWS,
    DOWN_COLUMNS,
};

static struct fp8_scheme scheme_for(const struct fp8_caster *caster, enum fp8_role role,
                                    enum direction direction) {
    bool square = caster->block == FP8_WHOLE || (role == FP8_WEIGHTS && caster->square_weights);
    return (struct fp8_scheme){
        .tile_rows = square || direction == DOWN_COLUMNS ? caster->block : 1,
        .tile_columns = square || direction == ALONG_ROWS ? caster->block : 1,
        .is_e5m2 = role == FP8_GRADIENT && caster->wide_gradients,
        .powers_of_two = caster->powers_of_two,
    };
}

static size_t copies_of(const struct fp8_caster *caster, enum fp8_role role) {
    struct fp8_scheme scheme = scheme_for(caster, role, ALONG_ROWS);
    return scheme.tile_rows == scheme.tile_columns ? 1 : 2;
}

void fp8_caster_close(struct fp8_caster *caster, struct backend *backend) {
    for (size_t i = 0; i < COUNT_OF(caster->rooms); i++) {
        RUN(backend, release, caster->rooms[i].codes);
        RUN(backend, release, caster->rooms[i].steps);
        caster->rooms[i] = (struct fp8_room){0};
    }
}

size_t fp8_weight_bytes(const struct fp8_caster *caster, size_t outputs, size_t inputs) {
    size_t steps = fp8_step_count(scheme_for(caster, FP8_WEIGHTS, ALONG_ROWS), outputs, inputs);
    return copies_of(caster, FP8_WEIGHTS) * (outputs * inputs + steps * sizeof(float));
}

static pare_status cast(const struct fp8_layer *layer, struct backend *backend, enum fp8_role role,
                        struct fp8_tensor to, const float *values) {
    return RUN(backend, cast,
               &(struct cast){to, values, layer->scales[role],
                              layer->amaxes ? layer->amaxes + role : NULL});
}

pare_status fp8_cast_weights(struct fp8_layer *layer, struct backend *backend, const float *values,
                             size_t outputs, size_t inputs) {
    if (layer->amaxes)
        TRY(RUN(backend, clear, layer->amaxes + FP8_WEIGHTS, sizeof(float)));
    for (enum direction way = ALONG_ROWS; way < copies_of(layer->caster, FP8_WEIGHTS); way++) {
        struct fp8_tensor *copy = &layer->weights[way];
        if (!copy->codes) {
            *copy = (struct fp8_tensor){scheme_for(layer->caster, FP8_WEIGHTS, way), outputs,
                                        .columns = inputs};
            TRY(DEVICE_ALLOC(backend, copy->codes, outputs * inputs));
            TRY(DEVICE_ALLOC(backend, copy->steps, fp8_step_count(copy->scheme, outputs, inputs)));
        }
        TRY(cast(layer, backend, FP8_WEIGHTS, *copy, values));
    }
    return PARE_OK;
}

void fp8_release_weights(struct fp8_layer *layer, struct backend *backend) {
    for (size_t i = 0; i < COUNT_OF(layer->weights); i++) {
        RUN(backend, release, layer->weights[i].codes);
        RUN(backend, release, layer->weights[i].steps);
        layer->weights[i] = (struct fp8_tensor){0};
    }
}

static pare_status make_room(struct fp8_room *room, struct backend *backend, size_t codes,
                             size_t steps) {
    if (codes <= room->code_capacity && steps <= room->step_capacity)
        return PARE_OK;
    codes = size_max(codes, room->code_capacity);
    steps = size_max(steps, room->step_capacity);
    RUN(backend, release, room->codes);
    RUN(backend, release, room->steps);
    *room = (struct fp8_room){0};
    TRY(DEVICE_ALLOC(backend, room->codes, codes));
    TRY(DEVICE_ALLOC(backend, room->steps, steps));
    room->code_capacity = codes;
    room->step_capacity = steps;
    return PARE_OK;
}

/* An input or an output's gradient. */
struct side {
    enum fp8_role role;
    enum direction direction;
    const float *values;
    size_t rows;
    bool is_at_hand; /* its room holds this very cast */
};

static pare_status cast_side(struct fp8_tensor *tensor, const struct fp8_layer *layer,
                             struct backend *backend, struct side side) {
    bool is_input = side.role == FP8_INPUT;
    struct fp8_room *room = &layer->caster->rooms[is_input];
    struct fp8_scheme scheme = scheme_for(layer->caster, side.role, side.direction);
    size_t columns = is_input ? layer->weights->columns : layer->weights->rows;
    TRY(make_room(room, backend, side.rows * columns, fp8_step_count(scheme, side.rows, columns)));
    *tensor = (struct fp8_tensor){scheme, side.rows, columns, room->codes, room->steps};
    return side.is_at_hand ? PARE_OK : cast(layer, backend, side.role, *tensor, side.values);
}

/* Delayed scaling keeps a record for each layer, so each casts its input itself. */
static struct side input_side(const struct fp8_layer *layer, enum direction direction,
                              const float *input, size_t rows, bool follows) {
    return (struct side){FP8_INPUT, direction, input, rows, follows && !layer->amaxes};
}

pare_status fp8_forward(const struct fp8_layer *layer, struct backend *backend,
                        const struct product *product, const float *input, size_t rows,
                        bool follows) {
    const struct fp8_tensor *weights = layer->weights;
    struct fp8_tensor x;
    TRY(cast_side(&x, layer, backend, input_side(layer, ALONG_ROWS, input, rows, follows)));
    return RUN(backend, contract,
               &(struct contraction){product->output,
                                     {.fp8 = &x},
                                     {.fp8 = weights, .transposed = true},
                                     rows,
                                     weights->rows,
                                     weights->columns,
                                     1,
                                     product->accumulate,
                                     .bias = product->bias});
}

pare_status fp8_backward(const struct fp8_layer *layer, struct backend *backend,
                         const struct fp8_gradients *g) {
    const struct fp8_tensor *weights = &layer->weights[copies_of(layer->caster, FP8_WEIGHTS) - 1];
    struct side outer = {FP8_GRADIENT, ALONG_ROWS, g->output, .rows = g->rows};
    struct fp8_tensor x, dy;
    TRY(cast_side(&dy, layer, backend, outer));
    TRY(RUN(backend, contract,
            &(struct contraction){g->input_gradient,
                                  {.fp8 = &dy},
                                  {.fp8 = weights},
                                  g->rows,
                                  weights->columns,
                                  weights->rows,
                                  1,
                                  .accumulate = g->accumulate}));
    if (!g->weights)
        return PARE_OK;
    outer.direction = DOWN_COLUMNS;
    outer.is_at_hand = copies_of(layer->caster, FP8_GRADIENT) == 1;
    TRY(cast_side(&dy, layer, backend, outer));
    TRY(cast_side(&x, layer, backend,
                  input_side(layer, DOWN_COLUMNS, g->input, g->rows, g->follows)));
    return RUN(backend, contract,
               &(struct contraction){g->weights,
                                     {.fp8 = &dy, .transposed = true},
                                     {.fp8 = &x},
                                     weights->rows,
                                     weights->columns,
                                     g->rows,
                                     1,
                                     .accumulate = true});
}
