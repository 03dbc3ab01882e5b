#include "prune/output.h"

#include <math.h>
#include <stdlib.h>

#include "checkpoint/companions.h"
#include "checkpoint/modeling.h"
#include "checkpoint/tensor_writer.h"
#include "checkpoint/writer.h"
#include "model/family.h"
#include "numeric/dense.h"
#include "prune/carving.h"
#include "prune/regression.h"

#define RUN_VALUES ((size_t)1 << 18)

/* Every routine runs twice: to declare its tensors, and to fill them. */
struct scribe {
    const struct study *study;
    const struct shape *shape;
    struct outline outline;
    json_t *config;
    struct tensor_writer *writer;
    bool is_filling;
    uint64_t written;
    struct room room;
    float *values; /* host */
    uint8_t *codes;
    struct carving carving;
    struct ends ends;
};

/* The name under which the new model has one of the source's tensors; empty if its layer is gone.
 */
static pare_status rename_tensor(char name[static PATH_MAX], const struct scribe *s,
                                 const char *old) {
    const char *stack = s->study->model->layer_stack;
    size_t length = strlen(stack);
    char *rest = NULL;
    bool in_stack = strncmp(old, stack, length) == 0 && old[length] == '.';
    size_t layer = in_stack ? strtoul(old + length + 1, &rest, 10) : 0;
    if (!in_stack || *rest != '.')
        return path_format(name, "%s", old);
    *name = 0;
    if (!outline_keeps_layer(&s->outline, layer))
        return PARE_OK;
    return path_format(name, "%s.%zu%s", stack, outline_layers_before(&s->outline, layer), rest);
}

static pare_status append(struct scribe *s, const char *name, const void *data, size_t bytes) {
    TRY(tensor_writer_append(s->writer, name, data, bytes));
    return report_progress(s->study->reporter, "writing", "bytes", s->written += bytes,
                           tensor_writer_bytes(s->writer));
}

/* It has the source's rank. A convolution keeps its taps, and a matrix has `columns`. */
static struct tensor resized(const struct tensor *source, const char *name, size_t count,
                             size_t columns) {
    struct tensor tensor = {name, source->dtype, source->rank, .shape = {count}};
    for (size_t i = 1; i < source->rank; i++)
        tensor.shape[0] /= tensor.shape[i] = source->rank == 2 ? columns : source->shape[i];
    return tensor;
}

/* Declares a tensor of `count` values, or adds so many to it. */
static pare_status put(struct scribe *s, const char *module, const char *part, size_t columns,
                       const float *device, size_t count) {
    const struct tensor *source = checkpoint_find(&s->study->model->checkpoint, module, part);
    char name[PATH_MAX];
    enum format format = FORMAT_F32;
    format_from_dense_dtype(&format, source->dtype);
    TRY(rename_tensor(name, s, source->name));
    struct tensor tensor = resized(source, name, count, columns);
    if (!s->is_filling)
        return tensor_writer_declare(s->writer, &tensor);
    for (size_t first = 0; first < count; first += RUN_VALUES) {
        size_t run = size_min(RUN_VALUES, count - first);
        TRY(RUN(s->room.backend, download, s->values, device + first, run * sizeof(float)));
        dense_encode(format, s->codes, s->values, run);
        if (!codes_are_finite(&(struct weights){{.format = format}, 1, run, .codes = s->codes}))
            return fail(PARE_NOT_FINITE,
                        "the refitted %s overflows %s; export the source to bf16 first", name,
                        format_traits(format)->name);
        TRY(append(s, name, s->codes, format_code_bytes(format, run)));
    }
    return PARE_OK;
}

static pare_status put_vector(struct scribe *s, const struct vector *vector) {
    size_t count = vector->stored.columns;
    return vector->module
               ? put(s, vector->module, vector->part, s->shape->width, vector->device, count)
               : PARE_OK;
}

static pare_status put_block(struct scribe *s, size_t index) {
    const struct block *block = s->outline.blocks[index];
    if (s->is_filling) {
        TRY(carving_open_values(&s->carving, s->study, s->shape, index));
        block = s->carving.block;
    }
    for (size_t i = 0; i < block->linear_count; i++) {
        const struct linear *linear = &block->linears[i];
        const struct weights *weights = &linear->stored.weights;
        TRY(put(s, linear->stored.module, "weight", weights->columns,
                s->is_filling ? s->carving.values[i] : NULL, linear_weight_count(linear)));
        TRY(put_vector(s, &linear->bias));
    }
    for (size_t i = 0; i < block->vector_count; i++)
        TRY(put_vector(s, &block->vectors[i]));
    return PARE_OK;
}

static pare_status put_table(struct scribe *s, const struct stored_linear *table, const float *map,
                             float factor) {
    size_t rows = table->weights.rows, full = table->weights.columns, width = s->shape->width;
    size_t run = size_max(RUN_VALUES / full, 1);
    if (!s->is_filling)
        return put(s, table->module, "weight", width, NULL, rows * width);
    float *source, *mapped;
    TRY(ON_DEVICE(&s->room, source, run * full));
    TRY(ON_DEVICE(&s->room, mapped, run * width));
    for (size_t first = 0; first < rows; first += run) {
        struct weights part = weights_slice(&table->weights, first, size_min(run, rows - first));
        TRY(upload_decoded(s->room.backend, source, &part, table->module, "weight"));
        if (map)
            TRY(CONTRACT(s->room.backend, mapped, plain(source), plain(map), part.rows, width, full,
                         factor, .exact = true));
        TRY(put(s, table->module, "weight", width, map ? mapped : source, part.rows * width));
    }
    return PARE_OK;
}

