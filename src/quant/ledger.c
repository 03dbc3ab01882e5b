#include "quant/ledger.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "store/folder.h"
#include "store/seal.h"

/* A model that is not run has a block for each group, and may have tens of thousands. */
#define UNRUN_BLOCKS ((size_t)64)

enum {
    WEIGHT_SCALE,
    INPUT_SCALE,
    CACHE_SCALE,
    SCALES
};

static size_t entry_blocks(const struct model *model) {
    return model_can_run(model) ? 1 : UNRUN_BLOCKS;
}

static size_t entry_count(const struct model *model) {
    return divide_up(model->block_count, entry_blocks(model)) + 1;
}

static struct block_range range_of(const struct model *model, size_t entry) {
    size_t count = model->block_count, first = entry * entry_blocks(model);
    if (entry + 1 >= entry_count(model))
        return (struct block_range){count, count + (entry < entry_count(model))};
    return (struct block_range){first, size_min(first + entry_blocks(model), count)};
}

struct block_range ledger_next(const struct ledger *ledger) {
    return range_of(ledger->plan->model, ledger->count);
}

static size_t first_layer(const struct model *model, size_t block) {
    if (block > model->block_count)
        return model_layer_count(model);
    return (block < model->block_count ? model->blocks[block] : model->head)->linears->index;
}

static bool has_latents(const struct plan *plan, size_t layer) {
    return plan->options->keep_latents && plan->fates[layer].rewritten &&
           is_quantized(&plan->layers[layer]) && plan->layers[layer].role != ROLE_EMBEDDING;
}

static size_t latent_bytes(const struct stored_linear *layer) {
    return layer->weights.rows * layer->weights.columns * sizeof(float);
}

/* Is shown each tensor that an entry must have. All are plain bytes. */
typedef pare_status tensor_visitor(void *user, const char *module, const char *part, size_t bytes);

static pare_status visit_vector(const struct vector *vector, tensor_visitor *visit, void *user) {
    return vector->module
               ? visit(user, vector->module, vector->part, vector->stored.columns * sizeof(float))
               : PARE_OK;
}

static pare_status visit_tensors(const struct plan *plan, size_t entry, tensor_visitor *visit,
                                 void *user) {
    const struct model *model = plan->model;
    struct block_range range = range_of(model, entry);
    for (size_t i = first_layer(model, range.first); i < first_layer(model, range.end); i++) {
        const struct stored_linear *layer = &plan->layers[i];
        TRY(visit(user, layer->module, "scales", sizeof(float[SCALES])));
        if (!plan->fates[i].rewritten)
            continue;
        TRY(visit(user, layer->module, "codes", weights_code_bytes(&layer->weights)));
        TRY(visit(user, layer->module, "grids", weights_scale_bytes(&layer->weights)));
        if (has_latents(plan, i))
            TRY(visit(user, layer->module, "latents", latent_bytes(layer)));
    }
    const struct block *block =
        range.first < model->block_count ? model->blocks[range.first] : NULL;
    if (!block || !plan_changes_vectors(plan, block))
        return PARE_OK;
    for (size_t i = 0; i < block->vector_count; i++)
        TRY(visit_vector(&block->vectors[i], visit, user));
    for (size_t i = 0; i < block->linear_count; i++)
        TRY(visit_vector(&block->linears[i].bias, visit, user));
    return PARE_OK;
}

static pare_status add_bytes(void *total, const char *module, const char *part, size_t bytes) {
    (void)module, (void)part;
    *(uint64_t *)total += bytes;
    return PARE_OK;
}

uint64_t ledger_bytes(const struct plan *plan) {
    uint64_t total = 0;
    for (size_t i = 0; i < entry_count(plan->model); i++)
        visit_tensors(plan, i, add_bytes, &total);
    return total;
}

pare_status ledger_open(struct ledger *ledger, struct plan *plan, const char *folder) {
    *ledger = (struct ledger){.plan = plan, .folder = folder};
    return ALLOC(ledger->entries, entry_count(plan->model));
}

void ledger_close(struct ledger *ledger) {
    for (size_t i = 0; ledger->entries && i < entry_count(ledger->plan->model); i++)
        tensor_set_close(ledger->entries[i]);
    tensor_writer_close(ledger->writer);
    mem_free((void *)ledger->entries);
    *ledger = (struct ledger){0};
}

static pare_status next_folder(char path[static PATH_MAX], const struct ledger *ledger,
                               const char *suffix) {
    return path_format(path, "%s/blocks-%zu%s", ledger->folder, ledger->count, suffix);
}

