#include "checkpoint/writer.h"

#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "base/report.h"
#include "checkpoint/companions.h"
#include "checkpoint/modelopt.h"
#include "checkpoint/tensor_writer.h"

#define CONVERSION_RUN ((size_t)1 << 18) /* values */
#define COPY_RUN (64 * MIB)

/* What becomes of one of the source's tensors. */
struct fate {
    enum {
        COPIED,
        CONVERTED,
        QUANTIZED,
        DROPPED,
    } kind;
    const struct stored_linear *linear; /* whose weight it is */
    bool supplied;                      /* by the caller, with new values */
};

struct checkpoint_writer {
    struct checkpoint_plan plan;
    const struct tensor *tensors;
    struct fate *fates;
    size_t count;
    struct tensor_writer *output;
    uint64_t written;
    const pare_reporter *reporter;
    float *values;
    uint8_t *codes;
};

static struct fate *fate_of(struct checkpoint_writer *writer, const struct tensor *tensor) {
    return &writer->fates[tensor - writer->tensors];
}

static pare_status decide_fates(struct checkpoint_writer *writer) {
    const struct checkpoint_plan *plan = &writer->plan;
    for (size_t i = 0; i < writer->count; i++) {
        const struct tensor *tensor = &writer->tensors[i];
        const char *dot = strrchr(tensor->name, '.');
        enum format format;
        bool is_scale = plan->source->quantization && dot && modelopt_is_scale(dot + 1);
        if (is_scale && !plan->source->claimed[i] && strstr(dot, "weight_scale"))
            return fail(PARE_UNSUPPORTED,
                        "%s: %s belongs to a quantized layer outside the language model, which "
                        "cannot be carried over; start from the dense model",
                        tensor->file, tensor->name);
        if (is_scale)
            writer->fates[i].kind = DROPPED;
        else if (plan->convert_dense && format_from_dense_dtype(&format, tensor->dtype) &&
                 format != plan->dense_format)
            writer->fates[i].kind = CONVERTED;
    }
    for (size_t i = 0; i < plan->linear_count; i++) {
        const struct stored_linear *linear = plan->linears[i].source;
        const struct tensor *weight = checkpoint_find(plan->source, linear->module, "weight");
        if (!weight)
            continue; /* a tied head */
        struct fate *fate = fate_of(writer, weight);
        fate->linear = linear;
        if (plan->tied && strcmp(linear->module, plan->head) == 0)
            fate->kind = DROPPED;
        else if (plan->linears[i].quantized)
            fate->kind = QUANTIZED;
        else if (linear->scheme)
            fate->kind = CONVERTED;
    }
    return PARE_OK;
}

static pare_status declare_part(struct checkpoint_writer *writer, const char *module,
                                const char *part, struct tensor layout) {
    if (!part)
        return PARE_OK;
    char name[PATH_MAX];
    TRY(path_format(name, "%s.%s", module, part));
    layout.name = name;
    return tensor_writer_declare(writer->output, &layout);
}

static struct tensor matrix_layout(enum dtype dtype, size_t rows, size_t columns) {
    return (struct tensor){.dtype = dtype, .rank = 2, .shape = {rows, columns}};
}

static pare_status declare_quantized(struct checkpoint_writer *writer,
                                     const struct stored_linear *linear) {
    struct modelopt_parts parts = modelopt_parts(writer->plan.scheme);
    enum format format = writer->plan.scheme->weights;
    size_t rows = linear->weights.rows, columns = linear->weights.columns;
    const struct tensor scalar = {.dtype = DTYPE_F32};
    TRY(declare_part(
        writer, linear->module, parts.codes,
        matrix_layout(format_traits(format)->code_type, rows, format_code_bytes(format, columns))));
    TRY(declare_part(writer, linear->module, parts.block_scales,
                     matrix_layout(DTYPE_F8_E4M3, rows, format_scale_bytes(format, columns))));
    TRY(declare_part(writer, linear->module, parts.scale, scalar));
    return declare_part(writer, linear->module, parts.input_scale, scalar);
}

static pare_status declare(struct checkpoint_writer *writer, struct tensor tensor,
                           struct fate fate) {
    if (fate.kind == DROPPED)
        return PARE_OK;
    if (fate.kind == QUANTIZED)
        return declare_quantized(writer, fate.linear);
    if (fate.kind == CONVERTED) {
        tensor.dtype = format_traits(writer->plan.dense_format)->code_type;
        if (fate.linear)
            tensor.shape[1] = fate.linear->weights.columns;
    }
    return tensor_writer_declare(writer->output, &tensor);
}

