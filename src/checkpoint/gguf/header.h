/* The header of a new file: first its keys, then its table of tensors. */
#ifndef PARE_CHECKPOINT_GGUF_HEADER_H
#define PARE_CHECKPOINT_GGUF_HEADER_H

#include "checkpoint/gguf/file.h"

enum {
    MOST_CAVEATS = 4
};

/* After a failure it takes nothing more, and header_finish returns that failure. */
struct header {
    struct buffer bytes;
    uint64_t keys, tensors;
    const char *prefix; /* of the keys that follow */
    pare_status status;
    /* Where llama.cpp will not do quite what the source does. */
    const char *caveats[MOST_CAVEATS];
    size_t caveat_count;
};

void header_begin(struct header *header);
pare_status header_finish(struct header *header);

void header_u32(struct header *header, const char *key, size_t value);
void header_f32(struct header *header, const char *key, double value);
void header_bool(struct header *header, const char *key, bool value);
void header_text(struct header *header, const char *key, struct span text);
void header_name(struct header *header, const char *key, const char *name);
void header_copy(struct header *header, const struct gguf_entry *entry);

/* Its elements follow, through the two calls after it. */
void header_array(struct header *header, const char *key, enum gguf_kind kind, size_t count);
void header_add_bytes(struct header *header, const void *data, size_t size);
void header_add_text(struct header *header, struct span text);

void header_tensor(struct header *header, const struct gguf_tensor *tensor);

void header_caveat(struct header *header, const char *message);

#endif
