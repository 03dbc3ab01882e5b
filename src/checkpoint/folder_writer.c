/* The writer of Hugging Face folders, in any convention. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "base/report.h"
#include "checkpoint/companions.h"
#include "checkpoint/fates.h"
#include "checkpoint/folder_config.h"
#include "checkpoint/tensor_writer.h"
#include "numeric/dense.h"

#define CONVERSION_RUN ((size_t)1 << 18) /* values */
#define COPY_RUN (64 * MIB)

struct folder_writer {
    struct checkpoint_writer base;
    struct checkpoint_plan plan;
    const struct convention *convention; /* NULL if nothing is quantized */
    bool stores_cache_scales;
    struct fates fates;
    struct arena arena;
    struct tensor_writer *output;
    uint64_t written;
    const pare_reporter *reporter;
    float *values;
    uint8_t *codes;
};

static pare_status choose_convention(struct folder_writer *writer) {
    const struct checkpoint_plan *plan = &writer->plan;
    if (plan->layout == LAYOUT_DENSE || !any_quantized(plan->layers, plan->layer_count))
        return PARE_OK;
    TRY(layout_check_layers(plan->layout, plan->layers, plan->layer_count));
    writer->convention = convention_of(plan->layout);
    writer->stores_cache_scales = !writer->convention->omits_fixed_cache;
    for (size_t i = 0; i < plan->layer_count; i++) {
        struct rounding cache = plan->layers[i].cache;
        writer->stores_cache_scales |=
            !format_is_dense(cache.format) && !rounding_equal(cache, fixed_cache(cache.format));
    }
    return PARE_OK;
}

/* The tensors beside a layer's dense weights, or in their place. */
static struct arrangement arrange(const struct folder_writer *writer, const struct fate *fate) {
    struct arrangement arrangement = {0};
    if (writer->convention && fate->layer && fate->kind != DROPPED &&
        (fate->kind == QUANTIZED || !is_quantized(fate->layer)))
        writer->convention->arrange(&arrangement, fate->layer);
    if (!writer->stores_cache_scales)
        arrangement.parts[PART_CACHE_SCALE].name = NULL;
    return arrangement;
}

static pare_status declare(struct folder_writer *writer, const struct fate *fate) {
    if (fate->kind == COPIED || fate->kind == CONVERTED)
        TRY(tensor_writer_declare(writer->output, &fate->output));
    struct arrangement arrangement = arrange(writer, fate);
    for (enum part part = 0; part < PART_COUNT; part++) {
        struct tensor tensor = arrangement.parts[part];
        char name[PATH_MAX];
        if (!tensor.name)
            continue;
        TRY(part_name(name, &arrangement, fate->layer->module, part));
        tensor.name = name;
        TRY(tensor_writer_declare(writer->output, &tensor));
    }
    return PARE_OK;
}

static pare_status append(struct folder_writer *writer, const char *name, const void *data,
                          size_t bytes) {
    TRY(tensor_writer_append(writer->output, name, data, bytes));
    writer->written += bytes;
    return report_progress(writer->reporter, "writing", "bytes", writer->written,
                           writer->base.bytes);
}

/* Adds up to CONVERSION_RUN values to a dense tensor. */
static pare_status append_values(struct folder_writer *writer, const struct tensor *tensor,
                                 const float *values, size_t count) {
    enum format format = FORMAT_F32;
    format_from_dense_dtype(&format, tensor->dtype);
    for (size_t i = 0; format == FORMAT_F16 && i < count; i++)
        if (fabsf(values[i]) >= 65520 && isfinite(values[i]))
            return fail(PARE_NOT_FINITE, "%s holds %g, which overflows f16; use bf16 or f32",
                        tensor->name, values[i]);
    dense_encode(format, writer->codes, values, count);
    return append(writer, tensor->name, writer->codes, format_code_bytes(format, count));
}

static pare_status convert(struct folder_writer *writer, const struct tensor *output,
                           const struct stored_linear *source) {
    size_t rows = source->weights.rows, run = CONVERSION_RUN / source->weights.columns;
    if (!run)
        return fail(PARE_UNSUPPORTED, "%s has too many inputs", output->name);
    for (size_t first = 0; first < rows; first += run) {
        size_t count = size_min(run, rows - first);
        TRY(stored_linear_decode(writer->values, source, first, count));
        TRY(append_values(writer, output, writer->values, count * source->weights.columns));
    }
    return PARE_OK;
}

