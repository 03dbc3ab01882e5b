#include "model/generation.h"

#include <omp.h>

#include "base/random.h"
#include "base/report.h"
#include "model/decoder.h"

/* Fixed, since the batch that a token is in can change the last bits of its logits. */
#define MAX_LANES ((size_t)32)
#define CACHE_BYTES (2 * GIB)

struct lane {
    size_t completion;
    size_t position; /* tokens fed so far */
    bool busy;
};

struct sampler {
    const struct generation *generation;
    struct completion *completions;
    struct decoder *decoder;
    /* Where prompts have copies, the lane past the last is the *stem*. It reads all of a prompt but
     * its last token, and the copies are forked from it. */
    struct lane lanes[MAX_LANES + 1];
    size_t lane_count, copies;
    size_t next, total; /* of the completions */
    size_t generated;
    size_t progress; /* also counts what stopped sequences left unused */
};

static size_t prompt_length(const struct sampler *sampler, size_t completion) {
    return row_length(sampler->generation->prompts, completion / sampler->copies);
}

/* A piece of the prompt, up to `end`, which takes from the tokens that the step has to spare. */
static struct feed read_prompt(struct sampler *sampler, size_t index, size_t end, size_t *spare) {
    const struct rows *prompts = sampler->generation->prompts;
    const struct lane *lane = &sampler->lanes[index];
    size_t first = row_start(prompts, lane->completion / sampler->copies) + lane->position;
    size_t count = size_min(end - lane->position, *spare + 1);
    *spare -= count - 1;
    return (struct feed){index, lane->position, prompts->tokens.ids + first, count};
}

/* Whether the stem has more of the next completion's prompt to read. */
static bool stem_is_behind(struct sampler *sampler) {
    struct lane *stem = &sampler->lanes[sampler->lane_count];
    if (sampler->copies < 2 || sampler->next == sampler->total)
        return false;
    if (stem->completion / sampler->copies != sampler->next / sampler->copies)
        *stem = (struct lane){.completion = sampler->next};
    return stem->position + 1 < prompt_length(sampler, sampler->next);
}

static pare_status fill_idle_lanes(struct sampler *sampler) {
    const struct lane *stem = &sampler->lanes[sampler->lane_count];
    for (size_t i = 0; i < sampler->lane_count; i++) {
        if (sampler->lanes[i].busy || sampler->next == sampler->total || stem_is_behind(sampler))
            continue;
        sampler->lanes[i] = (struct lane){sampler->next++, stem->position, true};
        if (stem->position)
            TRY(decoder_fork(sampler->decoder, i, sampler->lane_count, stem->position));
    }
    return PARE_OK;
}

/* What each lane feeds next: a piece of its prompt, or the token that it just drew. */
static size_t gather_feeds(struct sampler *sampler, struct feed *feeds) {
    size_t count = 0, spare = DECODER_STEP_TOKENS - sampler->lane_count - (sampler->copies > 1);
    for (size_t i = 0; i < sampler->lane_count; i++) {
        const struct lane *lane = &sampler->lanes[i];
        if (!lane->busy)
            continue;
        size_t length = prompt_length(sampler, lane->completion);
        const int32_t *drawn = sampler->completions[lane->completion].tokens.ids;
        feeds[count++] = lane->position < length
                             ? read_prompt(sampler, i, length, &spare)
                             : (struct feed){i, lane->position, drawn + lane->position - length, 1};
    }
    if (stem_is_behind(sampler))
        feeds[count++] = read_prompt(sampler, sampler->lane_count,
                                     prompt_length(sampler, sampler->next) - 1, &spare);
    for (size_t i = 0; i < count; i++)
        sampler->lanes[feeds[i].lane].position += feeds[i].count;
    return count;
}

static pare_status accept(struct sampler *sampler, struct lane *lane, int32_t token,
                          float log_probability) {
    const struct generation *generation = sampler->generation;
    if (lane->position < prompt_length(sampler, lane->completion))
        return PARE_OK;
    if (token < 0)
        return fail(PARE_NOT_FINITE,
                    "%s: the logits are NaN or infinite; pare eval names the layer",
                    generation->model->checkpoint.name);
    struct completion *completion = &sampler->completions[lane->completion];
    if (generation->log_probabilities)
        generation->log_probabilities[lane->completion * generation->max_tokens +
                                      completion->tokens.count] = log_probability;
    TRY(tokens_append(&completion->tokens, &token, 1));
    for (size_t i = 0; i < generation->stop_ids->count; i++)
        completion->stopped |= token == generation->stop_ids->ids[i];
    size_t left = generation->max_tokens - completion->tokens.count;
    completion->ended = !left || completion->stopped;
    if (generation->on_token)
        TRY(generation->on_token(generation->user, lane->completion));
    lane->busy = !completion->ended;
    sampler->generated++;
    sampler->progress += 1 + (lane->busy || generation->token_budget ? 0 : left);
    return PARE_OK;
}

static pare_status step(struct sampler *sampler, const struct feed *feeds, size_t count) {
    const struct generation *generation = sampler->generation;
    float draws[MAX_LANES + 1], log_probabilities[MAX_LANES + 1], *logits;
    int32_t tokens[MAX_LANES + 1];
    for (size_t i = 0; i < count; i++) {
        const struct lane *lane = &sampler->lanes[feeds[i].lane];
        draws[i] = random_uniform(generation->seed, lane->completion, lane->position);
    }
    TRY(decoder_step(sampler->decoder, feeds, count, &logits));
    TRY(RUN(generation->model->backend, sample,
            &(struct sampling){tokens, logits, draws, count, generation->model->vocabulary,
                               generation->temperature, log_probabilities}));
    for (size_t i = 0; i < count; i++)
        TRY(accept(sampler, &sampler->lanes[feeds[i].lane], tokens[i], log_probabilities[i]));
    return PARE_OK;
}

static pare_status run(struct sampler *sampler) {
    const struct generation *generation = sampler->generation;
    size_t total = sampler->total * generation->max_tokens;
    if (generation->token_budget)
        total = generation->token_budget;
    TRY(report_progress(generation->reporter, generation->task, "tokens", 0, total));
    while (sampler->generated < total) {
        struct feed feeds[MAX_LANES + 1];
        TRY(fill_idle_lanes(sampler));
        size_t count = gather_feeds(sampler, feeds);
        if (!count)
            break;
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

size_t generation_work_bytes(const struct model *model, size_t length) {
    return (most_lanes(model, length) + 1) *
           (decoder_lane_bytes(model, length) + model->vocabulary * sizeof(float));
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
    struct range chosen = generation->chosen.count ? generation->chosen
                                                   : (struct range){0, generation->prompts->count};
    size_t copies = size_max(generation->copies, 1);
    struct sampler sampler = {
        .generation = generation,
        .completions = completions,
        .lane_count = size_min(most_lanes(generation->model, length), copies * chosen.count),
        .copies = copies,
        .next = copies * chosen.first,
        .total = copies * (chosen.first + chosen.count),
    };
    pare_status status =
        decoder_open(&sampler.decoder, generation->model, sampler.lane_count + (copies > 1), length,
                     generation->is_invariant);
    double start = omp_get_wtime();
    if (status == PARE_OK)
        status = run(&sampler);
    *seconds = omp_get_wtime() - start;
    decoder_close(sampler.decoder);
    return status;
}
