#include "checkpoint/tensor_writer.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/json.h"
#include "base/utf8.h"
#include "checkpoint/safetensors.h"

struct slot {
    struct tensor tensor;
    size_t shard;
    uint64_t offset; /* within the shard's data */
    size_t written;
};

struct shard {
    const char *name, *path;
    uint64_t data_start, data_bytes;
};

struct tensor_writer {
    uint64_t shard_bytes, total_bytes;
    struct arena arena;
    struct slot *slots;
    size_t slot_count, slot_capacity;
    json_t *slot_numbers; /* by tensor name */
    struct shard *shards;
    size_t shard_count, shard_capacity;
    bool started;
    /* One shard is open at a time, so that their number is not bound by the limit on open files. */
    const struct shard *open_shard;
    int fd;
};

static pare_status add_shard(struct tensor_writer *writer) {
    TRY(RESERVE(writer->shards, writer->shard_capacity, writer->shard_count + 1));
    writer->shards[writer->shard_count++] = (struct shard){0};
    return PARE_OK;
}

pare_status tensor_writer_open(struct tensor_writer **writer, uint64_t shard_bytes) {
    TRY(ALLOC(*writer, 1));
    (*writer)->shard_bytes = shard_bytes;
    (*writer)->slot_numbers = json_object(); /* json_put reports a failure of this */
    pare_status status = add_shard(*writer);
    if (status != PARE_OK) {
        tensor_writer_close(*writer);
        *writer = NULL;
    }
    return status;
}

static pare_status declare(struct tensor_writer *writer, const struct tensor *layout) {
    const char *name = layout->name;
    if (writer->started)
        return fail(PARE_BAD_OPTION, "the files are already laid out");
    if (json_object_get(writer->slot_numbers, name))
        return fail(PARE_BAD_INPUT, "it is declared twice");
    if (utf8_valid_prefix(name, strlen(name)) != strlen(name) ||
        strcmp(name, SAFETENSORS_METADATA) == 0)
        return fail(PARE_BAD_INPUT, "safetensors does not allow this name");
    if (layout->rank > TENSOR_MAX_RANK)
        return fail(PARE_BAD_INPUT, "it has more than %d axes", TENSOR_MAX_RANK);

    struct tensor tensor = {.dtype = layout->dtype, .rank = layout->rank};
    memcpy(tensor.shape, layout->shape, tensor.rank * sizeof *tensor.shape);
    TRY(safetensors_measure(&tensor));
    if (tensor.bytes > INT64_MAX - SAFETENSORS_MAX_HEADER - writer->total_bytes)
        return fail(PARE_BAD_INPUT, "the size of the checkpoint overflows 64 bits");
    TRY(ARENA_PRINTF(&writer->arena, tensor.name, "%s", name));

    uint64_t filled = writer->shards[writer->shard_count - 1].data_bytes;
    if (filled && tensor.bytes && filled + tensor.bytes > writer->shard_bytes)
        TRY(add_shard(writer));
    TRY(RESERVE(writer->slots, writer->slot_capacity, writer->slot_count + 1));
    TRY(json_put(writer->slot_numbers, name, json_integer((json_int_t)writer->slot_count)));
    writer->slots[writer->slot_count++] = (struct slot){tensor, .shard = writer->shard_count - 1};
    writer->shards[writer->shard_count - 1].data_bytes += tensor.bytes;
    writer->total_bytes += tensor.bytes;
    return PARE_OK;
}

pare_status tensor_writer_declare(struct tensor_writer *writer, const struct tensor *layout) {
    return error_within(declare(writer, layout), "cannot write tensor %s", layout->name);
}

uint64_t tensor_writer_bytes(const struct tensor_writer *writer) {
    return writer->total_bytes;
}

/* The format forbids padding between tensors, so putting the widest types first is what aligns
 * each tensor to its element size. FP8 scales go before the larger codes, so that fewer offsets in
 * the header are long. */
