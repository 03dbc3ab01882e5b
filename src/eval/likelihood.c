#include "eval/likelihood.h"

#include <math.h>
#include <stdlib.h>

#include "eval/scores.h"
#include "eval/tree_walker.h"

/* Each wave repeats the prefix that it starts in, so wide models spill rather than take less. */
#define LEAST_WAVE_TOKENS ((size_t)32768)

#define CHUNK_PICKS (4 * MOST_LOGIT_ROWS)

/* One token of a continuation, and the token of the tree whose logits predict it. */
struct pick {
    size_t token, continuation;
    int32_t target;
};

/* The picks that share one run of the head. Each row is scored on one of its picks, the anchor,
 * and the others lie as far from that as their logits do. */
struct chunk {
    const struct pick *picks;
    size_t count, rows;
    size_t tokens[MOST_LOGIT_ROWS];
    int32_t anchors[MOST_LOGIT_ROWS], tops[MOST_LOGIT_ROWS];
    struct token_score scores[MOST_LOGIT_ROWS];
    uint32_t places[CHUNK_PICKS]; /* among the chunk's logits */
    float logits[CHUNK_PICKS];
};

struct measurer {
    const struct likelihood_request *request;
    struct model *model;
    struct likelihood *likelihoods;
    struct leaf *leaves;
    struct range own; /* of them */
    double *totals;   /* what the ranks add up */
    struct meter meter;
    /* Of the wave in hand: */
    struct prefix_tree tree;
    struct activations activations;
    struct pick *picks;
    size_t pick_count, pick_capacity;
    struct chunk *chunk;
    float *residual, *logits, *picked;
};

static size_t new_tokens(const struct leaf *leaf) {
    return input_length(leaf->continuation) - leaf->shared;
}

/* A run of the sorted leaves, so that they still share prefixes, with a fair part of the tokens. */
static struct range own_leaves(const struct measurer *measurer) {
    size_t count = measurer->request->count, total = 0;
    for (size_t i = 0; i < count; i++)
        total += new_tokens(&measurer->leaves[i]);
    struct range tokens = rank_share(measurer->request->comm, total), own = {0};
    for (size_t i = 0, end = 0; i < count; i++) {
        end += new_tokens(&measurer->leaves[i]);
        own.first += end <= tokens.first;
        own.count += share_holds(tokens, end - 1);
    }
    return own;
}

/* Builds the tree of as many leaves from *next on as one wave holds, and moves *next past them. */
static pare_status build_wave(struct measurer *measurer, size_t *next) {
    size_t room = size_max(RESIDENT_ACTIVATION_BYTES / sizeof(float) / measurer->model->width,
                           LEAST_WAVE_TOKENS);
    const struct leaf *leaves = measurer->leaves + *next;
    size_t count = 1, tokens = input_length(leaves->continuation);
    for (; *next + count < share_end(measurer->own); count++) {
        size_t own = new_tokens(&leaves[count]);
        if (own && (tokens += own + LEAST_SHARED) > room)
            break;
    }
    *next += count;
    prefix_tree_free(&measurer->tree);
    return prefix_tree_build(&measurer->tree, leaves, count);
}

static pare_status pick_from_node(struct measurer *measurer, const struct tree_node *node,
                                  size_t first_token) {
    for (size_t i = 0; i < node->leaf_count; i++) {
        const struct continuation *continuation = node->leaves[i].continuation;
        size_t index = (size_t)(continuation - measurer->request->continuations);
        for (size_t at = size_max(node->start, continuation->context_length - 1); at < node->end;
             at++) {
            TRY(RESERVE(measurer->picks, measurer->pick_capacity, measurer->pick_count + 1));
            measurer->picks[measurer->pick_count++] = (struct pick){
                first_token + at - node->start, index, token_at(continuation, at + 1)};
        }
    }
    return PARE_OK;
}

static int compare_picks(const void *left, const void *right) {
    const struct pick *a = left, *b = right;
    if (a->token != b->token)
        return a->token < b->token ? -1 : 1;
    return (a->continuation > b->continuation) - (a->continuation < b->continuation);
}

