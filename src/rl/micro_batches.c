#include "rl/micro_batches.h"

size_t least_capacity(struct pad_multiples multiples, size_t longest_prompt, size_t max_tokens) {
    return round_up(longest_prompt + max_tokens + multiples.sequence - 1, multiples.pack);
}

static size_t prompt_length(const struct episodes *episodes, size_t episode) {
    return row_length(&episodes->prompts, episode / episodes->copies);
}

/* The tokens that a family shares. A branch needs the prompt's last token, which predicts its
 * first; and a trunk can take no padding, so it ends at a multiple. */
static size_t trunk_length(const struct micro_batches *batches, size_t episode) {
    size_t multiple = batches->batching->rule.multiples.sequence;
    return batches->batching->branches
               ? (prompt_length(batches->episodes, episode) - 1) / multiple * multiple
               : 0;
}

static size_t branch_length(const struct micro_batches *batches, size_t episode) {
    return round_up(prompt_length(batches->episodes, episode) - trunk_length(batches, episode) +
                        episode_length(batches->episodes, episode),
                    batches->batching->rule.multiples.sequence);
}

pare_status micro_batches_plan(struct micro_batches *batches, const struct episodes *episodes,
                               const struct batching *batching, const bool *chosen, size_t first,
                               size_t end) {
    size_t capacity = batching->rule.capacity, families = 0, count = 0, *lengths;
    *batches = (struct micro_batches){.episodes = episodes, .batching = batching};
    TRY(ARENA_ALLOC(&batches->arena, lengths, end - first));
    TRY(ARENA_ALLOC(&batches->arena, batches->members, end - first));
    TRY(ARENA_ALLOC(&batches->arena, batches->ends, end - first));
    TRY(ARENA_ALLOC(&batches->arena, batches->trunks, capacity));
    TRY(ARENA_ALLOC(&batches->arena, batches->targets, capacity));
    TRY(ARENA_ALLOC(&batches->arena, batches->ids, capacity));
    TRY(ARENA_ALLOC(&batches->arena, batches->is_target, capacity));
    for (size_t i = first; i < end; i++) {
        if (!chosen[i])
            continue;
        bool joins = families && trunk_length(batches, i) &&
                     batches->members[count - 1] / episodes->copies == i / episodes->copies &&
                     lengths[families - 1] + branch_length(batches, i) <= capacity;
        if (!joins)
            lengths[families++] = trunk_length(batches, i);
        lengths[families - 1] += branch_length(batches, i);
        batches->members[count++] = i;
        batches->ends[families - 1] = count;
    }
    return pack_sequences(&batches->packs, lengths, families, &batching->rule);
}

/* The episode's tokens from `first` up to `end`, as a sequence that continues `trunk`. */
static pare_status add_sequence(struct micro_batches *batches, size_t episode, size_t first,
                                size_t end, size_t trunk) {
    const struct episodes *episodes = batches->episodes;
    const struct tokens *completion = &episodes->completions[episode].tokens;
    const int32_t *prompt =
        episodes->prompts.tokens.ids + row_start(&episodes->prompts, episode / episodes->copies);
    size_t length = prompt_length(episodes, episode);
    for (size_t i = first; i < end; i++) {
        batches->ids[i - first] =
            i < length ? prompt[i] : completion->ids[size_min(i - length, completion->count - 1)];
        batches->is_target[i - first] = i >= length && i - length < completion->count;
        if (batches->is_target[i - first])
            batches->targets[batches->target_count++] = episode * episodes->max_tokens + i - length;
    }
    batches->trunks[batches->sequences.rows.count] = trunk;
    return sequences_append(&batches->sequences, batches->ids, batches->is_target, end - first);
}

/* The last family of a pack also takes the pack's padding. */
static pare_status add_family(struct micro_batches *batches, size_t family, bool is_last) {
    const struct rows *rows = &batches->sequences.rows;
    size_t first = family ? batches->ends[family - 1] : 0, end = batches->ends[family];
    size_t shared = trunk_length(batches, batches->members[first]), trunk = rows->count;
    if (shared)
        TRY(add_sequence(batches, batches->members[first], 0, shared, trunk));
    for (size_t i = first; i < end; i++) {
        size_t length = branch_length(batches, batches->members[i]), used = rows->tokens.count;
        if (is_last && i + 1 == end)
            length = round_up(used + length, batches->batching->rule.multiples.pack) - used;
        TRY(add_sequence(batches, batches->members[i], shared, shared + length, trunk));
    }
    return PARE_OK;
}

pare_status micro_batches_take(struct micro_batches *batches, size_t index) {
    const struct packs *packs = &batches->packs;
    sequences_clear(&batches->sequences);
    batches->target_count = 0;
    for (size_t i = pack_start(packs, index); i < packs->ends[index]; i++)
        TRY(add_family(batches, packs->items[i], i + 1 == packs->ends[index]));
    return PARE_OK;
}

void micro_batches_free(struct micro_batches *batches) {
    packs_free(&batches->packs);
    sequences_free(&batches->sequences);
    arena_free(&batches->arena);
}
