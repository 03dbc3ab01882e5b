#include "quant/fitter.h"

#include <math.h>

#define INPUT_DAMPING 0.1F
#define OUTPUT_DAMPING 0.3F

/* Scales tried for each group. */
#define STRETCHES ((size_t)12)

/* Rows are rounded in about so many stages, each of which makes up for those before it. */
#define STAGES ((size_t)16)
#define STAGE_MULTIPLE ((size_t)32)

/* A longer group is searched before GPTQ, and not within it. */
#define MOST_FED_GROUP ((size_t)128)

enum {
    MOST_TRIALS = 128
};

struct trials {
    struct trial_grid items[MOST_TRIALS];
    size_t count;
};

static void add_stretches(struct trials *trials, float from, float to, size_t count, float shift) {
    for (size_t i = 0; i < count; i++)
        trials->items[trials->count++] = (struct trial_grid){
            from * powf(to / from, (float)i / (float)size_max(count - 1, 1)), shift};
}

static void add_integer_trials(struct trials *trials, const struct format_traits *format,
                               size_t group, bool may_flip) {
    /* Clipping pays more the fewer the codes and the longer the group. */
    float least = format->bits == 8 ? 0.94F : format->bits > 4 ? 0.85F : group > 32 ? 0.65F : 0.75F;
    if (format->grids->has_offsets) {
        for (int shift = -1; shift <= 1; shift++)
            add_stretches(trials, least, 1.05F, STRETCHES * 2 / 3, 0.4F * (float)shift);
        return;
    }
    add_stretches(trials, least, 1.12F, STRETCHES, 0);
    if (format->signed_steps && may_flip)
        add_stretches(trials, -least, -1.12F, STRETCHES, 0);
}

static struct trials trials_for(const struct fitter *fitter, struct rounding rounding) {
    const struct format_traits *format = format_traits(rounding.format);
    enum grid_search search = fitter->method->search;
    struct trials trials = {{{1, 0}}, 1};
    if (search == SEARCH_NONE || !format->grids || format->tile_rows)
        trials.count = 0;
    else if (rounding.format == FORMAT_MXFP4 || rounding.format == FORMAT_MXFP8)
        add_stretches(&trials, 0.5F, 2, search == SEARCH_CLIP ? 1 : 2, 0);
    else if (search == SEARCH_FOUR_OVER_SIX)
        add_stretches(&trials, 1.5F, 1.5F, 1, 0);
    else if (search == SEARCH_CLIP)
        add_stretches(&trials, 0.95F, 0.5F, STRETCHES, 0);
    else if (format->element == ELEMENT_INTEGER)
        /* Kernels that multiply in eight bits take a step to be positive. */
        add_integer_trials(&trials, format, rounding_group(rounding, fitter->columns),
                           !fitter->rounds_inputs);
    else if (format->element == ELEMENT_E2M1)
        add_stretches(&trials, 0.8F, 1.8F, STRETCHES, 0);
    else
        add_stretches(&trials, 1.1F, 1.8F, 6, 0);
    return trials;
}

struct rounding rounding_for_method(struct rounding rounding, const struct method *method,
                                    float amax) {
    /* As in four-over-six, the largest block's scale starts at 256, and can grow. */
    bool widens = method->search != SEARCH_NONE && method->search != SEARCH_CLIP;
    return rounding_for_amax(rounding,
                             widens && format_traits(rounding.format)->grids ? 1.75F * amax : amax);
}

/* The columns that matter most come first, while most others are left to make up for them. */
static pare_status factor_inputs(struct fitter *fitter, size_t group) {
    size_t size = fitter->columns;
    if (fitter->is_factored && fitter->ordered_group == group)
        return PARE_OK;
    if (!fitter->factor) {
        TRY(ON_DEVICE(fitter->room, fitter->factor, size * size));
        TRY(ON_HOST(fitter->room, fitter->order, size));
    }
    float raised;
    TRY(order_by_keys(fitter->order, fitter->inputs.diagonal, size, group));
    TRY(factor_with_damping(fitter->room->backend,
                            &(struct factoring){fitter->factor, fitter->inputs.square,
                                                fitter->inputs.diagonal, fitter->order, size, 0,
                                                INPUT_DAMPING},
                            &raised));
    fitter->is_factored = true;
    fitter->setback = raised == 0 ? SETBACK_SINGULAR : raised > 1 ? SETBACK_DAMPED : SETBACK_NONE;
    fitter->ordered_group = group;
    return PARE_OK;
}

/* What rounds a layer stage by stage. The matrices' rows are in `order`. */
struct staging {
    size_t stage, scale_bytes;
    uint32_t *order, *places;
    float *factor, *pull; /* a stage's rows of the factor, up to its own columns */
    float *latents, *errors, *rounded;
    uint8_t *block_scales, *frames, *ordered_frames; /* the last two in host memory */
};

static pare_status reorder_frames(struct backend *backend, const struct staging *staging,
                                  uint8_t *to, const uint8_t *from, const uint32_t *order,
                                  size_t rows) {
    size_t bytes = staging->scale_bytes;
    if (!bytes)
        return PARE_OK;
    TRY(RUN(backend, download, staging->frames, from, rows * bytes));
    for (size_t i = 0; i < rows; i++)
        for (size_t j = 0; j < bytes; j++)
            staging->ordered_frames[i * bytes + j] = staging->frames[order[i] * bytes + j];
    return RUN(backend, upload, to, staging->ordered_frames, rows * bytes);
}