static pare_status list_picks(struct measurer *measurer) {
    const struct prefix_tree *tree = &measurer->tree;
    measurer->pick_count = 0;
    for (size_t i = 0, token = 0; i + 1 < tree->node_count; i++) {
        const struct tree_node *node = &tree->nodes[tree->steps[i]];
        TRY(pick_from_node(measurer, node, token));
        token += node->end - node->start;
    }
    qsort(measurer->picks, measurer->pick_count, sizeof *measurer->picks, compare_picks);
    return PARE_OK;
}

static pare_status fill_chunk(struct measurer *measurer, size_t first) {
    struct chunk *chunk = measurer->chunk;
    size_t vocabulary = measurer->model->vocabulary;
    size_t most_rows = size_min(logit_rows(vocabulary), UINT32_MAX / vocabulary);
    size_t most_picks = size_min(CHUNK_PICKS, measurer->pick_count - first);
    chunk->picks = measurer->picks + first;
    for (chunk->count = chunk->rows = 0; chunk->count < most_picks; chunk->count++) {
        const struct pick *pick = &chunk->picks[chunk->count];
        if ((size_t)pick->target >= vocabulary)
            return fail(PARE_BAD_INPUT, "%s has no logit for its tokenizer's id %d",
                        measurer->model->checkpoint.name, pick->target);
        if (!chunk->rows || pick->token != chunk->tokens[chunk->rows - 1]) {
            if (chunk->rows == most_rows)
                break;
            chunk->tokens[chunk->rows] = pick->token;
            chunk->anchors[chunk->rows++] = pick->target;
        }
        chunk->places[chunk->count] = (uint32_t)((chunk->rows - 1) * vocabulary + pick->target);
    }
    return PARE_OK;
}

static pare_status gather_rows(struct measurer *measurer) {
    const struct chunk *chunk = measurer->chunk;
    size_t width = measurer->model->width;
    for (size_t row = 0, count; row < chunk->rows; row += count) {
        const size_t *tokens = chunk->tokens + row;
        uint32_t offsets[PASS_TOKENS];
        for (count = 0; row + count < chunk->rows && tokens[count] - *tokens < PASS_TOKENS; count++)
            offsets[count] = (uint32_t)(tokens[count] - *tokens);
        TRY(activations_fetch(&measurer->activations, *tokens, tokens[count - 1] - *tokens + 1));
        TRY(RUN(measurer->model->backend, copy_rows,
                &(struct row_copy){measurer->residual + row * width,
                                   activations_at(&measurer->activations, *tokens), NULL, offsets,
                                   count, width}));
    }
    return PARE_OK;
}

static pare_status run_head(struct measurer *measurer) {
    static const float no_draws[MOST_LOGIT_ROWS];
    const struct model *model = measurer->model;
    struct backend *backend = model->backend;
    struct chunk *chunk = measurer->chunk;
    TRY(head_logits(model->head, backend, measurer->logits, measurer->residual, chunk->rows,
                    measurer->residual));
    TRY(RUN(backend, score,
            &(struct scoring){chunk->scores, measurer->logits, NULL, chunk->anchors, chunk->rows,
                              model->vocabulary}));
    TRY(RUN(backend, copy_rows,
            &(struct row_copy){measurer->picked, measurer->logits, NULL, chunk->places,
                               chunk->count, 1}));
    TRY(RUN(backend, download, chunk->logits, measurer->picked, chunk->count * sizeof(float)));
    return RUN(backend, sample,
               &(struct sampling){chunk->tops, measurer->logits, no_draws, .rows = chunk->rows,
                                  model->vocabulary, 0});
}

static pare_status add_picks(struct measurer *measurer) {
    const struct model *model = measurer->model;
    const struct chunk *chunk = measurer->chunk;
    for (size_t i = 0, row = 0, anchor = 0; i < chunk->count; i++) {
        const struct pick *pick = &chunk->picks[i];
        if (pick->token != chunk->tokens[row]) {
            row++;
            anchor = i;
        }
        if (!isfinite(chunk->scores[row].loss))
            return fail_not_finite(model, model->head);
        struct likelihood *likelihood = &measurer->likelihoods[pick->continuation];
        likelihood->log_probability +=
            (double)chunk->logits[i] - chunk->logits[anchor] - chunk->scores[row].loss;
        likelihood->greedy &= pick->target == chunk->tops[row];
    }
    return meter_advance(&measurer->meter, chunk->count * model->width);
}

