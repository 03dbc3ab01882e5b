#include "quant/parts.h"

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
    uint32_t *choices; /* [tokens, picks] */
    /* Of one part. Its rows have no ids, and only cut its tokens into batches. */
    uint32_t *places;
    struct rows rows;
};

static pare_status route_all(struct parting *p) {
    struct sweep *sweep = p->sweep;
    const struct block *block = p->task->block;
    size_t tokens = sweep->rows->tokens.count, batch = sweep->walker.batch_tokens;
    TRY(ARENA_ALLOC(&p->arena, p->choices, tokens * block->picks));
    TRY(ARENA_ALLOC(&p->arena, p->places, tokens));
    TRY(ARENA_ALLOC(&p->arena, p->rows.ends, divide_up(tokens, ROW_TOKENS)));
    if (sweep->rows->is_context)
        TRY(ARENA_ALLOC(&p->arena, p->rows.is_context, tokens));
    for (size_t first = 0; first < tokens; first += batch) {
        struct pass pass = {.backend = sweep->stream.backend,
                            .residual = activations_at(&sweep->stream, first),
                            .tokens = size_min(batch, tokens - first),
                            .scratch = sweep->walker.scratch};
        TRY(activations_fetch(&sweep->stream, first, pass.tokens));
        TRY(block->kind->route(block, &pass, p->choices + first * block->picks));
    }
    return PARE_OK;
}

/* Takes the part's tokens and the first `stand_ins` of all. */
static void list_tokens(struct parting *p, size_t part, size_t stand_ins) {
    const struct rows *all = p->sweep->rows;
    size_t picks = p->task->block->picks, count = 0;
    for (size_t token = 0; token < all->tokens.count; token++) {
        bool is_taken = token < stand_ins;
        for (size_t i = 0; i < picks; i++)
            is_taken |= p->choices[token * picks + i] == part;
        if (is_taken && all->is_context)
            p->rows.is_context[count] = all->is_context[token];
        if (is_taken)
            p->places[count++] = (uint32_t)token;
    }
    p->rows.tokens.count = count;
    p->rows.count = divide_up(count, ROW_TOKENS);
    for (size_t i = 0; i < p->rows.count; i++)
        p->rows.ends[i] = size_min((i + 1) * ROW_TOKENS, count);
}

static pare_status gather_stream(const struct parting *p, struct sweep *own) {
    const struct activations *all = &p->sweep->stream;
    own->walk =
        (struct walk){.model = own->plan->model, .rows = own->rows, .row_count = own->rows->count};
    TRY(walker_open_empty(&own->walker, &own->walk, &own->stream));
    for (size_t i = 0; i < p->rows.tokens.count; i++) {
        TRY(activations_fetch(all, p->places[i], 1));
        TRY(copy_floats(all->backend, activations_at(&own->stream, i),
                        activations_at(all, p->places[i]), 1, all->width));
        TRY(activations_keep(&own->stream, i, 1));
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
    TRY(work_on(own, p->task, part, weighs ? p->sweep->fisher : NULL, p->places));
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
