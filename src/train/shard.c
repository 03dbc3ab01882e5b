#include "train/shard.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "backend/training.h"
#include "checkpoint/tensor_writer.h"
#include "train/moments.h"

/* After the parameters. */
enum {
    MOMENTS,
    FP8_RECORD,
    PORTIONS,
    EXTRAS
};

/* The checksum chains the hashes of such runs, so their size is part of the format. */
#define RUN_BYTES (4 * MIB)

_Static_assert(sizeof(struct portion) == 18 * sizeof(uint64_t), "a portion is part of the format");

struct contents {
    const struct shard *shard;
    const struct parameter *whole;
    size_t count;
    struct portion *portions; /* of each of those */
};

bool shard_is_only(const struct parameters *parameters) {
    return parameters->sharding == SHARD_NOTHING && !mesh_divides_model(parameters->mesh->shape);
}

bool shard_has_news(const struct parameters *parameters) {
    for (size_t i = 0; i < parameters->count; i++)
        if (!portion_of(&parameters->items[i]).is_copy)
            return true;
    return comm_leads(parameters->mesh->world);
}

static pare_status contents_open(struct contents *contents, const struct shard *shard) {
    const struct parameters *whole = shard->parameters->whole;
    *contents = (struct contents){shard, whole->items, .count = whole->count};
    return ALLOC(contents->portions, whole->count);
}

static size_t moments_of(const struct shard *shard, const struct parameter *parameter,
                         size_t room) {
    return !shard->optimizer || parameter->frozen
               ? 0
               : moment_bytes(room, shard->optimizer->settings.narrow);
}

static struct tensor flat(const char *name, enum dtype dtype, size_t count, size_t size) {
    return (struct tensor){
        .name = name, .dtype = dtype, .rank = 1, .shape = {count}, .bytes = count * size};
}

static struct tensor extra_layout(const struct contents *c, size_t extra) {
    const struct shard *shard = c->shard;
    if (extra == FP8_RECORD)
        return flat("fp8_record", DTYPE_F32,
                    shard->optimizer ? shard->parameters->fp8.record_floats : 0, sizeof(float));
    if (extra == PORTIONS)
        return flat("portions", DTYPE_U64,
                    shard->is_only ? 0 : c->count * sizeof *c->portions / sizeof(uint64_t),
                    sizeof(uint64_t));
    size_t bytes = 0;
    for (size_t i = 0; i < c->count; i++)
        bytes += moments_of(shard, &c->whole[i], c->portions[i].room);
    return flat("moments", DTYPE_U8, bytes, 1);
}

/* One without bytes is left out of the file. */
static struct tensor layout_of(const struct contents *c, size_t index) {
    if (index >= c->count)
        return extra_layout(c, index - c->count);
    const struct parameter *whole = &c->whole[index];
    struct tensor layout =
        flat(whole->name, DTYPE_F32, c->portions[index].slice.count, sizeof(float));
    if (layout.shape[0] == parameter_count(whole)) {
        layout.rank = 2;
        layout.shape[0] = whole->rows;
        layout.shape[1] = whole->columns;
    }
    return layout;
}

static pare_status fetch_run(uint8_t *run, const struct contents *c, size_t index, size_t first,
                             size_t bytes) {
    const struct parameters *parameters = c->shard->parameters;
    if (index < c->count)
        return RUN(parameters->model->backend, download, run,
                   (uint8_t *)parameters_find(parameters, index)->own.values + first, bytes);
    if (index == c->count + MOMENTS)
        return optimizer_read(c->shard->optimizer, run, first, bytes);
    const void *host = index == c->count + PORTIONS ? (void *)c->portions : parameters->fp8.record;
    memcpy(run, (const uint8_t *)host + first, bytes);
    return PARE_OK;
}

static pare_status write_tensors(struct tensor_writer *writer, uint64_t *checksum,
                                 const char *folder, const struct contents *c, uint8_t *run) {
    for (size_t i = 0; i < c->count; i++)
        c->portions[i] = portion_of(parameters_find(c->shard->parameters, i));
    for (size_t i = 0; i < c->count + EXTRAS; i++) {
        struct tensor layout = layout_of(c, i);
        if (layout.bytes)
            TRY(tensor_writer_declare(writer, &layout));
    }
    TRY(tensor_writer_start(writer, folder));
    for (size_t i = 0; i < c->count + EXTRAS; i++) {
        struct tensor layout = layout_of(c, i);
        for (size_t at = 0; at < layout.bytes; at += RUN_BYTES) {
            size_t bytes = size_min(RUN_BYTES, layout.bytes - at);
            TRY(fetch_run(run, c, i, at, bytes));
            *checksum = XXH3_64bits_withSeed(run, bytes, *checksum);
            TRY(tensor_writer_append(writer, layout.name, run, bytes));
        }
    }
    return tensor_writer_finish(writer);
}

pare_status shard_write(uint64_t *checksum, const char *folder, const struct shard *shard) {
    struct tensor_writer *writer = NULL;
    struct contents contents;
    uint8_t *run;
    *checksum = 0;
    TRY(contents_open(&contents, shard));
    pare_status status = ALLOC(run, RUN_BYTES);
    if (status == PARE_OK)
        status = tensor_writer_open(&writer, UINT64_MAX);
    if (status == PARE_OK)
        status = write_tensors(writer, checksum, folder, &contents, run);
    tensor_writer_close(writer);
    mem_free(run);
    mem_free(contents.portions);
    return status;
}

