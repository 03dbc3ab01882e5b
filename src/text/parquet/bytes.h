/* A cursor over bytes from a file. Running past the end sets a flag and gives zeros, so a parser
 * checks once, when it is done. */
#ifndef PARE_TEXT_PARQUET_BYTES_H
#define PARE_TEXT_PARQUET_BYTES_H

#include "text/buffer.h"

struct bytes {
    struct span rest;
    bool is_spoiled;
};

static inline void bytes_spoil(struct bytes *bytes) {
    *bytes = (struct bytes){SPAN(""), true};
}

/* Empty if fewer are left. */
static inline struct span bytes_take(struct bytes *bytes, uint64_t size) {
    if (size > bytes->rest.size) {
        bytes_spoil(bytes);
        return bytes->rest;
    }
    struct span taken = span_slice(bytes->rest, 0, size);
    bytes->rest = span_slice(bytes->rest, size, bytes->rest.size);
    return taken;
}

/* Little-endian, of up to eight bytes. */
static inline uint64_t bytes_fixed(struct bytes *bytes, size_t size) {
    struct span taken = bytes_take(bytes, size);
    uint64_t value = 0;
    for (size_t i = 0; i < taken.size; i++)
        value |= (uint64_t)(uint8_t)taken.text[i] << 8 * i;
    return value;
}

static inline uint64_t bytes_varint(struct bytes *bytes) {
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
        uint64_t byte = bytes_fixed(bytes, 1);
        value |= (byte & 0x7F) << shift;
        if (byte < 0x80)
            return value;
    }
    bytes_spoil(bytes);
    return 0;
}

static inline int64_t bytes_zigzag(struct bytes *bytes) {
    uint64_t value = bytes_varint(bytes);
    return (int64_t)((value >> 1) ^ -(value & 1));
}

#endif
