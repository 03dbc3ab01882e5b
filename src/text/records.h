/* The records of a data file, documents and chats alike, as tokens. */
#ifndef PARE_TEXT_RECORDS_H
#define PARE_TEXT_RECORDS_H

#include "text/chat/answers.h"
#include "text/chat/shapes.h"
#include "text/dataset.h"
#include "text/tokenizer.h"

/* An object with both a "text" and a chat is a chat only to those who learn, and only if the model
 * has a template. */
enum record_use {
    READ_TOKENS,
    LEARN_ANSWERS,
    LEARN_WHOLE_CHATS,
};

/* Set the first three fields, and zero the rest. */
struct record_reader {
    struct tokenizer *tokenizer; /* beside which the chat template is sought, at the first chat */
    enum record_use use;
    int32_t eos; /* that a joined prompt and completion learn to end with; may be NO_TOKEN */

    /* The latest record. */
    bool is_chat, is_empty;
    struct tokens tokens;
    bool *is_target; /* for a chat that is to be learned */

    struct dataset *dataset;
    struct record record;
    struct chat_row row;
    struct chat_template *chat_template;
    bool sought_template;
    struct rendering rendering;
    struct answers answers;
    struct token_border *borders;
    size_t target_capacity, border_capacity;
};

pare_status records_open(struct record_reader *reader, const char *path, enum text_split split);
void records_close(struct record_reader *reader);

/* Reads and checks a record, without tokenizing it. */
pare_status records_next(struct record_reader *reader, bool *found);

/* Sets `tokens` and `is_target`. `special` is as for tokenizer_encode, but a chat has only the
 * special tokens that its template writes. */
pare_status records_encode(struct record_reader *reader, bool special);

#endif