static int by_place(const void *left, const void *right) {
    const struct slot *a = left, *b = right;
    size_t a_bits = dtype_bits(a->tensor.dtype), b_bits = dtype_bits(b->tensor.dtype);
    if (a->shard != b->shard)
        return a->shard < b->shard ? -1 : 1;
    if (a_bits != b_bits)
        return a_bits > b_bits ? -1 : 1;
    if (a->tensor.dtype != b->tensor.dtype)
        return strcmp(dtype_name(a->tensor.dtype), dtype_name(b->tensor.dtype));
    return strcmp(a->tensor.name, b->tensor.name);
}

static pare_status describe_slot(json_t *header, const struct slot *slot) {
    const struct tensor *tensor = &slot->tensor;
    uint64_t end = slot->offset + tensor->bytes;
    json_t *entry = json_pack("{s:s, s:[], s:[I,I]}", "dtype", dtype_name(tensor->dtype), "shape",
                              "data_offsets", (json_int_t)slot->offset, (json_int_t)end);
    TRY(json_put(header, tensor->name, entry));
    json_t *shape = json_object_get(entry, "shape");
    for (size_t axis = 0; axis < tensor->rank; axis++)
        TRY(json_push(shape, json_integer((json_int_t)tensor->shape[axis])));
    return PARE_OK;
}

/* Gives the shard's slots, which begin at *next, their offsets and their entries in `header`. */
static pare_status lay_out_shard(struct tensor_writer *writer, json_t *header, size_t shard,
                                 size_t *next) {
    TRY(json_put(header, SAFETENSORS_METADATA, json_pack("{s:s}", "format", "pt")));
    uint64_t offset = 0;
    for (; *next < writer->slot_count && writer->slots[*next].shard == shard; ++*next) {
        struct slot *slot = &writer->slots[*next];
        slot->offset = offset;
        offset += slot->tensor.bytes;
        TRY(describe_slot(header, slot));
        json_integer_set(json_object_get(writer->slot_numbers, slot->tensor.name),
                         (json_int_t)*next);
    }
    return PARE_OK;
}

static pare_status close_shard(struct tensor_writer *writer) {
    const struct shard *shard = writer->open_shard;
    writer->open_shard = NULL;
    return shard && close(writer->fd) != 0 ? fail_errno("cannot write %s", shard->path) : PARE_OK;
}

static pare_status open_shard(struct tensor_writer *writer, const struct shard *shard, int flags) {
    if (writer->open_shard == shard)
        return PARE_OK;
    TRY(close_shard(writer));
    writer->fd = open(shard->path, O_WRONLY | O_CLOEXEC | flags, 0666);
    if (writer->fd < 0)
        return fail_errno("cannot write %s", shard->path);
    writer->open_shard = shard;
    return PARE_OK;
}

static pare_status create_shard(struct tensor_writer *writer, struct shard *shard,
                                const json_t *header) {
    size_t used = json_dumpb(header, NULL, 0, JSON_COMPACT);
    size_t length = round_up(used, sizeof(uint64_t));
    if (length > SAFETENSORS_MAX_HEADER)
        return fail(PARE_BAD_INPUT, "%s would hold too many tensors; use smaller shards",
                    shard->path);
    shard->data_start = SAFETENSORS_LENGTH_BYTES + length;
    TRY(open_shard(writer, shard, O_CREAT | O_EXCL));
    /* Claiming the space now finds a full disk before the work. Not every file system can. */
    if (fallocate(writer->fd, 0, 0, (off_t)(shard->data_start + shard->data_bytes)) != 0 &&
        (errno == ENOSPC || errno == EDQUOT || errno == EFBIG))
        return fail_errno("cannot write %s", shard->path);

    char *start;
    TRY(ALLOC(start, shard->data_start));
    uint64_t stored_length = htole64(length);
    memcpy(start, &stored_length, sizeof stored_length);
    char *text = memset(start + SAFETENSORS_LENGTH_BYTES, ' ', length);
    pare_status status = used && json_dumpb(header, text, used, JSON_COMPACT) == used
                             ? file_write_at(writer->fd, start, shard->data_start, 0, shard->path)
                             : fail(PARE_NO_MEMORY, "out of memory while writing %s", shard->path);
    mem_free(start);
    return status;
}