pare_status checkpoint_writer_open(struct checkpoint_writer **opened,
                                   const struct checkpoint_plan *plan) {
    TRY(ALLOC(*opened, 1));
    struct checkpoint_writer *writer = *opened;
    writer->plan = *plan;
    writer->tensors = tensor_set_all(plan->source->tensors, &writer->count);
    TRY(ALLOC(writer->fates, writer->count));
    TRY(ALLOC(writer->values, CONVERSION_RUN));
    TRY(ALLOC(writer->codes, CONVERSION_RUN * sizeof(float)));
    TRY(decide_fates(writer));
    TRY(tensor_writer_open(&writer->output,
                           plan->shard_bytes ? plan->shard_bytes : DEFAULT_SHARD_BYTES));
    for (size_t i = 0; i < writer->count; i++)
        TRY(declare(writer, writer->tensors[i], writer->fates[i]));
    return PARE_OK;
}

uint64_t checkpoint_writer_bytes(const struct checkpoint_writer *writer) {
    return tensor_writer_bytes(writer->output);
}

static pare_status append(struct checkpoint_writer *writer, const char *name, const void *data,
                          size_t bytes) {
    TRY(tensor_writer_append(writer->output, name, data, bytes));
    writer->written += bytes;
    return report_progress(writer->reporter, "writing", "bytes", writer->written,
                           checkpoint_writer_bytes(writer));
}

/* Adds up to CONVERSION_RUN values to a dense tensor. */
static pare_status append_values(struct checkpoint_writer *writer, const struct tensor *tensor,
                                 const float *values, size_t count) {
    enum format format = writer->plan.dense_format;
    if (fate_of(writer, tensor)->kind == COPIED)
        format_from_dense_dtype(&format, tensor->dtype);
    for (size_t i = 0; format == FORMAT_F16 && i < count; i++)
        if (fabsf(values[i]) >= 65520 && isfinite(values[i]))
            return fail(PARE_NOT_FINITE, "%s holds %g, which overflows f16; use bf16 or f32",
                        tensor->name, values[i]);
    format_traits(format)->encode(writer->codes, NULL, values, count, 0);
    return append(writer, tensor->name, writer->codes, format_code_bytes(format, count));
}

static pare_status convert(struct checkpoint_writer *writer, const struct tensor *tensor,
                           const struct stored_linear *linear) {
    struct weights source = {.rows = 1, .columns = tensor->elements, .codes = tensor->data};
    if (linear) {
        TRY(stored_linear_check(linear));
        source = linear->weights;
    } else {
        format_from_dense_dtype(&source.rounding.format, tensor->dtype);
    }
    /* As rows of one block, a run may begin and end anywhere. */
    size_t block = size_max(format_traits(source.rounding.format)->block, 1);
    source.rows = source.rows * source.columns / block;
    source.columns = block;
    for (size_t first = 0; first < source.rows; first += CONVERSION_RUN / block) {
        struct weights run =
            weights_slice(&source, first, size_min(CONVERSION_RUN / block, source.rows - first));
        weights_decode(writer->values, &run);
        TRY(append_values(writer, tensor, writer->values, run.rows * block));
    }
    return PARE_OK;
}

/* Runtimes quantize every linear layer that is not listed. Those of parts that pare only carries,
 * such as a vision tower, show as matrices named "weight". */
static pare_status list_excluded(const struct checkpoint_writer *writer, json_t *list) {
    const struct checkpoint_plan *plan = &writer->plan;
    const struct tensor *embedding = checkpoint_find(plan->source, plan->embedding, "weight");
    const struct tensor *head = checkpoint_find(plan->source, plan->head, "weight");
    TRY(json_push(list, json_string(plan->head)));
    for (size_t i = 0; i < writer->count; i++) {
        const struct tensor *tensor = &writer->tensors[i];
        const char *dot = strrchr(tensor->name, '.');
        if (writer->fates[i].kind != QUANTIZED && tensor->rank == 2 && dot &&
            strcmp(dot, ".weight") == 0 && tensor != embedding && tensor != head)
            TRY(json_push(list, json_stringn(tensor->name, (size_t)(dot - tensor->name))));
    }
    return PARE_OK;
}

/* `level` is the config or its text_config. */
static pare_status amend_config(const struct checkpoint_plan *plan, json_t *level) {
    static const char *const torch_names[] = {
        [FORMAT_F32] = "float32", [FORMAT_F16] = "float16", [FORMAT_BF16] = "bfloat16"};
    static const char *const dtype_keys[] = {"dtype", "torch_dtype"};
    json_object_del(level, "quantization_config");
    if (plan->tie_is_broken)
        TRY(json_put(level, "tie_word_embeddings", json_false()));
    for (size_t i = 0; plan->convert_dense && i < COUNT_OF(dtype_keys); i++)
        if (json_field(level, dtype_keys[i]))
            TRY(json_put(level, dtype_keys[i], json_string(torch_names[plan->dense_format])));
    return PARE_OK;
}

