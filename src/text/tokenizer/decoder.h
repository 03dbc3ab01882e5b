/* From the texts of tokens back to one text. */
#ifndef PARE_TEXT_TOKENIZER_DECODER_H
#define PARE_TEXT_TOKENIZER_DECODER_H

#include "text/tokenizer/steps.h"

/* Strings, end to end. A zeroed list is empty and ready. */
struct strings {
    struct buffer text;
    size_t *ends;
    size_t count, capacity;
};

pare_status strings_append(struct strings *strings, struct span string);
void strings_free(struct strings *strings);

enum decoding_kind {
    DECODE_BYTE_LEVEL,
    DECODE_BYTE_FALLBACK,
    DECODE_FUSE,
    DECODE_METASPACE,
    DECODE_REPLACE,
    DECODE_STRIP,
    DECODE_JOIN, /* with spaces, where the file has no decoder */
};

struct decoding {
    enum decoding_kind kind;
    struct step step;   /* Replace's rewrite, Metaspace's prefix, or only Strip's `content` */
    size_t start, stop; /* the most that Strip takes from either end */
};

struct decoder {
    struct decoding items[MOST_PARTS];
    size_t count;
};

/* Fills a zeroed decoder, which must be freed even after a failure. */
pare_status decoder_read(struct decoder *decoder, struct arena *arena, const json_t *component);
void decoder_free(struct decoder *decoder);

/* Afterwards strings->text is the decoded text. */
pare_status decoder_run(const struct decoder *decoder, struct strings *strings);

#endif
