#include "train/shard.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "backend/training.h"
#include "checkpoint/tensor_writer.h"
#include "train/placement.h"

#define MOMENTS "moments"
#define FP8_RECORD "fp8_record"

/* The checksum chains the hashes of such runs, so their size is part of the format. */
#define RUN_BYTES (4 * MIB)

static size_t tensor_count(const struct shard *shard) {
    return shard->parameters->count +
           (shard->optimizer ? 1 + (shard->parameters->fp8.record != NULL) : 0);
}

static struct slice slice_in(const struct shard *shard, size_t index) {
    return slice_of(&shard->parameters->items[index], shard->index, shard->count);
}

/* Of the first `count` values of a parameter, or of its slice. */
static size_t moments_of(const struct shard *shard, size_t index, size_t count) {
    return shard->parameters->items[index].frozen
               ? 0
               : moment_bytes(count, shard->optimizer->settings.narrow);
}

static struct tensor flat(const char *name, enum dtype dtype, size_t count) {
    return (struct tensor){.name = name,
                           .dtype = dtype,
                           .rank = 1,
                           .shape = {count},
                           .bytes = count * (dtype == DTYPE_F32 ? sizeof(float) : 1)};
}

/* One without bytes is left out of the file. */
static struct tensor layout_of(const struct shard *shard, size_t index) {
    const struct parameters *parameters = shard->parameters;
    if (index > parameters->count)
        return flat(FP8_RECORD, DTYPE_F32, parameters->fp8.record_floats);
    if (index == parameters->count) {
        size_t bytes = 0;
        for (size_t i = 0; i < parameters->count; i++)
            bytes += moments_of(shard, i, slice_in(shard, i).room);
        return flat(MOMENTS, DTYPE_U8, bytes);
    }
    const struct parameter *parameter = &parameters->items[index];
    struct tensor layout = flat(parameter->name, DTYPE_F32, slice_in(shard, index).count);
    if (layout.shape[0] == parameter_count(parameter)) {
        layout.rank = 2;
        layout.shape[0] = parameter->rows;
        layout.shape[1] = parameter->columns;
    }
    return layout;
}

static pare_status fetch_run(uint8_t *run, const struct shard *shard, size_t index, size_t first,
                             size_t bytes) {
    const struct parameters *parameters = shard->parameters;
    if (index < parameters->count)
        return RUN(parameters->model->backend, download, run,
                   (uint8_t *)parameters->items[index].own.values + first, bytes);
    if (index == parameters->count)
        return optimizer_read(shard->optimizer, run, first, bytes);
    memcpy(run, (uint8_t *)parameters->fp8.record + first, bytes);
    return PARE_OK;
}

static pare_status write_tensors(struct tensor_writer *writer, uint64_t *checksum,
                                 const char *folder, const struct shard *shard, uint8_t *run) {
    for (size_t i = 0; i < tensor_count(shard); i++) {
        struct tensor layout = layout_of(shard, i);
        if (layout.bytes)
            TRY(tensor_writer_declare(writer, &layout));
    }
    TRY(tensor_writer_start(writer, folder));
    for (size_t i = 0; i < tensor_count(shard); i++) {
        struct tensor layout = layout_of(shard, i);
        for (size_t at = 0; at < layout.bytes; at += RUN_BYTES) {
            size_t bytes = size_min(RUN_BYTES, layout.bytes - at);
            TRY(fetch_run(run, shard, i, at, bytes));
            *checksum = XXH3_64bits_withSeed(run, bytes, *checksum);
            TRY(tensor_writer_append(writer, layout.name, run, bytes));
        }
    }
    return tensor_writer_finish(writer);
}

pare_status shard_write(uint64_t *checksum, const char *folder, const struct shard *shard) {
    struct tensor_writer *writer = NULL;
    uint8_t *run;
    *checksum = 0;
    TRY(ALLOC(run, RUN_BYTES));
    pare_status status = tensor_writer_open(&writer, UINT64_MAX);
    if (status == PARE_OK)
        status = write_tensors(writer, checksum, folder, shard, run);
    tensor_writer_close(writer);
    mem_free(run);
    return status;
}