/* Such a head has the config's sizes. */
static bool loses_draft_head(const struct shape *shape) {
    return shape_moves_stream(shape) || !shape_is_whole(shape);
}

/* Old files hold rotary frequencies, which follow from the config. */
static pare_status put_strangers(struct scribe *s) {
    const struct checkpoint *source = &s->study->model->checkpoint;
    size_t count, dropped = 0;
    const struct tensor *tensors = tensor_set_all(source->tensors, &count);
    for (size_t i = 0; i < count; i++) {
        char name[PATH_MAX];
        struct tensor tensor = tensors[i];
        if (source->claimed[i] || strstr(tensor.name, "rotary_emb."))
            continue;
        TRY(rename_tensor(name, s, tensor.name));
        tensor.name = name;
        /* What they expect of the stream is not known. */
        if (!*name || shape_moves_stream(s->shape) ||
            (strncmp(name, "mtp.", 4) == 0 && loses_draft_head(s->shape)))
            dropped++;
        else
            TRY(s->is_filling ? append(s, name, tensor.data, tensor.bytes)
                              : tensor_writer_declare(s->writer, &tensor));
    }
    if (dropped && !s->is_filling)
        report(s->study->reporter, PARE_WARNING,
               "the output leaves out %zu unknown tensor%s, as their layer or their sizes have "
               "changed",
               COUNTED(dropped));
    return PARE_OK;
}

static pare_status put_all(struct scribe *s) {
    const struct model *model = s->study->model;
    const struct vector *norm = model->head->vectors;
    size_t width = s->shape->width;
    /* An embedding is scaled, if at all, by the root of the width. The table undoes what that
     * loses, and the last norm what the table then does to a tied head. */
    float factor = model->embedding_scale == 1 ? 1 : sqrtf((float)model->width / (float)width);
    if (s->is_filling && model->tied)
        TRY(scale_all_gains(&s->room, s->ends.gains, width, norm->offset, 1 / factor));
    TRY(put_table(s, &model->embedding, s->ends.embedding_map, factor));
    for (size_t i = 0; i < model->block_count; i++)
        if (s->outline.blocks[i])
            TRY(carving_close(&s->carving, put_block(s, i)));
    TRY(put(s, norm->module, norm->part, width, s->ends.gains, width));
    if (!model->tied)
        TRY(put_table(s, &model->head->linears->stored, s->ends.head_map, 1));
    return put_strangers(s);
}

static pare_status write_config(struct scribe *s, const char *folder) {
    const struct model *model = s->study->model;
    char path[PATH_MAX];
    TRY(outline_config(&s->config, &s->outline));
    if (model->tie_is_broken) {
        TRY(json_put(s->config, "tie_word_embeddings", json_false()));
        TRY(json_put((json_t *)language_config(s->config), "tie_word_embeddings", json_false()));
    }
    static const char *const draft_keys[] = {"mtp_num_hidden_layers", "num_nextn_predict_layers"};
    json_t *own = (json_t *)language_config(s->config);
    for (size_t i = 0; loses_draft_head(s->shape) && i < COUNT_OF(draft_keys); i++)
        if (json_field(own, draft_keys[i]))
            TRY(json_put(own, draft_keys[i], json_integer(0)));
    TRY(copy_companions(folder, model->checkpoint.location.folder));
    TRY(modeling_settle(folder, s->config));
    TRY(path_join(path, folder, "config.json"));
    return json_write(path, s->config);
}

static pare_status write_files(struct scribe *s, const char *folder) {
    uint64_t shard_bytes = s->study->options->max_shard_bytes;
    TRY(shape_outline(&s->outline, s->shape, &s->room.host));
    TRY(write_config(s, folder));
    TRY(ON_HOST(&s->room, s->values, RUN_VALUES));
    TRY(ON_HOST(&s->room, s->codes, RUN_VALUES * sizeof(float)));
    TRY(ends_open(&s->ends, s->study, s->shape));
    TRY(tensor_writer_open(&s->writer, shard_bytes ? shard_bytes : DEFAULT_SHARD_BYTES));
    TRY(put_all(s));
    TRY(tensor_writer_start(s->writer, folder));
    s->is_filling = true;
    TRY(put_all(s));
    return tensor_writer_finish(s->writer);
}

pare_status write_pruned(const char *folder, const struct study *study, const struct shape *shape) {
    struct scribe scribe = {study, shape, .room = {.backend = study->model->backend}};
    pare_status status = write_files(&scribe, folder);
    tensor_writer_close(scribe.writer);
    json_decref(scribe.config);
    room_leave(&scribe.ends.room, PARE_OK);
    return room_leave(&scribe.room, status);
}
