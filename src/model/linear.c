#include "model/linear.h"

#include "model/fp8_products.h"

pare_status linear_load(struct linear *linear, struct backend *backend) {
    TRY(vector_load(&linear->bias, backend));
    TRY(adapter_load(&linear->adapter, backend));
    if (linear_is_loaded(linear))
        return PARE_OK;
    struct held_rows held = {0};
    pare_status status = stored_linear_read(&held, &linear->stored, 0, linear->stored.weights.rows);
    if (status == PARE_OK)
        status = RUN(backend, load_matrix, &linear->matrix, &held.weights);
    held_rows_free(&held);
    return status;
}

void linear_unload(struct linear *linear, struct backend *backend) {
    vector_unload(&linear->bias, backend);
    adapter_unload(&linear->adapter, backend);
    RUN(backend, release_matrix, linear->matrix);
    linear->matrix = NULL;
}

pare_status linear_show_values(struct linear *linear, struct backend *backend,
                               const float *values) {
    return RUN(backend, update_matrix, &linear->matrix,
               &(struct weights){.rows = linear->stored.weights.rows,
                                 .columns = linear->stored.weights.columns,
                                 .codes = (const uint8_t *)values});
}

/* A loaded matrix may be cut to fewer outputs than the files hold. */
static struct matrix shape_of(const struct linear *linear) {
    const struct weights *stored = &linear->stored.weights;
    return linear->fp8 ? (struct matrix){.outputs = stored->rows, .inputs = stored->columns}
                       : *linear->matrix;
}

static bool can_share_input(const struct linear *a, const struct linear *b) {
    return !b->fp8 && a->matrix->rounding.format == b->matrix->rounding.format &&
           rounding_equal(a->stored.input, b->stored.input);
}

pare_status linear_project(struct backend *backend, struct observer *observer,
                           const struct projection *projection) {
    const struct linear *linears = projection->linears;
    if (observer && observer->see)
        TRY(observer->see(observer, linears, projection->input, projection->rows));
    if (!projection->outputs[0])
        return PARE_OK;
    struct product products[MAX_GROUP];
    for (size_t i = 0, first = 0; i < projection->count; i++) {
        products[i] = (struct product){projection->outputs[i], linears[i].matrix,
                                       linears[i].bias.device, projection->accumulate};
        if (linears[i].fp8) {
            TRY(fp8_forward(linears[i].fp8, backend, &products[i], projection->input,
                            projection->rows, i > 0 && linears[i - 1].fp8));
            first = i + 1;
            continue;
        }
        if (i + 1 < projection->count && can_share_input(&linears[i], &linears[i + 1]))
            continue;
        TRY(RUN(backend, multiply,
                &(struct multiplication){projection->input, projection->rows,
                                         linears[i].stored.input, products + first, i + 1 - first,
                                         linears[i].cast}));
        first = i + 1;
    }
    for (size_t i = 0; i < projection->count; i++)
        if (adapter_exists(&linears[i].adapter))
            TRY(adapter_apply(&linears[i].adapter, backend, projection->outputs[i],
                              shape_of(&linears[i]).outputs, projection->input, projection->rows));
    return PARE_OK;
}

pare_status linear_round_cached(struct backend *backend, struct observer *observer,
                                const struct linear *linear, float *outputs, size_t rows) {
    if (observer && observer->see_cached)
        TRY(observer->see_cached(observer, linear, outputs, rows));
    if (format_is_dense(linear->stored.cache.format))
        return PARE_OK;
    return RUN(backend, round_values, outputs, outputs, rows, linear->stored.weights.rows,
               linear->stored.cache);
}

/* The weights met the rounded input. It is made again, in the room for the input's gradient. */
static pare_status add_weight_gradients(struct backend *backend,
                                        const struct back_projection *back) {
    struct rounding made = {0};
    for (size_t i = 0; i < back->count; i++) {
        const struct linear *linear = &back->linears[i];
        size_t outputs = shape_of(linear).outputs, inputs = shape_of(linear).inputs;
        if (linear->bias.gradient)
            TRY(RUN(backend, add_rows, linear->bias.gradient, NULL, back->output_gradients[i],
                    back->rows, outputs));
        if (!linear->gradient || linear->fp8)
            continue;
        bool rounds = !format_is_dense(linear->stored.input.format);
        if (rounds && !rounding_equal(made, linear->stored.input)) {
            made = linear->stored.input;
            TRY(RUN(backend, round_values, back->input_gradient, back->input, back->rows, inputs,
                    made));
        }
        TRY(RUN(backend, contract,
                &(struct contraction){linear->gradient, transposed(back->output_gradients[i]),
                                      plain(rounds ? back->input_gradient : back->input), outputs,
                                      inputs, back->rows, 1, .accumulate = true}));
    }
    return PARE_OK;
}

/* In FP8, this also takes the gradient of the weights. */
static pare_status add_input_gradient(struct backend *backend, const struct back_projection *back,
                                      size_t i) {
    const struct linear *linear = &back->linears[i];
    if (linear->fp8)
        return fp8_backward(linear->fp8, backend,
                            &(struct fp8_gradients){
                                .input = back->input,
                                .output = back->output_gradients[i],
                                .rows = back->rows,
                                .weights = linear->gradient,
                                .input_gradient = back->input_gradient,
                                .accumulate = i > 0,
                                .follows = i > 0 && linear[-1].fp8 && linear[-1].gradient,
                            });
    return RUN(backend, contract,
               &(struct contraction){back->input_gradient,
                                     plain(back->output_gradients[i]),
                                     {.matrix = linear->matrix},
                                     back->rows,
                                     linear->matrix->inputs,
                                     linear->matrix->outputs,
                                     1,
                                     .accumulate = i > 0});
}

pare_status linear_backward(struct backend *backend, struct observer *observer,
                            const struct back_projection *projection) {
    TRY(add_weight_gradients(backend, projection));
    for (size_t i = 0; i < projection->count; i++) {
        const struct linear *linear = &projection->linears[i];
        const float *outer = projection->output_gradients[i];
        TRY(add_input_gradient(backend, projection, i));
        if (adapter_exists(&linear->adapter))
            TRY(adapter_backward(&linear->adapter, backend, projection->input_gradient, outer,
                                 projection->input, projection->rows));
    }
    return observer && observer->see_gradients ? observer->see_gradients(observer, projection)
                                               : PARE_OK;
}

bool linear_is_trained(const struct linear *linear) {
    return linear->gradient || linear->bias.gradient || linear->adapter.down.gradient ||
           linear->adapter.up.gradient;
}
