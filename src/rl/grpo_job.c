#include "rl/grpo_job.h"

#include <math.h>

/* The packing is left out, as train's micro-batch is: it changes only how values are rounded. */
pare_status grpo_identity(json_t *identity, const struct grpo_job *job) {
    const pare_prompt_options *prompts = &job->options.prompts;
    const pare_rollout_options *rollout = &job->options.rollout;
    const pare_policy_loss_options *names = &job->options.loss;
    const struct policy_loss *loss = &job->rule.loss;
    uint64_t reward;
    TRY(reward_hash(&reward, &job->reward));
    const struct json_entry entries[] = {
        {"reward", json_hash(reward)},
        {"system", json_printable(prompts->system)},
        {"prompt-template", json_printable(prompts->prompt_template)},
        {"answer-field", json_printable(prompts->answer_field)},
        {"no-chat", json_boolean(prompts->no_chat)},
        {"max-prompt-tokens", json_count(prompts->max_tokens)},
        {"rollout", json_string(rollout->format)},
        {"rollout-bf16-first-layers", json_count(rollout->first_layers.value)},
        {"rollout-bf16-last-layers", json_count(rollout->last_layers.value)},
        {"group-size", json_count(rollout->group_size)},
        {"max-tokens", json_count(rollout->max_tokens)},
        {"temperature", json_real(rollout->temperature.value)},
        {"eval-temperature", json_real(rollout->eval_temperature.value)},
        {"updates", json_count(job->options.updates)},
        {"no-leave-one-out", json_boolean(names->no_leave_one_out)},
        {"no-normalize-rewards", json_boolean(names->no_normalize_rewards)},
        {"ratio-clip-min", json_real(loss->clip_low)},
        {"ratio-clip-max", json_real(loss->clip_high)},
        {"ratio-clip-c", json_real(loss->dual_clip)},
        {"kl-penalty", json_real(loss->kl_weight)},
        {"kl-type", json_string(names->kl_type)},
        {"average", json_string(names->average)},
        {"importance-sampling", json_string(names->importance_sampling)},
        {"importance-min", json_real(loss->least_weight)},
        {"importance-max", json_real(loss->most_weight)},
        {"mask-truncated", json_boolean(names->mask_truncated)},
    };
    return json_put_all(identity, entries, COUNT_OF(entries));
}

json_t *grpo_record(size_t step, double rate, struct episode_sums episodes,
                    const struct update_figures *figures) {
    const struct json_entry entries[] = {
        {"step", json_integer((json_int_t)step)},
        {"reward", json_real(episodes.reward / episodes.count)},
        {"length", json_real(episodes.length / episodes.count)},
        {"truncated", json_real(episodes.truncated / episodes.count)},
        {"idle", json_real((double)figures->idle_episodes / episodes.count)},
        {"loss", json_real(figures->loss)},
        {"lr", json_real(rate)},
        {"grad_norm", json_real(figures->grad_norm)},
        {"kl", json_real(figures->kl)},
        {"entropy", json_real(figures->entropy)},
        {"clipped", json_real(figures->clipped)},
        {"sampling_importance_ratio", json_real(figures->importance)},
        {"token_mult_prob_error", json_real(figures->probability_error)},
        {"gen_kl_error", json_real(figures->sampler_kl)},
        {"tokens", json_integer((json_int_t)episodes.length)},
        {"packed_tokens", json_integer((json_int_t)figures->tokens)},
        {"reward_timeouts", json_integer((json_int_t)episodes.timeouts)},
    };
    json_t *record = json_object();
    if (json_put_all(record, entries, COUNT_OF(entries)) == PARE_OK)
        return record;
    json_decref(record);
    return NULL;
}

static pare_grpo_step step_of(const json_t *record) {
    return (pare_grpo_step){
        .reward = number_at(record, "reward"),
        .length = number_at(record, "length"),
        .loss = number_at(record, "loss"),
        .entropy = number_at(record, "entropy"),
        .kl = number_at(record, "kl"),
        .token_mult_prob_error = number_at(record, "token_mult_prob_error"),
        .gen_kl_error = number_at(record, "gen_kl_error"),
    };
}

static pare_reward_score score_of(const json_t *record, size_t step) {
    return (pare_reward_score){step, number_at(record, "held_out_reward"),
                               number_at(record, "held_out_length")};
}

pare_status grpo_describe(pare_reinforcement **result, const struct outcome *outcome) {
    const json_t *summary = outcome->summary;
    size_t records = json_array_size(outcome->history), kept = count_at(summary, "kept_step");
    pare_reinforcement *own = *result =
        mem_alloc(1, sizeof *own + records * (sizeof(pare_grpo_step) + sizeof(pare_reward_score)));
    if (!own)
        return PARE_NO_MEMORY;
    pare_reward_score *scores = (pare_reward_score *)(own + 1);
    pare_grpo_step *history = (pare_grpo_step *)(scores + records);
    *own = (pare_reinforcement){
        .history = history,
        .lr = number_at(json_field(summary, "course"), "lr"),
        .trainable_parameters = count_at(summary, "trainable_parameters"),
        .resumed_from = outcome->resumed_from,
        .memory_bytes = outcome->memory_bytes,
        .scores = scores,
        .kept_step = kept,
        .merge_was_measured = json_field(summary, "merge"),
        .merged = score_of(json_field(summary, "merge"), kept),
    };
    for (size_t i = 0; i < records; i++) {
        const json_t *record = json_array_get(outcome->history, i);
        own->tokens += count_at(record, "tokens");
        own->reward_timeouts += count_at(record, "reward_timeouts");
        if (json_field(record, "loss"))
            history[own->steps++] = step_of(record);
        else
            scores[own->score_count++] = score_of(record, count_at(record, "step"));
    }
    own->seconds_per_step = outcome->seconds / fmax((double)(own->steps - own->resumed_from), 1);
    return PARE_OK;
}
