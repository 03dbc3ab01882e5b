/* Some rows on the walker, with any number of streams of them, of any width up to the model's. */
#ifndef PARE_PRUNE_COURSE_H
#define PARE_PRUNE_COURSE_H

#include "fit/matrices.h"
#include "model/narrowing.h"
#include "model/roster.h"

/* Zeroed, it may be closed. */
struct course {
    struct walk walk;
    struct walker walker;
    struct activations source; /* the model's own stream, which starts at the embedding */
    size_t passed;             /* the blocks that it has been through */
    size_t tokens, longest;    /* of all rows, and of one */
    struct range own;          /* the rows that this rank takes, where no block is run */
};

/* `meter` and `comm` may be NULL, as in a walk. */
pare_status course_open(struct course *course, struct model *model, const struct rows *rows,
                        size_t row_count, size_t batch_rows, struct meter *meter,
                        struct comm *comm);
void course_close(struct course *course);

/* Takes the source's stream on, until it has passed so many blocks. */
pare_status course_advance(struct course *course, size_t blocks);

/* These two open `to` anew. The second multiplies by `map`, which is [from's width, width]. */
pare_status course_copy(const struct course *course, struct activations *to,
                        const struct activations *from, struct selection channels);
pare_status course_map(const struct course *course, struct activations *to,
                       const struct activations *from, const float *map, size_t width);

static inline struct selection all_of(const struct activations *stream) {
    return (struct selection){.count = stream->width};
}

/* The course's walker, on another stream. */
struct walker course_walker(const struct course *course, struct activations *stream);

/* The block must be loaded. */
pare_status course_run(const struct course *course, struct activations *stream,
                       const struct block *block);

/* One row, as it has gone through a block, or no more tokens than that through a part. */
struct passage {
    size_t first, tokens;
    float *inner;        /* the visitor may destroy it; NULL for a block with parts */
    const float *scored; /* what Minitron scores the inner channels by */
    const float *output; /* the stream; NULL for a part */
    /* For a part, in host memory: its tokens, and its weight for each. */
    const uint32_t *places;
    const float *shares;
};

typedef pare_status passage_visitor(void *user, const struct passage *passage);

/* Shows this rank's rows one by one, so that batches change no sum. */
pare_status course_watch(const struct course *course, struct activations *stream,
                         const struct block *block, passage_visitor *visit, void *user);

/* Shows the tokens of its own rows that the roster lists for a part, and leaves the stream as it
 * is. No passage has tokens from both halves of the rows. */
pare_status course_watch_part(const struct course *course, const struct roster *roster,
                              struct block *part, passage_visitor *visit, void *user);

/* Fetches one row's tokens. */
pare_status stream_rows(float **values, const struct activations *stream, size_t first,
                        size_t tokens);

#endif
