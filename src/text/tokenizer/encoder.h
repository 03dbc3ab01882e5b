/* The pre-tokenizer and the model, run together and shared among threads. */
#ifndef PARE_TEXT_TOKENIZER_ENCODER_H
#define PARE_TEXT_TOKENIZER_ENCODER_H

#include "text/tokenizer/bpe.h"
#include "text/tokenizer/steps.h"

struct encoder {
    const struct steps *pre_tokenizer;
    const struct bpe *bpe;
    struct lane *lanes; /* one for each thread */
    size_t lane_count;
    struct piece *batch;
};

pare_status encoder_init(struct encoder *encoder, const struct steps *pre_tokenizer,
                         const struct bpe *bpe, int threads);
void encoder_free(struct encoder *encoder);

/* Appends the ids of normalized text that holds no added tokens. */
pare_status encoder_run(struct encoder *encoder, struct tokens *out, struct piece text);

#endif
