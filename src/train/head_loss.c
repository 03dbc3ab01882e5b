#include "train/head_loss.h"

#include <math.h>

/* Each chunk reads the head's weights twice and its gradient once, so it should not be short. */
#define CHUNK_BYTES (100 * MIB)
#define LEAST_CHUNK ((size_t)128)

static double cross_entropy_share(const struct objective *objective) {
    return objective_distills(objective) ? objective->cross_entropy_weight : 1;
}

/* The square keeps the gradient's size as the temperature changes. */
static double divergence_share(const struct objective *objective) {
    return (1 - cross_entropy_share(objective)) * objective->temperature * objective->temperature;
}

double objective_value(const struct objective *objective, struct loss_sums sums) {
    return (cross_entropy_share(objective) * sums.cross_entropy +
            divergence_share(objective) * sums.divergence) /
           (double)sums.targets;
}

static size_t chunk_tokens(const struct model *model, size_t most_tokens) {
    return size_min(size_max(CHUNK_BYTES / sizeof(float) / model->vocabulary, LEAST_CHUNK),
                    most_tokens);
}

static size_t widest(const struct model *model, const struct objective *objective) {
    return size_max(model->width, objective->teacher ? objective->teacher->width : 0);
}

size_t head_loss_bytes(const struct model *model, const struct objective *objective,
                       size_t most_tokens) {
    size_t floats = model->vocabulary + 3 * widest(model, objective) +
                    (objective->teacher ? objective->teacher->vocabulary : 0);
    size_t entries = objective->cache ? logit_cache_info(objective->cache)->most_entries : 0;
    return (chunk_tokens(model, most_tokens) * floats + 2 * most_tokens * entries) * sizeof(float);
}

pare_status head_loss_open(struct head_loss *head, const struct model *model,
                           const struct objective *objective, size_t most_tokens) {
    struct backend *backend = model->backend;
    size_t chunk = chunk_tokens(model, most_tokens), taught = model->vocabulary;
    *head = (struct head_loss){.model = model, .objective = *objective, .chunk = chunk};
    TRY(ALLOC(head->places, most_tokens));
    TRY(ALLOC(head->targets, most_tokens));
    TRY(ALLOC(head->losses, chunk));
    TRY(ALLOC(head->scores, chunk));
    TRY(ALLOC(head->log_probabilities, chunk));
    TRY(ALLOC(head->weights, chunk));
    TRY(DEVICE_ALLOC(backend, head->gathered, chunk * widest(model, objective)));
    TRY(DEVICE_ALLOC(backend, head->normed, chunk * model->width));
    TRY(DEVICE_ALLOC(backend, head->normed_gradient, chunk * model->width));
    TRY(DEVICE_ALLOC(backend, head->logits, chunk * model->vocabulary));
    if (objective->teacher) {
        taught = objective->teacher->vocabulary;
        TRY(DEVICE_ALLOC(backend, head->teacher_logits, chunk * taught));
    } else if (objective->cache) {
        struct sparse_rows *sparse = &head->sparse;
        taught = logit_cache_info(objective->cache)->vocabulary;
        sparse->width = logit_cache_info(objective->cache)->most_entries;
        TRY(ALLOC(sparse->counts, most_tokens));
        TRY(ALLOC(sparse->ids, most_tokens * sparse->width));
        TRY(ALLOC(sparse->probabilities, most_tokens * sparse->width));
        TRY(ALLOC(sparse->tails, most_tokens));
    }
    head->shared = taught == model->vocabulary
                       ? taught
                       : size_min(objective->real_tokens, size_min(taught, model->vocabulary));
    return PARE_OK;
}

void head_loss_close(struct head_loss *head) {
    float *buffers[] = {head->gathered, head->normed, head->normed_gradient, head->logits,
                        head->teacher_logits};
    for (size_t i = 0; head->model && i < COUNT_OF(buffers); i++)
        RUN(head->model->backend, release, buffers[i]);
    mem_free(head->places);
    mem_free(head->targets);
    mem_free(head->losses);
    mem_free(head->scores);
    mem_free(head->log_probabilities);
    mem_free(head->weights);
    mem_free(head->sparse.counts);
    mem_free(head->sparse.ids);
    mem_free(head->sparse.probabilities);
    mem_free(head->sparse.tails);
    *head = (struct head_loss){0};
}

static struct sparse_rows sparse_from(struct sparse_rows all, size_t row) {
    return (struct sparse_rows){all.width, all.counts + row, all.ids + row * all.width,
                                all.probabilities + row * all.width, all.tails + row};
}

/* Takes out of the first row the teacher's padding, which the model may not have. */
static void drop_padding(struct sparse_rows row, size_t shared) {
    uint32_t kept = 0;
    double mass = *row.tails;
    for (size_t i = 0; i < *row.counts; i++)
        if ((size_t)row.ids[i] < shared) {
            row.ids[kept] = row.ids[i];
            mass += row.probabilities[kept++] = row.probabilities[i];
        }
    if (kept == *row.counts)
        return;
    *row.counts = kept;
    for (size_t i = 0; mass > 0 && i < kept; i++)
        row.probabilities[i] /= (float)mass;
    *row.tails = mass > 0 ? *row.tails / (float)mass : 1;
}

