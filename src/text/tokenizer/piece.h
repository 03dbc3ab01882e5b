/* A stretch of the text on its way to becoming tokens. */
#ifndef PARE_TEXT_TOKENIZER_PIECE_H
#define PARE_TEXT_TOKENIZER_PIECE_H

#include "text/buffer.h"

struct piece {
    struct span span;
    /* How many of its leading bytes stem from the input's first character. Metaspace's scheme
     * "first" marks the pieces that have any. */
    size_t head;
};

static inline struct piece piece_slice(struct piece piece, size_t start, size_t end) {
    return (struct piece){span_slice(piece.span, start, end),
                          size_min(piece.head, end) - size_min(piece.head, start)};
}

#endif
