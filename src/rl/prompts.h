/* The prompts of a run. They wait in a nameless file, so memory hardly follows their number. */
#ifndef PARE_RL_PROMPTS_H
#define PARE_RL_PROMPTS_H

#include "rl/question.h"
#include "rl/reward.h"
#include "store/data_query.h"

struct prompt {
    uint64_t offset, hash; /* the second is of its tokens */
    uint32_t length;       /* in tokens */
    uint32_t record_bytes;
};

struct prompt_list {
    struct prompt *items;
    size_t count, capacity;
};

/* Zeroed, it may be closed. */
struct prompts {
    struct prompt_list training, held_out;
    uint64_t training_hash, held_out_hash;
    size_t longest; /* in tokens */
    bool has_file;
    int file;
    uint64_t bytes;
};

struct prompt_request {
    struct data_query data, eval_data; /* the second may have no name */
    size_t count;                      /* the most to train on; 0 for all */
    size_t held_out_count;             /* the most to hold out */
    bool held_out_is_default;          /* and so gives way to short data */
    size_t most_tokens;                /* a longer prompt is dropped */
    struct phrasing phrasing;
    const struct reward *reward;
};

/* Without `eval_data`, it sets prompts aside by their hashes, with all of their repeats. Says what
 * was used and dropped, and fails if nothing is left to train on. */
pare_status prompts_open(struct prompts *prompts, const struct prompt_request *request);
void prompts_close(struct prompts *prompts);

/* Appends the prompt's tokens as a row, and an object with its `prompt`, `answer` and `row`. */
pare_status prompts_fetch(const struct prompts *prompts, const struct prompt *prompt,
                          struct rows *rows, json_t *records);

#endif
