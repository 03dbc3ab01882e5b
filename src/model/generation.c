#include "model/generation.h"

#include <omp.h>

#include "base/random.h"
#include "base/report.h"
#include "model/decoder.h"

/* Fixed, since the batch that a token is in can change the last bits of its logits. */
#define MAX_LANES ((size_t)32)
#define CACHE_BYTES (2 * GIB)

struct lane {
    size_t prompt;
    size_t position; /* tokens fed so far */
    bool busy;
};

struct sampler {
    const struct generation *generation;
    struct completion *completions;
    struct decoder *decoder;
    struct lane lanes[MAX_LANES];
    size_t lane_count, next_prompt;
    size_t generated;
    size_t progress; /* also counts what stopped sequences left unused */
};

/* What each lane feeds next: a piece of its prompt, or the token that it just drew. */
static size_t gather_feeds(struct sampler *sampler, struct feed *feeds) {
    const struct rows *prompts = sampler->generation->prompts;
    size_t count = 0, spare = DECODER_STEP_TOKENS - sampler->lane_count;
    for (size_t i = 0; i < sampler->lane_count; i++) {
        struct lane *lane = &sampler->lanes[i];
        if (!lane->busy && sampler->next_prompt < prompts->count)
            *lane = (struct lane){sampler->next_prompt++, 0, true};
        if (!lane->busy)
            continue;
        size_t length = row_length(prompts, lane->prompt);
        struct feed feed = {i, lane->position, NULL, 1};
        if (lane->position < length) {
            feed.ids = prompts->tokens.ids + row_start(prompts, lane->prompt) + lane->position;
            feed.count = size_min(length - lane->position, spare + 1);
            spare -= feed.count - 1;
        } else {
            feed.ids = sampler->completions[lane->prompt].tokens.ids + lane->position - length;
        }
        lane->position += feed.count;
        feeds[count++] = feed;
    }
    return count;
}

static pare_status accept(struct sampler *sampler, struct lane *lane, int32_t token) {
    const struct generation *generation = sampler->generation;
    if (lane->position < row_length(generation->prompts, lane->prompt))
        return PARE_OK;
    if (token < 0)
        return fail(PARE_NOT_FINITE,
                    "%s: the logits are NaN or infinite; pare eval names the layer",
                    generation->model->checkpoint.name);
    struct completion *completion = &sampler->completions[lane->prompt];
    TRY(tokens_append(&completion->tokens, &token, 1));
    for (size_t i = 0; i < generation->stop_ids->count; i++)
        completion->stopped |= token == generation->stop_ids->ids[i];
    size_t left = generation->max_tokens - completion->tokens.count;
    completion->ended = !left || completion->stopped;
    if (generation->on_token)
        TRY(generation->on_token(generation->user, lane->prompt));
    lane->busy = !completion->ended;
    sampler->generated++;
    sampler->progress += 1 + (lane->busy || generation->token_budget ? 0 : left);
    return PARE_OK;
}

static pare_status step(struct sampler *sampler, const struct feed *feeds, size_t count) {
    const struct generation *generation = sampler->generation;
    float draws[MAX_LANES], *logits;
    int32_t tokens[MAX_LANES];
    for (size_t i = 0; i < count; i++) {
        const struct lane *lane = &sampler->lanes[feeds[i].lane];
        draws[i] = random_uniform(generation->seed, lane->prompt, lane->position);
    }
    TRY(decoder_step(sampler->decoder, feeds, count, &logits));
    TRY(RUN(generation->model->backend, sample,
            &(struct sampling){tokens, logits, draws, count, generation->model->vocabulary,
                               generation->temperature}));
    for (size_t i = 0; i < count; i++)
        TRY(accept(sampler, &sampler->lanes[feeds[i].lane], tokens[i]));
    return PARE_OK;
}

static pare_status run(struct sampler *sampler) {
    const struct generation *generation = sampler->generation;
    size_t total = generation->prompts->count * generation->max_tokens;
    if (generation->token_budget)
        total = generation->token_budget;
    TRY(report_progress(generation->reporter, generation->task, "tokens", 0, total));
    struct feed feeds[MAX_LANES];
    for (size_t count; sampler->generated < total && (count = gather_feeds(sampler, feeds));) {
        TRY(step(sampler, feeds, count));
        TRY(report_progress(generation->reporter, generation->task, "tokens",
                            size_min(sampler->progress, total), total));
    }
    return PARE_OK;
}

static size_t most_lanes(const struct model *model, size_t length) {
    size_t fitting = CACHE_BYTES / size_max(decoder_lane_bytes(model, length), 1);
    return size_min(MAX_LANES, size_max(fitting, 1));
}

size_t generation_bytes(const struct model *model, size_t length) {
    return most_lanes(model, length) * decoder_lane_bytes(model, length) + model_bytes(model);
}

pare_status generate(const struct generation *generation, struct completion *completions,
                     double *seconds) {
    size_t length = 0;
    for (size_t i = 0; i < generation->prompts->count; i++)
        length = size_max(length, row_length(generation->prompts, i) + generation->max_tokens - 1);
    model_check_context(generation->model, length, generation->reporter);
    struct sampler sampler = {
        .generation = generation,
        .completions = completions,
        .lane_count = size_min(most_lanes(generation->model, length), generation->prompts->count),
    };
    pare_status status =
        decoder_open(&sampler.decoder, generation->model, sampler.lane_count, length);
    double start = omp_get_wtime();
    if (status == PARE_OK)
        status = run(&sampler);
    *seconds = omp_get_wtime() - start;
    decoder_close(sampler.decoder);
    return status;
}