static pare_status write_config(const struct checkpoint_writer *writer, const char *folder,
                                json_t *config, json_t *excluded) {
    if (!config || !excluded)
        return fail(PARE_NO_MEMORY, "out of memory while writing config.json");
    TRY(amend_config(&writer->plan, config));
    if (json_is_object(json_field(config, "text_config")))
        TRY(amend_config(&writer->plan, json_field(config, "text_config")));
    if (writer->plan.scheme) {
        TRY(list_excluded(writer, excluded));
        TRY(modelopt_write_settings(folder, config, writer->plan.scheme, excluded));
    }
    char path[PATH_MAX];
    TRY(path_join(path, folder, "config.json"));
    return json_write(path, config);
}

/* What is only carried may hold infinities on purpose, as masks do. */
static pare_status check_finite(const struct checkpoint_writer *writer, size_t index) {
    const struct tensor *tensor = &writer->tensors[index];
    struct weights values = {.rows = 1, .columns = tensor->elements, .codes = tensor->data};
    if (!writer->plan.source->claimed[index] ||
        !format_from_dense_dtype(&values.rounding.format, tensor->dtype) ||
        codes_are_finite(&values))
        return PARE_OK;
    return fail(PARE_NOT_FINITE, "%s: %s holds NaN or infinity; the file is damaged", tensor->file,
                tensor->name);
}

void checkpoint_writer_expect(struct checkpoint_writer *writer, const char *module,
                              const char *part) {
    fate_of(writer, checkpoint_find(writer->plan.source, module, part))->supplied = true;
}

pare_status checkpoint_writer_start(struct checkpoint_writer *writer, const char *folder,
                                    const pare_reporter *reporter) {
    json_t *config = json_deep_copy(writer->plan.source->config), *excluded = json_array();
    pare_status status = write_config(writer, folder, config, excluded);
    json_decref(config);
    json_decref(excluded);
    TRY(status);
    TRY(copy_companions(folder, writer->plan.source->location.folder));

    writer->reporter = reporter;
    TRY(report_progress(reporter, "writing", "bytes", 0, checkpoint_writer_bytes(writer)));
    TRY(tensor_writer_start(writer->output, folder));
    for (size_t i = 0; i < writer->count; i++) {
        const struct tensor *tensor = &writer->tensors[i];
        if (writer->fates[i].supplied)
            continue;
        if (writer->fates[i].kind == COPIED || writer->fates[i].kind == CONVERTED)
            TRY(check_finite(writer, i));
        if (writer->fates[i].kind == CONVERTED)
            TRY(convert(writer, tensor, writer->fates[i].linear));
        for (size_t at = 0; writer->fates[i].kind == COPIED && at < tensor->bytes; at += COPY_RUN)
            TRY(append(writer, tensor->name, tensor->data + at,
                       size_min(COPY_RUN, tensor->bytes - at)));
    }
    return PARE_OK;
}

static pare_status append_part(struct checkpoint_writer *writer, const char *module,
                               const char *part, const void *data, size_t bytes) {
    if (!part)
        return PARE_OK;
    char name[PATH_MAX];
    TRY(path_format(name, "%s.%s", module, part));
    return append(writer, name, data, bytes);
}

pare_status checkpoint_writer_put_values(struct checkpoint_writer *writer, const char *module,
                                         const char *part, const float *values, size_t count) {
    const struct tensor *tensor = checkpoint_find(writer->plan.source, module, part);
    for (size_t first = 0; first < count; first += CONVERSION_RUN)
        TRY(append_values(writer, tensor, values + first, size_min(CONVERSION_RUN, count - first)));
    return PARE_OK;
}

pare_status checkpoint_writer_put_rows(struct checkpoint_writer *writer, const char *module,
                                       const struct weights *rows) {
    struct modelopt_parts parts = modelopt_parts(writer->plan.scheme);
    enum format format = rows->rounding.format;
    size_t count = rows->rows * rows->columns;
    TRY(append_part(writer, module, parts.codes, rows->codes, format_code_bytes(format, count)));
    return append_part(writer, module, parts.block_scales, rows->block_scales,
                       format_scale_bytes(format, count));
}

pare_status checkpoint_writer_put_scales(struct checkpoint_writer *writer, const char *module,
                                         struct rounding weights, struct rounding input) {
    struct modelopt_parts parts = modelopt_parts(writer->plan.scheme);
    TRY(append_part(writer, module, parts.scale, &weights.scale, sizeof weights.scale));
    return append_part(writer, module, parts.input_scale, &input.scale, sizeof input.scale);
}

pare_status checkpoint_writer_finish(struct checkpoint_writer *writer) {
    return tensor_writer_finish(writer->output);
}

void checkpoint_writer_close(struct checkpoint_writer *writer) {
    if (!writer)
        return;
    tensor_writer_close(writer->output);
    mem_free(writer->fates);
    mem_free(writer->values);
    mem_free(writer->codes);
    mem_free(writer);
}
