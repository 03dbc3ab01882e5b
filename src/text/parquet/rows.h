/* The rows of a Parquet file as JSON objects, put together from their columns. */
#ifndef PARE_TEXT_PARQUET_ROWS_H
#define PARE_TEXT_PARQUET_ROWS_H

#include "base/json.h"
#include "text/parquet/column.h"

/* Zeroed, it may be closed. */
struct parquet_rows {
    struct parquet_file file;
    struct column *columns;
    struct column_chunk *chunks;
    size_t rows_left;  /* in this row group */
    size_t bytes_left; /* that this row may take */
};

/* Chooses among the top fields. */
struct field_filter {
    bool (*wants)(const void *user, struct span name); /* NULL for all */
    const void *user;
};

/* Borrows the path and the descriptor. */
pare_status parquet_open(struct parquet_rows *rows, const char *path, int fd, uint64_t size,
                         struct field_filter filter);
void parquet_close(struct parquet_rows *rows);

/* *row is the caller's, also on failure, and NULL after the last. A field that is not wanted is
 * `true`, so that a message can still list it. */
pare_status parquet_next(struct parquet_rows *rows, json_t **row);

#endif