static pare_status open_staging(struct staging *staging, struct room *room,
                                const struct search *job) {
    size_t rows = job->rows, count = rows * job->columns;
    staging->stage = round_up(divide_up(rows, STAGES), STAGE_MULTIPLE);
    staging->scale_bytes = rounding_scale_bytes(job->rounding, job->columns);
    TRY(ON_HOST(room, staging->order, rows));
    TRY(ON_HOST(room, staging->places, rows));
    TRY(ON_HOST(room, staging->frames, rows * staging->scale_bytes));
    TRY(ON_HOST(room, staging->ordered_frames, rows * staging->scale_bytes));
    TRY(ON_DEVICE(room, staging->factor, rows * rows));
    TRY(ON_DEVICE(room, staging->pull, staging->stage * rows));
    TRY(ON_DEVICE(room, staging->latents, count));
    TRY(ON_DEVICE(room, staging->errors, count));
    staging->rounded = job->rounded;
    return ON_DEVICE(room, staging->block_scales, rows * staging->scale_bytes);
}

static pare_status round_stage(struct backend *backend, const struct staging *staging,
                               struct search job, size_t first) {
    size_t all = job.rows, columns = job.columns;
    job.rows = size_min(staging->stage, all - first);
    job.values = staging->latents + first * columns;
    job.block_scales =
        job.block_scales ? staging->block_scales + first * staging->scale_bytes : NULL;
    if (first) {
        TRY(REARRANGE(backend, staging->pull, staging->factor + first * all, job.rows, first,
                      .from_stride = all));
        TRY(CONTRACT(backend, job.values, plain(staging->pull), plain(staging->errors), job.rows,
                     columns, first, 1, .accumulate = true));
    }
    TRY(RUN(backend, search, &job));
    return REARRANGE(backend, staging->errors + first * columns, job.rounded, job.rows, columns,
                     .subtract = true);
}

/* The loss is trace(error' * outputs * error * inputs). Rows then make up for earlier rows, just as
 * columns do for earlier columns. */
static pare_status round_in_stages(struct room *room, const struct search *job,
                                   struct metric outputs) {
    struct backend *backend = room->backend;
    struct staging staging;
    size_t rows = job->rows, columns = job->columns;
    float raised;
    TRY(open_staging(&staging, room, job));
    TRY(order_by_keys(staging.order, outputs.diagonal, rows, 0));
    TRY(factor_with_damping(backend,
                            &(struct factoring){staging.factor, outputs.square, outputs.diagonal,
                                                staging.order, rows, staging.stage, OUTPUT_DAMPING},
                            &raised));
    if (raised == 0)
        return RUN(backend, search, job);
    for (size_t i = 0; i < rows; i++)
        staging.places[staging.order[i]] = (uint32_t)i;
    TRY(REARRANGE(backend, staging.latents, job->values, rows, columns,
                  .row_order = staging.order));
    TRY(REARRANGE(backend, staging.errors, staging.latents, rows, columns, .subtract = false));
    TRY(reorder_frames(backend, &staging, staging.block_scales, job->block_scales, staging.order,
                       rows));
    for (size_t first = 0; first < rows; first += staging.stage)
        TRY(round_stage(backend, &staging, *job, first));
    TRY(REARRANGE(backend, job->values, staging.latents, rows, columns,
                  .row_order = staging.places));
    return reorder_frames(backend, &staging, job->block_scales, staging.block_scales,
                          staging.places, rows);
}

static pare_status search_layer(struct room *room, struct fitter *fitter,
                                const struct layer_values *layer, const struct trials *trials) {
    const struct method *method = fitter->method;
    size_t group = rounding_group(layer->rounding, fitter->columns);
    bool is_short = group <= MOST_FED_GROUP;
    bool feeds_back = method->feeds_back && fitter->inputs.square;
    struct search job = {
        .values = layer->values,
        .block_scales = layer->block_scales,
        .rows = layer->rows,
        .columns = fitter->columns,
        .rounding = layer->rounding,
        .trials = trials->items,
        .trial_count = trials->count,
    };
    TRY(ON_DEVICE(room, job.rounded, job.rows * job.columns));
    if (feeds_back)
        TRY(factor_inputs(fitter, trials->count && is_short ? group : 0));
    feeds_back &= fitter->setback != SETBACK_SINGULAR;
    if (trials->count && !(feeds_back && is_short)) {
        if (method->search >= SEARCH_CLIP && is_short && fitter->inputs.square)
            job.hessian = fitter->inputs.square;
        else if (method->search >= SEARCH_IMPORTANCE)
            job.importance = fitter->inputs.diagonal;
        TRY(RUN(room->backend, search, &job));
        job.trial_count = 0;
        job.hessian = job.importance = NULL;
    }
    if (!feeds_back)
        return PARE_OK;
    job.factor = fitter->factor;
    job.order = fitter->order;
    if (layer->outputs.square && layer->rows > STAGE_MULTIPLE)
        return round_in_stages(room, &job, layer->outputs);
    return RUN(room->backend, search, &job);
}

pare_status round_layer(struct fitter *fitter, const struct layer_values *layer) {
    struct room room = {.backend = fitter->room->backend};
    struct scaled_values values = {layer->values, layer->block_scales, layer->rows, fitter->columns,
                                   layer->rounding};
    TRY(RUN(room.backend, encode, layer->codes, &values));
    if (format_is_dense(layer->rounding.format))
        return PARE_OK;
    struct trials trials = trials_for(fitter, layer->rounding);
    if (!trials.count && !fitter->method->feeds_back)
        return PARE_OK;
    TRY(room_leave(&room, search_layer(&room, fitter, layer, &trials)));
    return RUN(room.backend, encode_scaled, layer->codes, &values, NULL);
}
