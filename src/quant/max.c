#include "quant/max.h"

#include <math.h>

#include "base/report.h"
#include "model/calibration.h"

#define RUN_VALUES ((size_t)1 << 18)

/* The linears that read one input. */
struct group {
    struct linear *const *linears;
    size_t count;
};

static struct group group_at(const struct model *model, size_t first) {
    struct group group = {model->linears + first, 1};
    while (first + group.count < model->linear_count && group.linears[group.count]->group == first)
        group.count++;
    return group;
}

static struct rounding weight_rounding(const struct linear *linear) {
    return linear->stored.weights.rounding;
}

static struct rounding input_rounding(const struct linear *linear) {
    return linear->stored.input;
}

/* Whether the source has the whole group in `format`, under one scale. */
static bool is_settled(struct group group, enum format format,
                       struct rounding (*of)(const struct linear *)) {
    struct rounding wanted = {format, of(group.linears[0]).scale};
    for (size_t i = 0; i < group.count; i++)
        if (!rounding_equal(of(group.linears[i]), wanted))
            return false;
    return true;
}

bool max_needs_calibration(const struct max_job *job) {
    if (format_is_dense(job->scheme->input))
        return false;
    for (size_t i = 0; i < job->model->linear_count; i += group_at(job->model, i).count)
        if (job->selected[i] &&
            !is_settled(group_at(job->model, i), job->scheme->input, input_rounding))
            return true;
    return false;
}

struct amax_observer {
    struct observer observer;
    const struct max_job *job;
};

static pare_status see_input(struct observer *observer, const struct linear *first,
                             const float *input, size_t rows) {
    const struct max_job *job = ((struct amax_observer *)observer)->job;
    float *amax = &job->input_amax[first->index];
    TRY(RUN(job->model->backend, raise_amax, amax, input, rows * first->stored.weights.columns));
    if (!isfinite(*amax))
        return fail(PARE_NOT_FINITE,
                    "%s: the input of %s is NaN or infinite; check the weights before it",
                    job->model->checkpoint.name, first->stored.module);
    return PARE_OK;
}

pare_status max_calibrate(const struct max_job *job, const struct rows *rows, size_t batch_rows,
                          const pare_reporter *reporter) {
    struct amax_observer observer = {{see_input}, job};
    return calibrate(job->model, rows, batch_rows, &observer.observer, reporter);
}

struct rounder {
    const struct max_job *job;
    struct backend *backend;
    struct checkpoint_writer *writer;
    size_t capacity; /* in values */
    float *values, *device_values;
    uint8_t *bytes, *device_bytes; /* codes, then block scales */
    size_t rounded_again;
};

/* Takes as many rows from `first` on as fit to the device. */
static pare_status upload_rows(const struct rounder *rounder, struct weights *run,
                               const struct weights *source, size_t first) {
    *run = weights_slice(source, first,
                         size_min(rounder->capacity / source->columns, source->rows - first));
    weights_decode(rounder->values, run);
    return RUN(rounder->backend, upload, rounder->device_values, rounder->values,
               run->rows * run->columns * sizeof(float));
}

static pare_status raise_weight_amax(const struct rounder *rounder, float *amax,
                                     const struct stored_linear *linear) {
    struct weights run;
    for (size_t first = 0; first < linear->weights.rows; first += run.rows) {
        TRY(upload_rows(rounder, &run, &linear->weights, first));
        TRY(RUN(rounder->backend, raise_amax, amax, rounder->device_values,
                run.rows * run.columns));
    }
    if (!isfinite(*amax))
        return fail(PARE_NOT_FINITE, "%s: %s.weight holds NaN or infinity; the file is damaged",
                    rounder->job->model->checkpoint.name, linear->module);
    return PARE_OK;
}

static pare_status round_linear(struct rounder *rounder, const struct stored_linear *linear,
                                struct rounding rounding) {
    TRY(stored_linear_check(linear));
    if (rounding_equal(linear->weights.rounding, rounding))
        return checkpoint_writer_put_rows(rounder->writer, linear->module, &linear->weights);
    rounder->rounded_again += linear->scheme != NULL;
    struct weights run;
    for (size_t first = 0; first < linear->weights.rows; first += run.rows) {
        TRY(upload_rows(rounder, &run, &linear->weights, first));
        size_t count = run.rows * run.columns,
               scales_at = format_code_bytes(rounding.format, count);
        struct weights rounded = {rounding, run.rows, run.columns, rounder->bytes,
                                  rounder->bytes + scales_at};
        TRY(RUN(rounder->backend, encode, rounder->device_bytes, rounder->device_bytes + scales_at,
                rounder->device_values, count, rounding));
        TRY(RUN(rounder->backend, download, rounder->bytes, rounder->device_bytes,
                weights_bytes(&rounded)));
        TRY(checkpoint_writer_put_rows(rounder->writer, linear->module, &rounded));
    }
    return PARE_OK;
}

static pare_status round_group(struct rounder *rounder, struct group group) {
    const struct scheme *scheme = rounder->job->scheme;
    const struct linear *first = group.linears[0];
    struct rounding weights = weight_rounding(first), input = input_rounding(first);
    if (!is_settled(group, scheme->input, input_rounding))
        input = rounding_for_amax(scheme->input, rounder->job->input_amax[first->index]);
    if (!is_settled(group, scheme->weights, weight_rounding)) {
        float amax = 0;
        for (size_t i = 0; i < group.count; i++)
            TRY(raise_weight_amax(rounder, &amax, &group.linears[i]->stored));
        weights = rounding_for_amax(scheme->weights, amax);
    }
    for (size_t i = 0; i < group.count; i++) {
        const struct stored_linear *linear = &group.linears[i]->stored;
        TRY(round_linear(rounder, linear, weights));
        TRY(checkpoint_writer_put_scales(rounder->writer, linear->module, weights, input));
    }
    return PARE_OK;
}

static pare_status round_model(struct rounder *rounder) {
    const struct model *model = rounder->job->model;
    for (size_t i = 0; i < model->linear_count; i++)
        rounder->capacity = size_max(rounder->capacity, model->linears[i]->stored.weights.columns);
    TRY(ALLOC(rounder->values, rounder->capacity));
    TRY(ALLOC(rounder->bytes, rounder->capacity));
    TRY(DEVICE_ALLOC(rounder->backend, rounder->device_values, rounder->capacity));
    TRY(DEVICE_ALLOC(rounder->backend, rounder->device_bytes, rounder->capacity));
    for (size_t i = 0; i < model->linear_count; i += group_at(model, i).count)
        if (rounder->job->selected[i])
            TRY(round_group(rounder, group_at(model, i)));
    return PARE_OK;
}

pare_status max_write(const struct max_job *job, struct checkpoint_writer *writer,
                      const pare_reporter *reporter) {
    struct rounder rounder = {
        .job = job, .backend = job->model->backend, .writer = writer, .capacity = RUN_VALUES};
    pare_status status = round_model(&rounder);
    mem_free(rounder.values);
    mem_free(rounder.bytes);
    RUN(rounder.backend, release, rounder.device_values);
    RUN(rounder.backend, release, rounder.device_bytes);
    if (status == PARE_OK && rounder.rounded_again)
        report(
            reporter, PARE_WARNING,
            "%zu layers were already quantized and are now rounded twice; the dense source would "
            "give a better model",
            rounder.rounded_again);
    return status;
}