static pare_status run_wave(struct measurer *measurer) {
    struct model *model = measurer->model;
    TRY(walk_tree(model, &measurer->tree, &measurer->meter, &measurer->activations));
    TRY(list_picks(measurer));
    TRY(block_load(model->head, model->backend));
    for (size_t first = 0; first < measurer->pick_count; first += measurer->chunk->count) {
        TRY(fill_chunk(measurer, first));
        TRY(gather_rows(measurer));
        TRY(run_head(measurer));
        TRY(add_picks(measurer));
    }
    block_unload(model->head, model->backend);
    activations_close(&measurer->activations);
    return PARE_OK;
}

/* A rank has left the others' continuations at a logarithm of 0, and greedy. */
static pare_status add_up(struct measurer *measurer, size_t *tokens) {
    size_t count = measurer->request->count;
    TRY(ALLOC(measurer->totals, 2 * count + 1));
    double *logs = measurer->totals, *misses = logs + count, *passed = misses + count;
    for (size_t i = 0; i < count; i++) {
        logs[i] = measurer->likelihoods[i].log_probability;
        misses[i] = !measurer->likelihoods[i].greedy;
    }
    *passed = (double)measurer->meter.tokens;
    TRY(comm_reduce(measurer->request->comm, measurer->totals, 2 * count + 1, REDUCE_SUM));
    for (size_t i = 0; i < count; i++)
        measurer->likelihoods[i] = (struct likelihood){logs[i], misses[i] == 0};
    *tokens = (size_t)*passed;
    return PARE_OK;
}

static pare_status run(struct measurer *measurer, size_t *tokens) {
    const struct likelihood_request *request = measurer->request;
    const struct model *model = measurer->model;
    size_t rows = logit_rows(model->vocabulary);
    TRY(ALLOC(measurer->leaves, request->count));
    TRY(ALLOC(measurer->chunk, 1));
    TRY(DEVICE_ALLOC(model->backend, measurer->residual, rows * model->width));
    TRY(DEVICE_ALLOC(model->backend, measurer->logits, rows * model->vocabulary));
    TRY(DEVICE_ALLOC(model->backend, measurer->picked, CHUNK_PICKS));
    leaves_sort(measurer->leaves, request->continuations, request->count);
    struct range own = measurer->own = own_leaves(measurer);
    for (size_t i = 0; i < request->count; i++)
        measurer->likelihoods[i] = (struct likelihood){0, true};
    for (size_t i = own.first; i < share_end(own); i++)
        measurer->meter.work += measurer->leaves[i].continuation->length * model->width;
    /* Trees are cheap, so each is also built beforehand, to be counted. */
    for (size_t next = own.first; next < share_end(own);
         measurer->meter.tokens += measurer->tree.tokens)
        TRY(build_wave(measurer, &next));
    measurer->meter.work += walk_work(model, measurer->meter.tokens);
    TRY(meter_advance(&measurer->meter, 0));
    for (size_t next = own.first; next < share_end(own);) {
        TRY(build_wave(measurer, &next));
        TRY(run_wave(measurer));
    }
    return add_up(measurer, tokens);
}

pare_status measure_likelihoods(struct likelihood *likelihoods, size_t *tokens,
                                const struct likelihood_request *request) {
    struct backend *backend = request->model->backend;
    struct measurer measurer = {
        .request = request,
        .model = request->model,
        .likelihoods = likelihoods,
        .meter = {.reporter = request->reporter, .task = request->task},
    };
    pare_status status = run(&measurer, tokens);
    block_unload(request->model->head, backend);
    activations_close(&measurer.activations);
    prefix_tree_free(&measurer.tree);
    RUN(backend, release, measurer.residual);
    RUN(backend, release, measurer.logits);
    RUN(backend, release, measurer.picked);
    mem_free(measurer.leaves);
    mem_free(measurer.totals);
    mem_free(measurer.picks);
    mem_free(measurer.chunk);
    return status;
}
