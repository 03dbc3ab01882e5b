#include "text/row_packer.h"

#include <string.h>

#include "base/size.h"

static size_t room_in(const struct row_packer *packer, const struct sequences *row) {
    return packer->length - row->rows.tokens.count;
}

/* A row that holds only the last token of one document and the first of another teaches nothing. */
static pare_status emit(struct row_packer *packer, struct sequences *row) {
    if (!row_packer_is_done(packer) && count_targets(row->is_target, row->rows.tokens.count)) {
        TRY(corpus_add(packer->corpus, row));
        packer->rows++;
    }
    sequences_clear(row);
    return PARE_OK;
}

size_t row_packer_stream_room(const struct row_packer *packer) {
    return room_in(packer, &packer->stream);
}

/* Rows leave in the order in which they were opened, so the first N hold the first records. */
static pare_status close_oldest(struct row_packer *packer) {
    TRY(emit(packer, packer->open));
    struct sequences emptied = packer->open[0];
    memmove(packer->open, packer->open + 1, --packer->open_count * sizeof emptied);
    packer->open[packer->open_count] = emptied;
    return PARE_OK;
}

static pare_status close_full_rows(struct row_packer *packer) {
    while (packer->open_count && !room_in(packer, packer->open))
        TRY(close_oldest(packer));
    return PARE_OK;
}

static pare_status open_row(struct row_packer *packer) {
    if (packer->open_count == OPEN_ROWS)
        TRY(close_oldest(packer));
    packer->open_count++;
    return PARE_OK;
}

/* A full row of the stream takes its turn behind the open ones. */
static pare_status queue_stream_row(struct row_packer *packer) {
    TRY(open_row(packer));
    struct sequences empty = packer->open[packer->open_count - 1];
    packer->open[packer->open_count - 1] = packer->stream;
    packer->stream = empty;
    return close_full_rows(packer);
}

pare_status row_packer_stream(struct row_packer *packer, struct example example) {
    struct sequences *row = &packer->stream;
    for (size_t done = 0; done < example.count;) {
        size_t piece = size_min(example.count - done, room_in(packer, row));
        TRY(sequences_append(row, example.ids + done,
                             example.is_target ? example.is_target + done : NULL, piece));
        done += piece;
        if (!room_in(packer, row))
            TRY(queue_stream_row(packer));
    }
    return PARE_OK;
}

/* The oldest of the open rows with the least room that is at least `count`; else open_count. */
static size_t best_fit(const struct row_packer *packer, size_t count) {
    size_t best = packer->open_count, least = SIZE_MAX;
    for (size_t i = 0; i < packer->open_count; i++) {
        size_t room = room_in(packer, &packer->open[i]);
        if (room >= count && room < least) {
            best = i;
            least = room;
        }
    }
    return best;
}

static pare_status add_chat(struct row_packer *packer, struct example chat) {
    size_t index = best_fit(packer, chat.count);
    if (index == packer->open_count) {
        TRY(open_row(packer));
        index = packer->open_count - 1;
    }
    TRY(sequences_append(&packer->open[index], chat.ids, chat.is_target, chat.count));
    return close_full_rows(packer);
}

pare_status row_packer_add(struct row_packer *packer, struct example example) {
    return example.is_target ? add_chat(packer, example) : row_packer_stream(packer, example);
}

bool row_packer_has_room(const struct row_packer *packer, struct example example) {
    bool streaming = packer->stream.rows.count > 0;
    if (packer->rows + packer->open_count + streaming < packer->limit)
        return true;
    return example.is_target ? best_fit(packer, example.count) < packer->open_count : streaming;
}

pare_status row_packer_finish(struct row_packer *packer) {
    while (packer->open_count)
        TRY(close_oldest(packer));
    return emit(packer, &packer->stream);
}

void row_packer_free(struct row_packer *packer) {
    sequences_free(&packer->stream);
    for (size_t i = 0; i < OPEN_ROWS; i++)
        sequences_free(&packer->open[i]);
}