static pare_status append_scale(struct folder_writer *writer, const struct arrangement *arrangement,
                                const char *module, enum part part, struct rounding rounding) {
    char name[PATH_MAX];
    if (!arrangement->parts[part].name)
        return PARE_OK;
    TRY(part_name(name, arrangement, module, part));
    /* A scale that was inverted or divided when it was read must not come back a last bit off. */
    const struct tensor *old = tensor_set_find(writer->plan.source->tensors, name);
    float value = 0;
    if (old && old->dtype == DTYPE_F32 && old->elements == 1)
        memcpy(&value, old->data, sizeof value);
    if (scale_from_file(arrangement, part, rounding.format, value) != rounding.scale)
        value = scale_to_file(arrangement, part, rounding);
    return append(writer, name, &value, sizeof value);
}

static pare_status append_part(struct folder_writer *writer, const struct arrangement *arrangement,
                               const char *module, enum part part, const struct weights *weights) {
    char name[PATH_MAX];
    if (!arrangement->parts[part].name)
        return PARE_OK;
    TRY(part_name(name, arrangement, module, part));
    const uint8_t *bytes;
    uint8_t *copy;
    pare_status status = arrangement_encode(&bytes, &copy, arrangement, part, weights);
    if (status == PARE_OK)
        status = append(writer, name, bytes, part_bytes(&arrangement->parts[part]));
    mem_free(copy);
    return status;
}

static pare_status append_layer(struct folder_writer *writer, struct fate *fate,
                                const struct weights *weights) {
    static const enum part parts[] = {PART_CODES, PART_STEPS, PART_ZEROS, PART_SHAPE,
                                      PART_FP8_SCALE};
    if (!fate || fate->written)
        return PARE_OK;
    fate->written = true;
    const char *module = fate->layer->module;
    struct arrangement arrangement = arrange(writer, fate);
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        TRY(append_part(writer, &arrangement, module, parts[i], weights));
    TRY(append_scale(writer, &arrangement, module, PART_SCALE, weights->rounding));
    return append_scale(writer, &arrangement, module, PART_INPUT_SCALE, fate->layer->input);
}

static pare_status copy_codes(struct folder_writer *writer, struct fate *fate) {
    struct held_rows held = {0};
    pare_status status = stored_linear_read(&held, fate->layer, 0, fate->layer->weights.rows);
    if (status == PARE_OK)
        status = append_layer(writer, fate, &held.weights);
    held_rows_free(&held);
    return status;
}

static pare_status copy_tensor(struct folder_writer *writer, size_t index) {
    const struct tensor *tensor = &writer->fates.tensors[index];
    struct stored_linear all = {
        tensor->name, .weights = {.rows = tensor->elements, .columns = 1, .codes = tensor->data}};
    /* What is only carried may hold infinities on purpose, as masks do. */
    if (format_from_dense_dtype(&all.weights.rounding.format, tensor->dtype) &&
        writer->plan.source->claimed[index] && !codes_are_finite(&all.weights))
        return fail(PARE_NOT_FINITE, "%s: %s holds NaN or infinity; the file is damaged",
                    tensor->file, tensor->name);
    if (writer->fates.items[index].kind == CONVERTED)
        return convert(writer, &writer->fates.items[index].output, &all);
    for (size_t at = 0; at < tensor->bytes; at += COPY_RUN)
        TRY(append(writer, tensor->name, tensor->data + at,
                   size_min(COPY_RUN, tensor->bytes - at)));
    return PARE_OK;
}

static pare_status carry_over(struct folder_writer *writer, size_t index) {
    struct fate *fate = &writer->fates.items[index];
    if (fate->supplied || fate->kind == DROPPED)
        return PARE_OK;
    if (fate->kind == QUANTIZED)
        return copy_codes(writer, fate);
    return fate->output.data ? copy_tensor(writer, index)
                             : convert(writer, &fate->output, fate->layer);
}

/* The length of the module's name, if the tensor is a linear layer's or stacks those of experts. */
static size_t linear_module(const struct tensor *tensor) {
    const char *dot = strrchr(tensor->name, '.');
    bool linear =
        tensor->rank == 2 ? dot && strcmp(dot, ".weight") == 0 : is_stacked_experts(tensor);
    return linear && dot ? (size_t)(dot - tensor->name) : 0;
}

