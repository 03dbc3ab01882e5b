/* The records of a data name, documents and chats alike, as tokens. */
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
    size_t part;   /* of the latest record */
    size_t *given; /* the tokens that each part was encoded to */
    struct record record;
    struct chat_row row;
    struct chat_template *chat_template;
    bool sought_template;
    struct rendering rendering;
    struct answers answers;
    struct token_border *borders;
    size_t target_capacity, border_capacity;
};

/* The reader is to be closed on failure too. */
pare_status records_open(struct record_reader *reader, const struct data_query *query,
                         enum text_split split);
void records_close(struct record_reader *reader);

/* Reads and checks a record, without tokenizing it. In a blend, it is from the part that is
 * furthest behind its share of the tokens, and there is none once that part has run out. */
pare_status records_next(struct record_reader *reader, bool *found);
pare_status records_next_of(struct record_reader *reader, size_t part, bool *found);

/* After the last record: says which part ended a blend. */
void records_report_end(const struct record_reader *reader, const pare_reporter *reporter);

/* Sets `tokens` and `is_target`. `special` is as for tokenizer_encode, but a chat has only the
 * special tokens that its template writes, and stored ids gain only an opening that they lack. */
pare_status records_encode(struct record_reader *reader, bool special);

#endif