static pare_status name_shard(struct tensor_writer *writer, size_t number, const char *folder) {
    struct shard *shard = &writer->shards[number];
    shard->name = SAFETENSORS_FILE;
    if (writer->shard_count > 1)
        TRY(ARENA_PRINTF(&writer->arena, shard->name, "model-%05zu-of-%05zu.safetensors",
                         number + 1, writer->shard_count));
    return ARENA_PRINTF(&writer->arena, shard->path, "%s/%s", folder, shard->name);
}

static pare_status write_index(const struct tensor_writer *writer, const char *folder) {
    char path[PATH_MAX];
    TRY(path_join(path, folder, SAFETENSORS_INDEX));
    json_t *index = json_pack("{s:{s:I}, s:{}}", "metadata", "total_size",
                              (json_int_t)writer->total_bytes, "weight_map");
    json_t *weight_map = json_object_get(index, "weight_map");
    pare_status status = PARE_OK;
    for (size_t i = 0; i < writer->slot_count && status == PARE_OK; i++) {
        const struct slot *slot = &writer->slots[i];
        status =
            json_put(weight_map, slot->tensor.name, json_string(writer->shards[slot->shard].name));
    }
    if (status == PARE_OK)
        status = json_write(path, index);
    json_decref(index);
    return status;
}

pare_status tensor_writer_start(struct tensor_writer *writer, const char *folder) {
    if (writer->started)
        return fail(PARE_BAD_OPTION, "the weight files are already laid out");
    if (writer->slot_count)
        qsort(writer->slots, writer->slot_count, sizeof *writer->slots, by_place);
    for (size_t shard = 0, next = 0; shard < writer->shard_count; shard++) {
        TRY(name_shard(writer, shard, folder));
        json_t *header = json_object();
        pare_status status = lay_out_shard(writer, header, shard, &next);
        if (status == PARE_OK)
            status = create_shard(writer, &writer->shards[shard], header);
        json_decref(header);
        TRY(status);
    }
    if (writer->shard_count > 1)
        TRY(write_index(writer, folder));
    writer->started = true;
    return PARE_OK;
}

pare_status tensor_writer_append(struct tensor_writer *writer, const char *name, const void *data,
                                 size_t bytes) {
    const json_t *number = json_object_get(writer->slot_numbers, name);
    if (!number || !writer->started)
        return fail(PARE_BAD_OPTION, "tensor %s has no place in the weight files", name);
    struct slot *slot = &writer->slots[json_integer_value(number)];
    if (bytes > slot->tensor.bytes - slot->written)
        return fail(PARE_BAD_OPTION, "tensor %s was given more than its %zu bytes", name,
                    slot->tensor.bytes);
    const struct shard *shard = &writer->shards[slot->shard];
    TRY(open_shard(writer, shard, 0));
    TRY(file_write_at(writer->fd, data, bytes, shard->data_start + slot->offset + slot->written,
                      shard->path));
    slot->written += bytes;
    return PARE_OK;
}

pare_status tensor_writer_finish(struct tensor_writer *writer) {
    if (!writer->started)
        return fail(PARE_BAD_OPTION, "the weight files were never created");
    for (size_t i = 0; i < writer->slot_count; i++) {
        const struct slot *slot = &writer->slots[i];
        if (slot->written != slot->tensor.bytes)
            return fail(PARE_BAD_OPTION, "tensor %s was given only %zu of its %zu bytes",
                        slot->tensor.name, slot->written, slot->tensor.bytes);
    }
    for (size_t i = 0; i < writer->shard_count; i++) {
        TRY(open_shard(writer, &writer->shards[i], 0));
        writer->open_shard = NULL;
        TRY(file_finish(writer->fd, PARE_OK, writer->shards[i].path));
    }
    return PARE_OK;
}

void tensor_writer_close(struct tensor_writer *writer) {
    if (!writer)
        return;
    if (writer->open_shard)
        close(writer->fd);
    json_decref(writer->slot_numbers);
    arena_free(&writer->arena);
    mem_free(writer->slots);
    mem_free(writer->shards);
    mem_free(writer);
}