static const struct tensor *find(const struct tensor_set *entry, const char *module,
                                 const char *part) {
    char name[PATH_MAX];
    snprintf(name, sizeof name, "%s.%s", module, part);
    return tensor_set_find(entry, name);
}

static pare_status check_tensor(void *entry, const char *module, const char *part, size_t bytes) {
    const struct tensor *tensor = find(entry, module, part);
    if (!tensor || tensor->bytes != bytes)
        return fail(PARE_BAD_INPUT, "%s.%s is missing or misshapen", module, part);
    return PARE_OK;
}

static pare_status adopt(struct ledger *ledger, const char *folder) {
    struct plan *plan = ledger->plan;
    struct block_range range = ledger_next(ledger);
    TRY(tensor_set_open(&ledger->entries[ledger->count], folder));
    struct tensor_set *entry = ledger->entries[ledger->count];
    TRY(visit_tensors(plan, ledger->count++, check_tensor, entry));
    for (size_t i = first_layer(plan->model, range.first); i < first_layer(plan->model, range.end);
         i++) {
        struct stored_linear *layer = &plan->layers[i];
        float scales[SCALES];
        memcpy(scales, find(entry, layer->module, "scales")->data, sizeof scales);
        layer->weights.rounding.scale = scales[WEIGHT_SCALE];
        layer->input.scale = scales[INPUT_SCALE];
        layer->cache.scale = scales[CACHE_SCALE];
        const struct tensor *setback = find(entry, layer->module, "setback");
        if (setback && setback->bytes == 1)
            plan->fates[i].setback = *(const uint8_t *)setback->data;
        if (!plan->fates[i].rewritten)
            continue;
        const struct tensor *grids = find(entry, layer->module, "grids");
        layer->weights.codes = find(entry, layer->module, "codes")->data;
        layer->weights.block_scales = grids->bytes ? grids->data : NULL;
        layer->packing = NULL;
    }
    return PARE_OK;
}

pare_status ledger_resume(struct ledger *ledger, bool *found) {
    char folder[PATH_MAX], file[PATH_MAX];
    TRY(next_folder(folder, ledger, ""));
    TRY(leader_finds(ledger->plan->comm, found, path_is_folder, folder));
    if (!*found)
        return PARE_OK;
    TRY(path_join(file, folder, SAFETENSORS_FILE));
    pare_status status = seal_check(file);
    return error_within(status == PARE_OK ? adopt(ledger, folder) : status,
                        "%s is damaged; remove it to go on", folder);
}

static pare_status declare(void *writer, const char *module, const char *part, size_t bytes) {
    char name[PATH_MAX];
    TRY(path_format(name, "%s.%s", module, part));
    return tensor_writer_declare(
        writer, &(struct tensor){.name = name, .dtype = DTYPE_U8, .rank = 1, .shape = {bytes}});
}

pare_status ledger_begin(struct ledger *ledger) {
    const struct model *model = ledger->plan->model;
    struct block_range range = ledger_next(ledger);
    char folder[PATH_MAX];
    if (!comm_leads(ledger->plan->comm))
        return PARE_OK;
    TRY(next_folder(folder, ledger, ".new"));
    TRY(folder_remove(folder));
    if (mkdir(folder, 0777) != 0)
        return fail_errno("cannot create %s", folder);
    TRY(tensor_writer_open(&ledger->writer, UINT64_MAX));
    TRY(visit_tensors(ledger->plan, ledger->count, declare, ledger->writer));
    for (size_t i = first_layer(model, range.first); i < first_layer(model, range.end); i++)
        TRY(declare(ledger->writer, ledger->plan->layers[i].module, "setback", 1));
    return tensor_writer_start(ledger->writer, folder);
}

static pare_status put(struct ledger *ledger, const char *module, const char *part,
                       const void *device, size_t bytes) {
    char name[PATH_MAX];
    uint8_t run[64 * KIB];
    TRY(path_format(name, "%s.%s", module, part));
    for (size_t at = 0; ledger->writer && at < bytes; at += sizeof run) {
        size_t count = size_min(sizeof run, bytes - at);
        TRY(RUN(ledger->plan->model->backend, download, run, (const uint8_t *)device + at, count));
        TRY(tensor_writer_append(ledger->writer, name, run, count));
    }
    return PARE_OK;
}

