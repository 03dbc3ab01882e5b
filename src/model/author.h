/* Has a teacher write documents and chats for a student to learn from, a chapter at a time. */
#ifndef PARE_MODEL_AUTHOR_H
#define PARE_MODEL_AUTHOR_H

#include "model/model.h"
#include "text/chat_template.h"
#include "text/corpus.h"
#include "text/tokenizer.h"

/* Zeroed, it is empty. No text is longer than a row. */
struct chapter {
    struct sequences texts; /* the chats come first */
    size_t chats;
};

/* Set the first group of fields, and zero the rest. */
struct author {
    struct model *teacher;
    struct tokenizer *tokenizer;
    size_t vocabulary; /* the ids that the student knows */
    const struct tokens *stop_ids;
    size_t length; /* of a row */
    bool train_on_prompts;
    pare_status (*on_token)(void *user, size_t prompt);
    void *user;

    struct chat_template *chat_template;
    struct rendering rendering;
    struct tokens user_header, user_stops; /* what opens the user's turn, and what ends it */
    size_t question_tokens;                /* the most; 0 if there are to be no chats */
};

/* `author` is to be closed on failure too. */
pare_status author_open(struct author *author, const pare_reporter *reporter);
void author_close(struct author *author);

/* Replaces `chapter` with up to `count` texts, which depend on the seed and the count alone. */
pare_status author_write(struct author *author, struct chapter *chapter, uint64_t seed,
                         size_t count);

#endif
