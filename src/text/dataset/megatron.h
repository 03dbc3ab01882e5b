/* Megatron's indexed datasets. PREFIX.bin holds bare ids. PREFIX.idx holds this header, and then,
 * little-endian and unaligned, three arrays:
 *
 *     int32 lengths[sequences]     in tokens
 *     int64 offsets[sequences]     in bytes
 *     int64 borders[documents + 1] in sequences
 */
#ifndef PARE_TEXT_DATASET_MEGATRON_H
#define PARE_TEXT_DATASET_MEGATRON_H

#include "text/tokens.h"

#define MEGATRON_MAGIC "MMIDIDX\0\0"
#define MEGATRON_VERSION 1

struct __attribute__((packed)) megatron_header {
    char magic[sizeof MEGATRON_MAGIC - 1];
    uint64_t version;
    uint8_t type;
    uint64_t sequences, borders;
};

enum megatron_type {
    MEGATRON_UINT8 = 1,
    MEGATRON_INT8,
    MEGATRON_INT16,
    MEGATRON_INT32,
    MEGATRON_INT64,
    MEGATRON_UINT16 = 8,
};

struct megatron_writer;

/* Both files appear with megatron_publish. The writer is to be closed on failure too. */
pare_status megatron_create(struct megatron_writer **opened, const char *prefix, size_t vocabulary,
                            bool overwrite);
pare_status megatron_add(struct megatron_writer *writer, const struct tokens *document);
pare_status megatron_publish(struct megatron_writer *writer);
void megatron_close(struct megatron_writer *writer);

#endif
