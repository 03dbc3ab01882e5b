#include "eval/scores.h"

#include <math.h>

#include "model/walker.h"

/* Logits exist for a chunk of tokens at a time. */
#define CHUNK_BYTES (48 * MIB)
#define LEAST_LOGIT_ROWS ((size_t)96)

/* A model, with its own view of the head: one cut to the common vocabulary. */
struct side {
    struct model *model;
    struct block head;
    struct vector norm;
    struct linear projection;
    struct activations activations;
    float *logits;
};

struct scorer {
    const struct rows *rows;
    struct backend *backend;
    struct side sides[2];
    size_t side_count;
    size_t vocabulary, width, chunk;
    float *scratch;
    struct meter meter;
    struct scores sums;
};

size_t logit_rows(size_t vocabulary) {
    return size_min(size_max(CHUNK_BYTES / sizeof(float) / vocabulary, LEAST_LOGIT_ROWS),
                    MOST_LOGIT_ROWS);
}

json_t *scores_describe(const struct scores *scores) {
    if (!scores->predictions)
        return json_null();
    return json_pack("{sI sf sf}", "tokens", (json_int_t)scores->predictions, "kl",
                     scores->divergence, "top1_agreement", scores->top_agreement);
}

size_t scoring_bytes(const struct model *model) {
    return block_bytes(model->head) +
           logit_rows(model->vocabulary) * model->vocabulary * sizeof(float);
}

static pare_status open_side(struct scorer *scorer, struct side *side) {
    side->head = *side->model->head;
    side->norm = *side->head.vectors;
    side->projection = *side->head.linears;
    side->projection.stored.weights.rows = scorer->vocabulary;
    side->head.vectors = &side->norm;
    side->head.linears = &side->projection;
    scorer->meter.work += walk_work(side->model, scorer->meter.tokens) +
                          scorer->meter.tokens * linear_weight_count(&side->projection);
    TRY(DEVICE_ALLOC(scorer->backend, side->logits, scorer->chunk * scorer->vocabulary));
    return block_load(&side->head, scorer->backend);
}

static pare_status compute_logits(struct scorer *scorer, struct side *side, size_t first,
                                  size_t count) {
    TRY(activations_fetch(&side->activations, first, count));
    TRY(head_logits(&side->head, scorer->backend, side->logits,
                    activations_at(&side->activations, first), count, scorer->scratch));
    return meter_advance(&scorer->meter, count * linear_weight_count(&side->projection));
}

static pare_status add_score(struct scorer *scorer, const struct token_score *score) {
    if (!isfinite(score->loss + score->reference_loss)) {
        const struct model *model = scorer->sides[isfinite(score->loss) ? 1 : 0].model;
        return fail_not_finite(model, model->head);
    }
    scorer->sums.predictions++;
    scorer->sums.loss += score->loss;
    scorer->sums.reference_loss += score->reference_loss;
    scorer->sums.divergence += score->divergence;
    scorer->sums.top_agreement += score->same_top;
    return PARE_OK;
}

/* Rows that were just walked. The last token of each predicts nothing. */
static pare_status score_wave(struct scorer *scorer, size_t row, size_t end_row) {
    const struct rows *rows = scorer->rows;
    size_t start = row_start(rows, row), end = row_start(rows, end_row);
    for (size_t first = start; first < end; first += scorer->chunk) {
        size_t count = size_min(scorer->chunk, end - first);
        struct token_score scores[MOST_LOGIT_ROWS];
        int32_t targets[MOST_LOGIT_ROWS];
        for (size_t i = 0; i < count; i++)
            targets[i] = rows->tokens.ids[size_min(first + i + 1, end - 1)];
        for (size_t i = 0; i < scorer->side_count; i++)
            TRY(compute_logits(scorer, &scorer->sides[i], first - start, count));
        TRY(RUN(scorer->backend, score,
                &(struct scoring){scores, scorer->sides[0].logits, scorer->sides[1].logits, targets,
                                  count, scorer->vocabulary}));
        for (size_t i = 0; i < count; i++) {
            while (rows->ends[row] <= first + i)
                row++;
            if (first + i + 1 < rows->ends[row])
                TRY(add_score(scorer, &scores[i]));
        }
    }
    return PARE_OK;
}

/* Rows do not depend on each other, so they go in waves that need not spill. */
static size_t wave_end(const struct scorer *scorer, size_t first) {
    size_t tokens = RESIDENT_ACTIVATION_BYTES / sizeof(float) / scorer->width / scorer->side_count;
    size_t end = first + 1;
    while (end < scorer->rows->count &&
           scorer->rows->ends[end] - row_start(scorer->rows, first) <= tokens)
        end++;
    return end;
}

static pare_status run(struct scorer *scorer) {
    for (size_t i = 0; i < scorer->side_count; i++)
        TRY(open_side(scorer, &scorer->sides[i]));
    TRY(DEVICE_ALLOC(scorer->backend, scorer->scratch, scorer->chunk * scorer->width));
    TRY(meter_advance(&scorer->meter, 0));
    for (size_t first = 0, end; first < scorer->rows->count; first = end) {
        end = wave_end(scorer, first);
        for (size_t i = 0; i < scorer->side_count; i++) {
            struct side *side = &scorer->sides[i];
            activations_close(&side->activations);
            TRY(walk_rows(&(struct walk){.model = side->model,
                                         .rows = scorer->rows,
                                         .first_row = first,
                                         .row_count = end - first,
                                         .meter = &scorer->meter,
                                         .fetch_tokens = scorer->chunk},
                          &side->activations));
        }
        TRY(score_wave(scorer, first, end));
    }
    if (!scorer->sums.predictions)
        return fail(PARE_BAD_INPUT, "there is nothing to score: no row has two tokens");
    return PARE_OK;
}

pare_status score_rows(struct scores *scores, const struct scoring_request *request) {
    struct model *model = request->model;
    struct model *other = request->reference ? request->reference : model;
    struct scorer scorer = {
        .rows = request->rows,
        .backend = model->backend,
        .sides = {{.model = model}, {.model = request->reference}},
        .side_count = request->reference ? 2 : 1,
        .vocabulary = size_min(model->vocabulary, other->vocabulary),
        .width = size_max(model->width, other->width),
        .meter = {request->reporter, request->task, request->rows->tokens.count, 0, 0},
    };
    scorer.chunk = logit_rows(scorer.vocabulary);
    pare_status status = run(&scorer);
    for (size_t i = 0; i < scorer.side_count; i++) {
        activations_close(&scorer.sides[i].activations);
        block_unload(&scorer.sides[i].head, scorer.backend);
        RUN(scorer.backend, release, scorer.sides[i].logits);
    }
    RUN(scorer.backend, release, scorer.scratch);
    TRY(status);

    struct scores sums = scorer.sums;
    double count = (double)sums.predictions;
    *scores = (struct scores){sums.predictions, sums.loss / count, sums.reference_loss / count,
                              fmax(sums.divergence / count, 0), sums.top_agreement / count};
    return PARE_OK;
}
