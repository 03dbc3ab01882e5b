#include "quant/ends.h"

#include <math.h>

#include "quant/statistics.h"

#define RUN_VALUES ((size_t)1 << 20)

/* A multiple of every format's tile. */
#define RUN_MULTIPLE ((size_t)128)

struct end {
    struct ledger *ledger;
    size_t layer, run_rows;
    const struct stored_linear *source;
    struct layer_values work;
    float *host;
};

static pare_status load_run(struct end *end, size_t first) {
    const struct weights *shape = &end->source->weights;
    end->work.rows = size_min(end->run_rows, shape->rows - first);
    TRY(stored_linear_decode(end->host, end->source, first, end->work.rows));
    return RUN(end->ledger->plan->model->backend, upload, end->work.values, end->host,
               end->work.rows * shape->columns * sizeof(float));
}

static pare_status round_end(struct end *end, struct fitter *fitter) {
    struct room *room = fitter->room;
    struct weights *target = &end->ledger->plan->layers[end->layer].weights;
    size_t columns = target->columns;
    end->run_rows = size_min(round_up(divide_up(RUN_VALUES, columns), RUN_MULTIPLE), target->rows);
    struct weights run = {target->rounding, end->run_rows, columns, NULL, NULL};
    TRY(ON_HOST(room, end->host, run.rows * columns));
    TRY(ON_DEVICE(room, end->work.values, run.rows * columns));
    TRY(ON_DEVICE(room, end->work.codes, weights_code_bytes(&run)));
    if (weights_scale_bytes(&run))
        TRY(ON_DEVICE(room, end->work.block_scales, weights_scale_bytes(&run)));
    float amax = 0;
    for (size_t first = 0; first < target->rows; first += end->run_rows) {
        TRY(load_run(end, first));
        TRY(RUN(room->backend, raise_amax, &amax, end->work.values, end->work.rows * columns));
    }
    if (!isfinite(amax))
        return fail(PARE_NOT_FINITE, "%s.weight holds NaN or infinity; the file is damaged",
                    end->source->module);
    end->work.module = end->source->module;
    end->work.rounding = target->rounding =
        rounding_for_method(target->rounding, fitter->method, amax);
    for (size_t first = 0; first < target->rows; first += end->run_rows) {
        TRY(load_run(end, first));
        TRY(round_layer(fitter, &end->work));
        run = (struct weights){target->rounding, end->work.rows, columns, end->work.codes,
                               end->work.block_scales};
        TRY(ledger_put_rows(end->ledger, end->layer, &run));
        TRY(ledger_put_latents(end->ledger, end->layer, end->work.values, run.rows * columns));
    }
    return PARE_OK;
}

static pare_status observe_head(struct statistics *statistics, struct workbench *bench,
                                const struct activations *stream, const struct rows *rows) {
    const struct method *method = bench->plan->method;
    const struct block *head = bench->block;
    struct room *room = &bench->room;
    struct range chunks = rank_share(bench->plan->comm, divide_up(rows->tokens.count, END_CHUNK));
    struct range own = {chunks.first * END_CHUNK, chunks.count * END_CHUNK};
    size_t end = size_min(share_end(own), rows->tokens.count);
    float *normed;
    statistics->inputs->wants_square = method_needs_hessian(method);
    statistics->inputs->wants_channels = method->search == SEARCH_IMPORTANCE;
    TRY(statistics_begin(statistics, room, rows, rows->count, own));
    TRY(ON_DEVICE(room, normed, END_CHUNK * head->width));
    for (size_t first = own.first; first < end; first += END_CHUNK) {
        size_t count = size_min(END_CHUNK, end - first);
        TRY(activations_fetch(stream, first, count));
        TRY(RUN(room->backend, rms_norm, normed, activations_at(stream, first), count,
                block_norm(head, head->vectors)));
        TRY(statistics->observer.see(&statistics->observer, head->linears, normed, count));
    }
    return statistics_end(statistics);
}

static pare_status round_ends(struct ledger *ledger, struct workbench *bench,
                              const struct activations *stream, const struct rows *rows) {
    const struct plan *plan = ledger->plan;
    const struct model *model = plan->model;
    size_t head = model->linear_count - 1;
    struct statistics statistics;
    TRY(workbench_open_finished(bench, plan, model->head));
    TRY(statistics_open(&statistics, &bench->room, bench));
    if (plan_observes(plan, model->head))
        TRY(observe_head(&statistics, bench, stream, rows));
    if (!comm_leads(plan->comm))
        return PARE_OK;
    if (!plan->fates[head].input_kept)
        plan->layers[head].input =
            rounding_for_amax(plan->layers[head].input, statistics.inputs->amax);
    for (size_t i = head; i < model_layer_count(model); i++) {
        /* An embedding that is only looked up has no inputs to fit. */
        bool is_head = i == head || (model->tied && !plan->unties);
        struct fitter fitter = {
            .room = &bench->room,
            .method = plan->method,
            .columns = model->width,
            .inputs = is_head ? statistics.inputs->gram : (struct metric){0},
            .rounds_inputs = !format_is_dense(plan->layers[i].input.format),
        };
        const struct stored_linear *source =
            i == head ? &model->linears[head]->stored : &model->embedding;
        if (plan->fates[i].rewritten)
            TRY(round_end(&(struct end){.ledger = ledger, .layer = i, .source = source}, &fitter));
        plan->fates[i].setback = fitter.setback;
    }
    return PARE_OK;
}

pare_status quantize_ends(struct ledger *ledger, const struct activations *stream,
                          const struct rows *rows) {
    struct workbench bench = {0};
    pare_status status = round_ends(ledger, &bench, stream, rows);
    workbench_close(&bench);
    return status;
}
