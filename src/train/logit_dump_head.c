#include "train/logit_dump_head.h"

#include <float.h>
#include <math.h>
#include <xxhash.h>

#include "base/random.h"

#define CHUNK_BYTES (64 * MIB)
#define LEAST_CHUNK ((size_t)128)
#define MOST_CHUNK ((size_t)512)

pare_status dump_head_open(struct dump_head *head, struct model *model,
                           const pare_logits_options *options) {
    size_t width = options->draws ? options->draws : options->top_k;
    size_t chunk = MOST_CHUNK; /* a power of two, so that it divides the usual rows */
    while (chunk > LEAST_CHUNK && chunk * model->vocabulary * sizeof(float) > CHUNK_BYTES)
        chunk /= 2;
    *head = (struct dump_head){model, options, chunk, .sparse.width = width};
    TRY(ARENA_ALLOC(&head->arena, head->sparse.counts, chunk));
    TRY(ARENA_ALLOC(&head->arena, head->sparse.tails, chunk));
    TRY(ARENA_ALLOC(&head->arena, head->sparse.ids, chunk * width));
    TRY(ARENA_ALLOC(&head->arena, head->sparse.probabilities, chunk * width));
    if (options->draws)
        TRY(ARENA_ALLOC(&head->arena, head->draws, chunk * width));
    TRY(DEVICE_ALLOC(model->backend, head->residuals, chunk * model->width));
    TRY(DEVICE_ALLOC(model->backend, head->logits, chunk * model->vocabulary));
    return block_load(model->head, model->backend);
}

void dump_head_close(struct dump_head *head) {
    if (!head->model)
        return;
    struct backend *backend = head->model->backend;
    block_unload(head->model->head, backend);
    RUN(backend, release, head->residuals);
    RUN(backend, release, head->logits);
    arena_free(&head->arena);
    *head = (struct dump_head){0};
}

/* One draw from each of `count` equal stretches of [0, 1): as unbiased as independent draws, with
 * less variance. */
static void draw(float *draws, size_t count, uint64_t seed, uint64_t text, size_t position) {
    for (size_t i = 0; i < count; i++) {
        double place = (double)i + random_uniform(seed, text, position * count + i);
        draws[i] = fminf((float)(place / (double)count), 1 - FLT_EPSILON / 2);
    }
}

static void cut_to_top_p(const struct sparse_rows *sparse, size_t row, double top_p, size_t min_k) {
    const float *probabilities = sparse->probabilities + row * sparse->width;
    /* From the far end, since a difference from 1 would lose a small tail. */
    double tail = sparse->tails[row];
    uint32_t count = sparse->counts[row];
    while (count > min_k && tail + probabilities[count - 1] <= 1 - top_p)
        tail += probabilities[--count];
    sparse->counts[row] = count;
    sparse->tails[row] = (float)tail;
}

/* Turns the rows that were gathered into distributions. */
static pare_status flush(struct dump_head *head, struct logit_block *block) {
    const struct model *model = head->model;
    const pare_logits_options *options = head->options;
    size_t rows = head->filled;
    head->filled = 0;
    TRY(head_logits(model->head, model->backend, head->logits, head->residuals, rows,
                    head->residuals));
    TRY(RUN(model->backend, thin,
            &(struct thinning){head->sparse, head->logits, head->draws, rows, model->vocabulary,
                               (float)options->temperature.value}));
    for (size_t row = 0; row < rows; row++) {
        if (!head->sparse.counts[row])
            return fail_not_finite(model, model->head);
        if (options->top_p.given)
            cut_to_top_p(&head->sparse, row, options->top_p.value, options->min_k);
    }
    return logit_block_add_targets(block, &head->sparse, rows);
}

/* A sequence of the block in hand. */
struct source {
    const struct activations *activations;
    size_t first; /* among those */
    const uint32_t *targets;
    size_t length;
    uint64_t hash; /* of its ids */
};

static pare_status gather(struct dump_head *head, struct logit_block *block, struct source source) {
    const struct model *model = head->model;
    size_t draws = head->options->draws;
    for (size_t start = 0, count; start + 1 < source.length; start += count) {
        count = size_min(head->chunk - head->filled, source.length - 1 - start);
        uint32_t rows[MOST_CHUNK];
        size_t found = 0;
        for (size_t i = 0; i < count; i++) {
            if (!source.targets[start + i + 1])
                continue;
            if (draws)
                draw(head->draws + (head->filled + found) * draws, draws, head->options->seed,
                     source.hash, start + i);
            rows[found++] = (uint32_t)i;
        }
        if (!found)
            continue;
        TRY(activations_fetch(source.activations, source.first + start, count));
        TRY(RUN(model->backend, copy_rows,
                &(struct row_copy){head->residuals + head->filled * model->width,
                                   activations_at(source.activations, source.first + start), NULL,
                                   rows, found, model->width}));
        head->filled += found;
        if (head->filled == head->chunk)
            TRY(flush(head, block));
    }
    return PARE_OK;
}

pare_status dump_head_fill(struct dump_head *head, struct logit_block *block,
                           const struct activations *activations, size_t first) {
    const struct column *columns = block->columns;
    for (size_t i = 0, token = 0; i < columns[COLUMN_LENGTHS].count; i++) {
        size_t length = columns[COLUMN_LENGTHS].values[i];
        uint64_t hash =
            XXH3_64bits(columns[COLUMN_TOKENS].values + token, length * sizeof(uint32_t));
        TRY(gather(head, block,
                   (struct source){activations, first + token,
                                   columns[COLUMN_TARGETS].values + token, length, hash}));
        token += length;
    }
    return head->filled ? flush(head, block) : PARE_OK;
}