/* What is not cut is in every shard, and each rank takes it from one. */
static bool gives_uncut(const struct shard *shard) {
    return shard->index == shard->parameters->comm->rank % shard->count;
}

/* The values of a parameter that this rank takes from the shard. */
struct overlap {
    size_t in_shard, in_own; /* where they begin */
    size_t count;
};

static struct overlap overlap_of(const struct shard *shard, size_t index) {
    const struct parameter *parameter = &shard->parameters->items[index];
    const struct slice theirs = slice_in(shard, index), own = parameter->own;
    size_t first = size_max(theirs.first, own.first);
    size_t end = size_min(theirs.first + theirs.count, own.first + own.count);
    if (end <= first || (!parameter_can_be_cut(parameter) && !gives_uncut(shard)))
        return (struct overlap){0};
    return (struct overlap){first - theirs.first, first - own.first, end - first};
}

bool shard_is_needed(const struct shard *shard) {
    for (size_t i = 0; i < shard->parameters->count; i++)
        if (overlap_of(shard, i).count)
            return true;
    return gives_uncut(shard);
}

static pare_status take_moments(const struct shard *shard, const uint8_t *stored) {
    for (size_t i = 0, first = 0; i < shard->parameters->count; i++) {
        struct overlap overlap = overlap_of(shard, i);
        TRY(optimizer_write(shard->optimizer, first + moments_of(shard, i, overlap.in_own),
                            stored + moments_of(shard, i, overlap.in_shard),
                            moments_of(shard, i, round_up(overlap.count, MOMENT_BLOCK))));
        stored += moments_of(shard, i, slice_in(shard, i).room);
        first += moments_of(shard, i, shard->parameters->items[i].own.room);
    }
    return PARE_OK;
}

static pare_status take_tensor(const struct shard *shard, size_t index,
                               const struct tensor *tensor) {
    const struct parameters *parameters = shard->parameters;
    if (index == parameters->count)
        return take_moments(shard, tensor->data);
    if (index > parameters->count) {
        memcpy(parameters->fp8.record, tensor->data, tensor->bytes);
        return PARE_OK;
    }
    struct overlap overlap = overlap_of(shard, index);
    return RUN(parameters->model->backend, upload,
               parameters->items[index].own.values + overlap.in_own,
               tensor->data + overlap.in_shard * sizeof(float), overlap.count * sizeof(float));
}

static pare_status read_tensors(const struct tensor_set *set, const struct shard *shard,
                                const char *expected) {
    uint64_t checksum = 0;
    for (size_t i = 0; i < tensor_count(shard); i++) {
        struct tensor layout = layout_of(shard, i);
        if (!layout.bytes)
            continue;
        const struct tensor *tensor = tensor_set_find(set, layout.name);
        if (!tensor || tensor->dtype != layout.dtype || tensor->bytes != layout.bytes)
            return fail(PARE_BAD_INPUT, "the tensor %s is missing or has another size",
                        layout.name);
        for (size_t at = 0; at < layout.bytes; at += RUN_BYTES)
            checksum = XXH3_64bits_withSeed(tensor->data + at,
                                            size_min(RUN_BYTES, layout.bytes - at), checksum);
        TRY(take_tensor(shard, i, tensor));
    }
    if (!expected || strtoull(expected, NULL, 16) != checksum)
        return fail(PARE_BAD_INPUT, "its tensors do not match their checksum");
    return PARE_OK;
}

pare_status shard_read(const struct shard *shard, const char *folder, const char *checksum) {
    struct tensor_set *set;
    TRY(tensor_set_open(&set, folder));
    pare_status status = read_tensors(set, shard, checksum);
    tensor_set_close(set);
    return status;
}
