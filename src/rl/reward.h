/* What a completion is worth. */
#ifndef PARE_RL_REWARD_H
#define PARE_RL_REWARD_H

#include "base/json.h"
#include "text/buffer.h"
#include "text/tokens.h"

/* All text is valid UTF-8. */
struct attempt {
    struct span completion;
    bool finished;            /* it ended of itself, and not at the limit of tokens */
    const json_t *prompt;     /* a list of messages, or a string */
    const json_t *answer;     /* a string; NULL only if the reward needs none */
    const json_t *row;        /* all fields of its record */
    const struct tokens *ids; /* of the completion, with any stop id; may be NULL */
};

struct reward {
    const char *name; /* "math", "exact", or a command for /bin/sh */
    double seconds;   /* that a command may take for one completion */
    const pare_reporter *reporter;
};

/* Refuses a name that is neither built in nor begins with a program that can be found. */
pare_status reward_check(const struct reward *reward);

/* Of the name and, for a command, of the files that its words name. */
pare_status reward_hash(uint64_t *hash, const struct reward *reward);

bool reward_needs_answer(const struct reward *reward);

/* Whether an answer is a sentence that `math` would compare whole, which is seldom what was meant.
 */
bool reward_doubts_answer(const struct reward *reward, const json_t *answer);

/* Refuses the answer of a record, which may be NULL, if no completion could be graded by it. */
pare_status reward_check_answer(const struct reward *reward, const json_t *answer);

/* Fills in a finite value for each attempt. One whose check runs out of time gets 0, and adds to
 * *timeouts. */
pare_status reward_grade(double *values, size_t *timeouts, const struct reward *reward,
                         const struct attempt *attempts, size_t count);

#endif
