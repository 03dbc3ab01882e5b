#include "train/metrics.h"

#include <fcntl.h>
#include <float.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/memory.h"
#include "train/tensorboard.h"

/* Not buffered, so that whoever follows the file sees each step at once. */
struct log {
    char path[PATH_MAX];
    int fd;
    uint64_t size;
};

struct metrics {
    struct log lines, events;
};

static pare_status log_start(struct log *log, const char *folder, const char *name) {
    TRY(path_join(log->path, folder, name));
    /* In place: a TensorBoard that has the file open goes on reading it after a resume. */
    log->fd = open(log->path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0666);
    return log->fd < 0 ? fail_errno("cannot create %s", log->path) : PARE_OK;
}

static pare_status log_append(struct log *log, const void *data, size_t size) {
    TRY(file_write_at(log->fd, data, size, log->size, log->path));
    log->size += size;
    return PARE_OK;
}

static pare_status log_close(struct log *log, pare_status status) {
    return log->fd < 0 ? status : file_finish(log->fd, status, log->path);
}

static pare_status start(struct metrics *metrics, const char *folder, const json_t *history) {
    metrics->lines.fd = metrics->events.fd = -1;
    TRY(log_start(&metrics->lines, folder, METRICS_LINES));
    TRY(log_start(&metrics->events, folder, METRICS_EVENTS));
    struct tensorboard_record version;
    tensorboard_version(&version);
    TRY(log_append(&metrics->events, version.bytes, version.size));
    for (size_t i = 0; i < json_array_size(history); i++)
        TRY(metrics_add(metrics, json_array_get(history, i)));
    return PARE_OK;
}

pare_status metrics_open(struct metrics **opened, const char *folder, const json_t *history) {
    TRY(ALLOC(*opened, 1));
    pare_status status = start(*opened, folder, history);
    if (status != PARE_OK) {
        status = metrics_close(*opened, status);
        *opened = NULL;
    }
    return status;
}

static pare_status add_line(struct log *lines, const json_t *record) {
    char *line = json_dumps(record, JSON_REAL_PRECISION(DBL_DIG));
    if (!line)
        return fail(PARE_NO_MEMORY, "out of memory while writing %s", lines->path);
    size_t length = strlen(line);
    line[length] = '\n';
    pare_status status = log_append(lines, line, length + 1);
    free(line);
    return status;
}

pare_status metrics_add(struct metrics *metrics, const json_t *record) {
    const json_t *step = json_field(record, "step"), *value;
    if (!json_is_integer(step))
        return fail(PARE_BAD_INPUT, "a record for %s has no step", metrics->lines.path);
    TRY(add_line(&metrics->lines, record));
    const char *name;
    json_object_foreach((json_t *)record, name, value) {
        if (value == step || !json_is_number(value))
            continue;
        struct tensorboard_record scalar;
        TRY(tensorboard_scalar(&scalar, (uint64_t)json_integer_value(step), name,
                               (float)json_number_value(value)));
        TRY(log_append(&metrics->events, scalar.bytes, scalar.size));
    }
    return PARE_OK;
}

pare_status metrics_close(struct metrics *metrics, pare_status status) {
    if (!metrics)
        return status;
    status = log_close(&metrics->events, log_close(&metrics->lines, status));
    mem_free(metrics);
    return status;
}
