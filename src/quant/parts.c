#include "quant/parts.h"

#include "model/roster.h"

/* An expert with fewer tokens than this would get scales that the next token outgrows. It is
 * calibrated on the first rows as well, as if they had come to it. */
#define LEAST_TOKENS ((size_t)32)
#define ROW_TOKENS ((size_t)512)

static pare_status work_on(struct sweep *sweep, const struct bench_task *task, struct block *block,
                           const struct fisher *fisher, const uint32_t *places) {
    struct workbench bench;
    pare_status status = workbench_open(&bench, sweep->plan, block, fisher);
    for (size_t i = 0; status == PARE_OK && places && i < block->linear_count; i++) {
        float *weights = bench.pieces[i].token_weights;
        for (size_t j = 0; weights && j < sweep->rows->tokens.count; j++)
            weights[j] = weights[places[j]];
    }
    if (status == PARE_OK)
        status = task->work(task->user, sweep, &bench);
    workbench_close(&bench);
    return status;
}

struct parting {
    struct sweep *sweep;
    const struct bench_task *task;
    struct arena arena;
    struct roster roster;
    struct rows rows; /* of one part; they have no ids, and only cut its tokens into batches */
};

static pare_status route_all(struct parting *p) {
    const struct rows *all = p->sweep->rows;
    TRY(ARENA_ALLOC(&p->arena, p->rows.ends, divide_up(all->tokens.count, ROW_TOKENS)));
    if (all->is_context)
        TRY(ARENA_ALLOC(&p->arena, p->rows.is_context, all->tokens.count));
    return roster_open(&p->roster, &p->arena, &p->sweep->walker, p->task->block);
}

static void list_tokens(struct parting *p, size_t part, size_t stand_ins) {
    const bool *is_context = p->sweep->rows->is_context;
    roster_list(&p->roster, part, stand_ins);
    size_t count = p->roster.count;
    for (size_t i = 0; is_context && i < count; i++)
        p->rows.is_context[i] = is_context[p->roster.places[i]];
    p->rows.tokens.count = count;
    p->rows.count = divide_up(count, ROW_TOKENS);
    for (size_t i = 0; i < p->rows.count; i++)
        p->rows.ends[i] = size_min((i + 1) * ROW_TOKENS, count);
}

static pare_status gather_stream(const struct parting *p, struct sweep *own) {
    const struct activations *all = &p->sweep->stream;
    own->walk = (struct walk){.model = own->plan->model,
                              .rows = own->rows,
                              .row_count = own->rows->count,
                              .comm = own->plan->comm};
    TRY(walker_open_empty(&own->walker, &own->walk, &own->stream));
    for (size_t row = 0; row < p->rows.count; row++) {
        size_t first = row_start(&p->rows, row), count = row_length(&p->rows, row);
        TRY(activations_gather(activations_at(&own->stream, first), all, p->roster.places + first,
                               count));
        TRY(activations_keep(&own->stream, first, count));
    }
    return PARE_OK;
}

static pare_status work_on_part(struct parting *p, struct sweep *own, size_t index) {
    struct block *part = p->task->block->parts[index];
    if (!p->task->needs_rows)
        return work_on(own, p->task, part, NULL, NULL);
    list_tokens(p, index, 0);
    size_t count = p->rows.tokens.count;
    if (count < LEAST_TOKENS)
        list_tokens(p, index, ROW_TOKENS);
    TRY(gather_stream(p, own));
    bool weighs = p->task->needs_fisher && count >= LEAST_TOKENS;
    TRY(work_on(own, p->task, part, weighs ? p->sweep->fisher : NULL, p->roster.places));
    if (count < LEAST_TOKENS)
        own->plan->fates[part->linears->index].setback = count ? SETBACK_RARE : SETBACK_UNSEEN;
    return meter_advance(&p->sweep->meter, 0);
}

pare_status sweep_work_on(struct sweep *sweep, const struct bench_task *task) {
    struct block *block = task->block;
    struct backend *backend = sweep->plan->model->backend;
    if (!block->part_count)
        return work_on(sweep, task, block, task->needs_fisher ? sweep->fisher : NULL, NULL);
    struct parting p = {sweep, .task = task};
    pare_status status = block_load(block, backend);
    if (status == PARE_OK && task->needs_rows)
        status = route_all(&p);
    for (size_t i = 0; status == PARE_OK && i < block->part_count; i++) {
        struct sweep own = {sweep->plan, &p.rows, .reporter = sweep->reporter};
        status = work_on_part(&p, &own, i);
        sweep_close(&own);
    }
    block_unload(block, backend);
    arena_free(&p.arena);
    return status;
}
