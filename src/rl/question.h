/* A record of GRPO's data: what the model is asked, and the answer that it is graded by. */
#ifndef PARE_RL_QUESTION_H
#define PARE_RL_QUESTION_H

#include "text/chat/shapes.h"
#include "text/tokenizer.h"

/* Where a frame takes the prompt: at its first {} that is no argument, as that of \boxed{} is. NULL
 * if it has none. */
const char *frame_mark(const char *frame);

struct phrasing {
    struct tokenizer *tokenizer;
    struct chat_template *chat_template; /* NULL to give the model the bare text */
    const char *system;                  /* for chats that have none; may be NULL */
    const char *frame;                   /* around the last user turn; may be NULL */
    const char *answer_field;            /* NULL for the usual ones */
    bool needs_answer;
};

/* Zeroed, it may be freed, and it may be used again and again before that. */
struct question {
    struct chat_row chat;
    json_t *answer; /* a string, or NULL */
    struct rendering rendering;
    struct tokens tokens;
};

/* `field` names the one that holds the prompt; NULL for the usual ones. */
pare_status question_read(struct question *question, json_t *fields, const char *field,
                          const struct phrasing *phrasing);

/* As a reward sees it: the messages, or the bare text. Borrowed. */
json_t *question_prompt(const struct question *question, const struct phrasing *phrasing);

void question_free(struct question *question);

#endif