/* *data is NULL for a tensor without bytes. */
static pare_status find_tensor(const uint8_t **data, const struct tensor_set *set,
                               struct tensor layout) {
    const struct tensor *tensor = layout.bytes ? tensor_set_find(set, layout.name) : NULL;
    *data = tensor ? tensor->data : NULL;
    if (layout.bytes && (!tensor || tensor->dtype != layout.dtype || tensor->bytes != layout.bytes))
        return fail(PARE_BAD_INPUT, "the tensor %s is missing or has another size", layout.name);
    return PARE_OK;
}

static bool is_sound(const struct portion *portion, size_t whole) {
    const struct range slice = portion->slice;
    return portion->room <= round_up(whole, MOMENT_BLOCK) && portion->room % MOMENT_BLOCK == 0 &&
           (!slice.count || (excerpt_is_sound(&portion->excerpt) && slice.count <= portion->room &&
                             portion->excerpt.period <= whole && slice.first < whole));
}

static pare_status read_portions(const struct contents *c, const struct tensor_set *set) {
    const uint8_t *table;
    TRY(find_tensor(&table, set, extra_layout(c, PORTIONS)));
    for (size_t i = 0; i < c->count; i++) {
        const size_t whole = parameter_count(&c->whole[i]);
        c->portions[i] = (struct portion){
            excerpt_of_all(whole), {0, whole}, .room = round_up(whole, MOMENT_BLOCK)};
        if (table)
            memcpy(&c->portions[i], table + i * sizeof *c->portions, sizeof *c->portions);
        if (!is_sound(&c->portions[i], whole))
            return fail(PARE_BAD_INPUT, "its portion of %s is damaged", c->whole[i].name);
    }
    return PARE_OK;
}

static bool is_needed(const struct contents *c) {
    const struct parameters *parameters = c->shard->parameters;
    for (size_t i = 0; i < parameters->count; i++) {
        const struct portion own = portion_of(&parameters->items[i]);
        const struct portion *theirs = &c->portions[parameters->items[i].index];
        if (!theirs->is_copy && next_overlap(&(struct overlap){0}, theirs, &own))
            return true;
    }
    return false;
}

static pare_status verify(const struct contents *c, const struct tensor_set *set,
                          const char *expected) {
    uint64_t checksum = 0;
    for (size_t i = 0; i < c->count + EXTRAS; i++) {
        struct tensor layout = layout_of(c, i);
        const uint8_t *data;
        TRY(find_tensor(&data, set, layout));
        for (size_t at = 0; at < layout.bytes; at += RUN_BYTES)
            checksum =
                XXH3_64bits_withSeed(data + at, size_min(RUN_BYTES, layout.bytes - at), checksum);
    }
    if (!expected || strtoull(expected, NULL, 16) != checksum)
        return fail(PARE_BAD_INPUT, "its tensors do not match their checksum");
    return PARE_OK;
}

/* `move.from` is NULL where there are no moments. */
static pare_status take_parameter(size_t *taken, const struct contents *c,
                                  const struct parameter *parameter, const uint8_t *values,
                                  struct moment_move move) {
    const struct portion own = portion_of(parameter), *theirs = &c->portions[parameter->index];
    struct overlap *o = &move.overlap;
    while (!theirs->is_copy && next_overlap(o, theirs, &own)) {
        TRY(RUN(c->shard->parameters->model->backend, upload, parameter->own.values + o->to,
                values + o->from * sizeof(float), o->count * sizeof(float)));
        move.ends_both =
            o->from + o->count == theirs->slice.count && o->to + o->count == own.slice.count;
        if (move.from)
            TRY(moments_move(c->shard->optimizer, move));
        *taken += o->count;
    }
    return PARE_OK;
}

static pare_status take_all(size_t *taken, const struct contents *c, const struct tensor_set *set) {
    const struct shard *shard = c->shard;
    const uint8_t *moments, *data;
    TRY(find_tensor(&moments, set, extra_layout(c, MOMENTS)));
    for (size_t i = 0, from = 0, to = 0; i < c->count; i++) {
        const struct parameter *parameter = parameters_find(shard->parameters, i);
        const size_t bytes = moments_of(shard, &c->whole[i], c->portions[i].room);
        TRY(find_tensor(&data, set, layout_of(c, i)));
        if (parameter && data)
            TRY(take_parameter(taken, c, parameter, data,
                               (struct moment_move){bytes ? moments + from : NULL, .to = to}));
        from += bytes;
        to += parameter ? moments_of(shard, parameter, parameter->own.room) : 0;
    }
    TRY(find_tensor(&data, set, extra_layout(c, FP8_RECORD)));
    if (data)
        memcpy(shard->parameters->fp8.record, data, extra_layout(c, FP8_RECORD).bytes);
    return PARE_OK;
}

static pare_status read_tensors(size_t *taken, const struct contents *c,
                                const struct tensor_set *set, const char *checksum) {
    TRY(read_portions(c, set));
    /* Every shard has the record of delayed scaling, which also a rank without values needs. */
    if (!is_needed(c) && (*taken || !c->shard->parameters->fp8.record))
        return PARE_OK;
    TRY(verify(c, set, checksum));
    return take_all(taken, c, set);
}

pare_status shard_read(size_t *taken, const struct shard *shard, const char *folder,
                       const char *checksum) {
    struct tensor_set *set = NULL;
    struct contents contents;
    TRY(contents_open(&contents, shard));
    pare_status status = tensor_set_open(&set, folder);
    if (status == PARE_OK)
        status = read_tensors(taken, &contents, set, checksum);
    tensor_set_close(set);
    mem_free(contents.portions);
    return status;
}
