/* Lays episodes out in the micro-batches of every pass over them. The copies of a prompt go as a
 * *family*: where the model allows it, they branch from one copy of the prompt. */
#ifndef PARE_RL_MICRO_BATCHES_H
#define PARE_RL_MICRO_BATCHES_H

#include "rl/episodes.h"
#include "text/sequence_packing.h"
#include "train/learner.h"

struct batching {
    struct packing_rule rule;
    bool branches;
};

/* Zeroed, it may be freed. */
struct micro_batches {
    const struct episodes *episodes;
    const struct batching *batching;
    size_t *members; /* episodes, family after family */
    size_t *ends;    /* family i ends before members[ends[i]] */
    struct packs packs;

    /* The one in hand. */
    struct sequences sequences;
    size_t *trunks;
    size_t *targets; /* each as episode * max_tokens + its place in the completion */
    size_t target_count;
    int32_t *ids;
    bool *is_target;
    struct arena arena;
};

/* The least capacity that holds any one episode. */
size_t least_capacity(struct pad_multiples multiples, size_t longest_prompt, size_t max_tokens);

/* Of the episodes from `first` up to `end`, for those that are `chosen`. */
pare_status micro_batches_plan(struct micro_batches *batches, const struct episodes *episodes,
                               const struct batching *batching, const bool *chosen, size_t first,
                               size_t end);

/* Padding repeats a sequence's last token, and is never a target. */
pare_status micro_batches_take(struct micro_batches *batches, size_t index);
void micro_batches_free(struct micro_batches *batches);

#endif