pare_status ledger_put_rows(struct ledger *ledger, size_t layer, const struct weights *rows) {
    const char *module = ledger->plan->layers[layer].module;
    TRY(put(ledger, module, "codes", rows->codes, weights_code_bytes(rows)));
    return put(ledger, module, "grids", rows->block_scales, weights_scale_bytes(rows));
}

pare_status ledger_put_latents(struct ledger *ledger, size_t layer, const float *values,
                               size_t count) {
    if (!has_latents(ledger->plan, layer))
        return PARE_OK;
    return put(ledger, ledger->plan->layers[layer].module, "latents", values,
               count * sizeof *values);
}

pare_status ledger_put_vector(struct ledger *ledger, const struct vector *vector) {
    if (!vector->module)
        return PARE_OK;
    return put(ledger, vector->module, vector->part, vector->device,
               vector->stored.columns * sizeof(float));
}

static pare_status finish_entry(struct ledger *ledger, const char *folder) {
    const struct plan *plan = ledger->plan;
    struct block_range range = ledger_next(ledger);
    char name[PATH_MAX];
    for (size_t i = first_layer(plan->model, range.first); i < first_layer(plan->model, range.end);
         i++) {
        const struct stored_linear *layer = &plan->layers[i];
        float scales[SCALES] = {layer->weights.rounding.scale, layer->input.scale,
                                layer->cache.scale};
        TRY(path_format(name, "%s.scales", layer->module));
        TRY(tensor_writer_append(ledger->writer, name, scales, sizeof scales));
        TRY(path_format(name, "%s.setback", layer->module));
        TRY(tensor_writer_append(ledger->writer, name, &(uint8_t){plan->fates[i].setback}, 1));
    }
    TRY(tensor_writer_finish(ledger->writer));
    tensor_writer_close(ledger->writer);
    ledger->writer = NULL;
    TRY(next_folder(name, ledger, ".new/" SAFETENSORS_FILE));
    TRY(seal_make(name, name));
    TRY(next_folder(name, ledger, ".new"));
    TRY(folder_sync(name));
    return rename(name, folder) == 0 ? PARE_OK : fail_errno("cannot create %s", folder);
}

pare_status ledger_commit(struct ledger *ledger) {
    char folder[PATH_MAX];
    TRY(next_folder(folder, ledger, ""));
    TRY(ON_LEADER(ledger->plan->comm, finish_entry(ledger, folder)));
    return adopt(ledger, folder);
}

struct weights ledger_vector(const struct ledger *ledger, size_t block,
                             const struct vector *vector) {
    const struct tensor_set *entry = ledger->entries[block / entry_blocks(ledger->plan->model)];
    const struct tensor *tensor = vector->module ? find(entry, vector->module, vector->part) : NULL;
    return (struct weights){
        .rows = 1, .columns = vector->stored.columns, .codes = tensor ? tensor->data : NULL};
}

/* Declares every layer's latents or, once the writer has started, adds them. */
static pare_status pass_latents(const struct ledger *ledger, struct tensor_writer *writer,
                                bool started) {
    const struct plan *plan = ledger->plan;
    for (size_t i = 0, entry = 0; i < plan->model->linear_count; i++) {
        const struct stored_linear *layer = &plan->layers[i];
        char name[PATH_MAX];
        while (i >= first_layer(plan->model, range_of(plan->model, entry).end))
            entry++;
        if (!has_latents(plan, i))
            continue;
        struct tensor tensor = {.name = name,
                                .dtype = DTYPE_F32,
                                .rank = 2,
                                .shape = {layer->weights.rows, layer->weights.columns}};
        const uint8_t *data = find(ledger->entries[entry], layer->module, "latents")->data;
        TRY(path_format(name, "%s.weight", layer->module));
        TRY(started ? tensor_writer_append(writer, name, data, latent_bytes(layer))
                    : tensor_writer_declare(writer, &tensor));
    }
    return PARE_OK;
}

pare_status ledger_copy_latents(const struct ledger *ledger, const char *folder,
                                uint64_t shard_bytes) {
    struct tensor_writer *writer;
    TRY(tensor_writer_open(&writer, shard_bytes));
    pare_status status = pass_latents(ledger, writer, false);
    if (status == PARE_OK)
        status = tensor_writer_start(writer, folder);
    if (status == PARE_OK)
        status = pass_latents(ledger, writer, true);
    if (status == PARE_OK)
        status = tensor_writer_finish(writer);
    tensor_writer_close(writer);
    return status;
}
