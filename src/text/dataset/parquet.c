#include "text/dataset/data_file.h"

static pare_status open_rows(struct data_file *file) {
    struct parquet_rows *rows;
    int fd;
    uint64_t size;
    TRY(stream_as_file(file->lines.stream, "Parquet", &fd, &size));
    TRY(ALLOC(rows, 1));
    file->state = rows;
    return parquet_open(rows, file->path, fd, size, file->filter);
}

static pare_status next_record(struct data_file *file) {
    file->line++;
    return data_file_locate(file, parquet_next(file->state, &file->fields));
}

static void close_rows(void *rows) {
    parquet_close(rows);
}

const struct data_format parquet_format = {next_record, open_rows, close_rows, "row"};
