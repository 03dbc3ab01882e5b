/* The ways in which a page holds its levels and its values, each read one value at a time. */
#ifndef PARE_TEXT_PARQUET_ENCODINGS_H
#define PARE_TEXT_PARQUET_ENCODINGS_H

#include "text/parquet/footer.h"

/* The numbers are the format's. */
enum parquet_encoding {
    ENCODING_PLAIN = 0,
    ENCODING_OLD_DICTIONARY = 2,
    ENCODING_RUNS = 3,
    ENCODING_DELTAS = 5,
    ENCODING_DELTA_LENGTHS = 6,
    ENCODING_SHARED_PREFIXES = 7,
    ENCODING_DICTIONARY = 8,
    ENCODING_SPLIT_BYTES = 9,
};

/* Small numbers, in runs of one value and runs of packed bits. Set the first two fields. */
struct runs {
    struct bytes bytes;
    unsigned width;
    uint64_t left, value, index;
    struct span packed; /* without text in a run of one value */
};

uint64_t runs_next(struct runs *runs);

/* Integers, as packed differences. */
struct deltas {
    struct bytes bytes;
    uint64_t left, value, least_step;
    uint64_t parts, part_size, index; /* the parts of a block, and the place in the latest one */
    struct span widths, packed;       /* of the block's other parts; of this one */
    unsigned width;
    bool has_begun;
};

/* A number's bits, or a string. */
struct parquet_value {
    uint64_t bits;
    struct span text;
};

/* Set the first two fields, and zero the rest. */
struct values {
    enum parquet_type type;
    struct buffer latest; /* where strings share prefixes */
    size_t encoding;
    struct bytes bytes;
    uint64_t index;
    struct runs runs;
    struct deltas lengths, prefixes;
};

/* False if that type cannot have that encoding. With a dictionary, values are its indices. */
bool values_begin(struct values *values, size_t encoding, struct span page);

/* A string lasts until the next call. */
pare_status values_next(struct values *values, struct parquet_value *value);
bool values_are_spoiled(const struct values *values);

#endif