/* Runtimes quantize every linear layer that is not listed, also in parts that pare only carries. */
static pare_status list_excluded(const struct folder_writer *writer, json_t *list) {
    const struct stored_linear *head = head_of(&writer->plan);
    if (!is_quantized(head))
        TRY(json_push(list, json_string(head->module)));
    for (size_t i = 0; i < writer->fates.count; i++) {
        const struct fate *fate = &writer->fates.items[i];
        const char *name = fate->output.name;
        if (!name || fate->kind == QUANTIZED || fate->layer == head || fate->layer == head + 1)
            continue;
        size_t length = linear_module(&fate->output);
        const char *last = json_text(json_array_get(list, json_array_size(list) - 1));
        if (length && !(last && strlen(last) == length && memcmp(last, name, length) == 0))
            TRY(json_push(list, json_stringn(name, length)));
    }
    return PARE_OK;
}

static pare_status write_config(const struct folder_writer *writer, const char *folder) {
    json_t *excluded = json_array();
    pare_status status = list_excluded(writer, excluded);
    if (status == PARE_OK)
        status = folder_config_write(folder, &writer->plan, writer->convention, excluded);
    json_decref(excluded);
    return status;
}

static void expect(struct checkpoint_writer *base, const char *module, const char *part) {
    struct fate *fate = fate_of(&((struct folder_writer *)base)->fates, module, part);
    fate->supplied = true;
    if (fate->twin)
        fate->twin->supplied = true;
}

static pare_status start(struct checkpoint_writer *base, const char *folder,
                         const pare_reporter *reporter) {
    struct folder_writer *writer = (struct folder_writer *)base;
    TRY(write_config(writer, folder));
    TRY(copy_companions(folder, writer->plan.source->location.folder));
    if (writer->plan.tied && writer->plan.tie_is_broken)
        report(reporter, PARE_NOTE,
               "runtimes cannot tie a quantized head to the embedding, so both are stored");
    writer->reporter = reporter;
    TRY(report_progress(reporter, "writing", "bytes", 0, writer->base.bytes));
    TRY(tensor_writer_start(writer->output, folder));
    for (size_t i = 0; i <= writer->fates.count; i++)
        TRY(carry_over(writer, i));
    return PARE_OK;
}

static pare_status put_values(struct checkpoint_writer *base, const char *module, const char *part,
                              const float *values, size_t count) {
    struct folder_writer *writer = (struct folder_writer *)base;
    const struct fate *fate = fate_of(&writer->fates, module, part);
    for (size_t first = 0; fate->kind != DROPPED && first < count; first += CONVERSION_RUN)
        TRY(append_values(writer, &fate->output, values + first,
                          size_min(CONVERSION_RUN, count - first)));
    return PARE_OK;
}

static pare_status put_codes(struct checkpoint_writer *base, const char *module,
                             const struct weights *weights) {
    struct folder_writer *writer = (struct folder_writer *)base;
    struct fate *fate = fate_of(&writer->fates, module, "weight");
    TRY(append_layer(writer, fate, weights));
    return append_layer(writer, fate->twin, weights);
}

static pare_status finish(struct checkpoint_writer *base) {
    struct folder_writer *writer = (struct folder_writer *)base;
    for (size_t i = 0; i < writer->fates.count; i++) {
        const struct stored_linear *layer = writer->fates.items[i].layer;
        struct arrangement arrangement = arrange(writer, &writer->fates.items[i]);
        if (layer)
            TRY(append_scale(writer, &arrangement, layer->module, PART_CACHE_SCALE, layer->cache));
    }
    return tensor_writer_finish(writer->output);
}

static void close_writer(struct checkpoint_writer *base) {
    struct folder_writer *writer = (struct folder_writer *)base;
    tensor_writer_close(writer->output);
    arena_free(&writer->arena);
    mem_free(writer);
}

pare_status folder_writer_open(struct checkpoint_writer **opened,
                               const struct checkpoint_plan *plan) {
    static const struct writer_ops ops = {expect,    start,  put_values,
                                          put_codes, finish, close_writer};
    struct folder_writer *writer;
    TRY(ALLOC(writer, 1));
    *opened = &writer->base;
    writer->base.ops = &ops;
    writer->plan = *plan;
    writer->fates = (struct fates){&writer->plan, .arena = &writer->arena};
    TRY(ARENA_ALLOC(&writer->arena, writer->values, CONVERSION_RUN));
    TRY(ARENA_ALLOC(&writer->arena, writer->codes, CONVERSION_RUN * sizeof(float)));
    TRY(choose_convention(writer));
    TRY(fates_decide(&writer->fates, writer->convention));
    TRY(tensor_writer_open(&writer->output,
                           plan->shard_bytes ? plan->shard_bytes : DEFAULT_SHARD_BYTES));
    for (size_t i = 0; i <= writer->fates.count; i++)
        TRY(declare(writer, &writer->fates.items[i]));
    writer->base.bytes = tensor_writer_bytes(writer->output);
    return PARE_OK;
}
