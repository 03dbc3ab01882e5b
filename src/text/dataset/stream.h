/* The bytes of a file or a pipe, unpacked if they are compressed with gzip or zstd. */
#ifndef PARE_TEXT_DATASET_STREAM_H
#define PARE_TEXT_DATASET_STREAM_H

#include <stddef.h>

#include "base/error.h"

struct stream;

/* Borrows `path`. A stream that failed to open is to be closed too. */
pare_status stream_open(struct stream **stream, const char *path);
void stream_close(struct stream *stream);

/* Gives fewer than `size` bytes only at the end. */
pare_status stream_read(struct stream *stream, void *data, size_t size, size_t *count);

/* For formats that are read out of order: the descriptor of an uncompressed regular file. */
pare_status stream_as_file(const struct stream *stream, const char *format, int *fd,
                           uint64_t *size);

#endif
