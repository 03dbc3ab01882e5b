/* Puts documents and chats, as they come, into the rows of a corpus. */
#ifndef PARE_TEXT_ROW_PACKER_H
#define PARE_TEXT_ROW_PACKER_H

#include "text/corpus.h"

/* The rows that wait for a chat to fit. */
#define OPEN_ROWS ((size_t)32)

/* One tokenized document or chat, borrowed. */
struct example {
    const int32_t *ids;
    const bool *is_target; /* NULL for a document, all of which is learned */
    size_t count;
};

/* Set the first three fields, and zero the rest. */
struct row_packer {
    struct corpus *corpus;
    size_t length; /* of a row */
    size_t limit;  /* of rows; it changes none of those that are made */
    size_t rows;   /* made so far */
    struct sequences stream, open[OPEN_ROWS];
    size_t open_count;
};

/* A document continues the stream, which is cut into full rows. A chat, of at most a row's length,
 * goes whole into the open row that it fills best. */
pare_status row_packer_add(struct row_packer *packer, struct example example);

/* Continues the stream with any example, and gives the room in its last row. */
pare_status row_packer_stream(struct row_packer *packer, struct example example);
size_t row_packer_stream_room(const struct row_packer *packer);

/* Whether the example, or a document's beginning, would be within the limit if it were the last. */
bool row_packer_has_room(const struct row_packer *packer, struct example example);

static inline bool row_packer_is_done(const struct row_packer *packer) {
    return packer->rows == packer->limit;
}

/* Makes rows of what is still open. */
pare_status row_packer_finish(struct row_packer *packer);
void row_packer_free(struct row_packer *packer);

#endif
