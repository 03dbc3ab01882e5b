/* What the post-processor puts around a single text. */
#ifndef PARE_TEXT_TOKENIZER_FRAME_H
#define PARE_TEXT_TOKENIZER_FRAME_H

#include "text/tokenizer/vocabulary.h"

struct frame {
    struct tokens before, after;
};

/* Fills a zeroed frame. */
pare_status frame_read(struct frame *frame, const struct vocabulary *vocabulary,
                       const json_t *post_processor);
void frame_free(struct frame *frame);

#endif