/* Leaves the tokens' rows of the stream in `gathered`, and their normed form in `normed`. */
static pare_status compute_logits(const struct head_loss *head, const struct model *model,
                                  const float *stream, const uint32_t *places, size_t count,
                                  float *normed, float *logits) {
    TRY(RUN(model->backend, copy_rows,
            &(struct row_copy){head->gathered, stream, NULL, places, count, model->width}));
    return head_logits(model->head, model->backend, logits, head->gathered, count, normed);
}

static pare_status go_back(const struct head_loss *head, float *gradient, const uint32_t *places,
                           size_t count) {
    const struct block *block = head->model->head;
    struct backend *backend = head->model->backend;
    float *own = head->normed_gradient;
    TRY(linear_backward(
        backend, NULL,
        &(struct back_projection){
            block->linears, 1, {head->logits}, head->normed, count, .input_gradient = own}));
    TRY(RUN(backend, rms_norm_backward,
            &(struct norm_gradients){own, block->vectors->gradient, own, head->gathered, count,
                                     .norm = block_norm(block, block->vectors)}));
    return RUN(backend, copy_rows,
               &(struct row_copy){gradient, own, places, NULL, count, block->width});
}

static pare_status run_chunk(const struct head_loss *head, const struct head_input *input,
                             size_t first, size_t count, struct loss_sums *sums) {
    const struct objective *objective = &head->objective;
    const struct model *model = head->model, *teacher = objective->teacher;
    const uint32_t *places = head->places + first;
    if (teacher)
        TRY(compute_logits(head, teacher, input->teacher_stream, places, count, head->gathered,
                           head->teacher_logits));
    TRY(compute_logits(head, model, input->stream, places, count, head->normed, head->logits));
    struct sparse_rows sparse = objective->cache ? sparse_from(head->sparse, first) : head->sparse;
    struct loss loss = {
        .losses = head->losses,
        .logits = head->logits,
        .targets = head->targets + first,
        .rows = count,
        .vocabulary = model->vocabulary,
        .teacher = head->teacher_logits,
        .teacher_vocabulary = teacher ? teacher->vocabulary : 0,
        .sparse = objective->cache ? &sparse : NULL,
        .shared = head->shared,
        .temperature = (float)objective->temperature,
        .cross_entropy_weight = (float)(input->weight * cross_entropy_share(objective)),
        .divergence_weight = (float)(input->weight * divergence_share(objective)),
    };
    TRY(RUN(model->backend, loss, &loss));
    for (size_t i = 0; i < count; i++) {
        struct token_loss token = head->losses[i];
        if (!isfinite(token.cross_entropy + token.divergence))
            return fail(
                PARE_NOT_FINITE, "the output of %s is NaN or infinite",
                (teacher && isfinite(token.cross_entropy) ? teacher : model)->checkpoint.name);
        sums->cross_entropy += token.cross_entropy;
        sums->divergence += token.divergence;
    }
    sums->targets += count;
    return input->gradient ? go_back(head, input->gradient, places, count) : PARE_OK;
}

static pare_status criticize_chunk(const struct head_loss *head, const struct head_input *input,
                                   size_t first, size_t count) {
    const struct model *model = head->model;
    const int32_t *targets = head->targets + first;
    const uint32_t *places = head->places + first;
    float coldness = 1 / input->critic->temperature;
    TRY(compute_logits(head, model, input->stream, places, count, head->normed, head->logits));
    if (coldness != 1)
        TRY(RUN(model->backend, combine, head->logits, head->logits, 0, coldness,
                count * model->vocabulary));
    TRY(RUN(
        model->backend, score,
        &(struct scoring){head->scores, head->logits, NULL, targets, count, model->vocabulary}));
    for (size_t i = 0; i < count; i++)
        if (!isfinite(head->log_probabilities[i] = -head->scores[i].loss))
            return fail(PARE_NOT_FINITE, "the output of %s is NaN or infinite",
                        model->checkpoint.name);
    input->critic->weigh(input->critic, first, count, head->log_probabilities, head->weights);
    if (!input->gradient)
        return PARE_OK;
    /* A log-probability is minus the cross-entropy. */
    for (size_t i = 0; i < count; i++)
        head->weights[i] *= -coldness;
    TRY(RUN(model->backend, loss,
            &(struct loss){head->losses, head->logits, targets, count, model->vocabulary,
                           .row_weights = head->weights}));
    return go_back(head, input->gradient, places, count);
}

pare_status head_loss_run(struct head_loss *head, const struct head_input *input,
                          struct loss_sums *sums) {
    const struct tokens *tokens = &input->sequences->rows.tokens;
    size_t count = 0;
    if (!tokens->count)
        return PARE_OK;
    for (size_t i = 1; i < tokens->count; i++)
        if (input->sequences->is_target[i]) {
            head->places[count] = (uint32_t)i - 1;
            head->targets[count++] = tokens->ids[i];
        }
    if (head->objective.cache) {
        TRY(logit_cache_read(head->objective.cache, input->sequences, &head->sparse));
        for (size_t i = 0; i < count; i++)
            drop_padding(sparse_from(head->sparse, i), head->shared);
    }
    if (input->gradient)
        TRY(RUN(head->model->backend, clear, input->gradient,
                tokens->count * head->model->width * sizeof(float)));
    size_t chunks = divide_up(count, head->chunk);
    for (size_t i = 0; i < chunks; i++) {
        size_t first = i * count / chunks, size = (i + 1) * count / chunks - first;
        TRY(input->critic ? criticize_chunk(head, input, first, size)
                          : run_chunk(head, input, first, size, sums));
    }
    return PARE_OK;
}
