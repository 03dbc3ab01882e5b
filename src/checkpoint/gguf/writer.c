/* Writes model.gguf. Every tensor has its place before the work, so rows go straight to disk, in
 * any order of tensors. */
#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "base/report.h"
#include "checkpoint/companions.h"
#include "checkpoint/gguf/keys.h"
#include "numeric/dense.h"

#define RUN_VALUES ((size_t)1 << 18)

/* A tensor of the new file. Its values come from the caller, from `layer`, or from `vector`. */
struct slot {
    struct gguf_tensor tensor;
    const char *module, *part; /* Hugging Face's */
    const struct stored_linear *layer;
    struct weights vector; /* without codes for a scale, which its layer brings */
    size_t head_size;      /* for row_in_file */
    size_t filled;         /* bytes */
    bool supplied;
};

struct gguf_writer {
    struct checkpoint_writer base;
    struct checkpoint_plan plan;
    const struct architecture *architecture;
    size_t head_size;
    struct header header;
    struct arena arena;
    struct slot *slots;
    size_t count, capacity, data_bytes;
    char path[PATH_MAX];
    int fd;
    uint64_t written;
    const pare_reporter *reporter;
    float *values;
    uint8_t *bytes;
    size_t run; /* the values that both have room for: a row at least */
};

static struct slot *find_slot(struct gguf_writer *writer, const char *module, const char *part) {
    for (size_t i = 0; i < writer->count; i++)
        if (strcmp(writer->slots[i].module, module) == 0 &&
            strcmp(writer->slots[i].part, part) == 0)
            return &writer->slots[i];
    return NULL;
}

static pare_status add_slot(struct gguf_writer *writer, const char *stem, struct slot slot) {
    struct gguf_tensor *tensor = &slot.tensor;
    if (!*stem)
        return fail(PARE_UNSUPPORTED, "llama.cpp has no place for %s.%s; choose another layout",
                    slot.module, slot.part);
    snprintf(tensor->name, sizeof tensor->name, "%.48s.%.12s", stem, slot.part);
    tensor->bytes = tensor->rows * ggml_row_bytes(tensor->type, tensor->columns);
    tensor->offset = writer->data_bytes;
    writer->data_bytes += round_up(tensor->bytes, GGUF_ALIGNMENT);
    writer->base.bytes += tensor->bytes;
    writer->run = size_max(writer->run, tensor->columns);
    TRY(RESERVE(writer->slots, writer->capacity, writer->count + 1));
    writer->slots[writer->count++] = slot;
    return PARE_OK;
}

/* llama.cpp wants every vector in F32. */
static struct slot vector_slot(const char *module, const char *part, struct weights values) {
    return (struct slot){
        .tensor = {.rank = 1, .rows = 1, .columns = values.columns, .type = ggml_type_by_id(0)},
        .module = module,
        .part = part,
        .vector = values};
}

static pare_status add_scale(struct gguf_writer *writer, const char *module, const char *part,
                             const uint8_t *value) {
    struct weights one = {.rows = 1, .columns = 1, .codes = value};
    return add_slot(writer, stem_of_module(module).text, vector_slot(module, part, one));
}

/* pare reads no input scale from GGUF, but a layer that stays as it is keeps the one that it has.
 */
static pare_status add_scales(struct gguf_writer *writer, const struct stored_linear *layer) {
    const struct gguf_source *source = writer->plan.source->gguf;
    TRY(add_scale(writer, layer->module, "scale", NULL));
    if (layer->input.format == FORMAT_NVFP4)
        return add_scale(writer, layer->module, "input_scale", NULL);
    const struct gguf_tensor *kept =
        source && layer->packing
            ? gguf_file_find(&source->file, stem_of_module(layer->module).text, "input_scale")
            : NULL;
    if (kept && kept->type->format == FORMAT_F32)
        return add_scale(writer, layer->module, "input_scale", kept->data);
    return PARE_OK;
}

static enum format dense_format(const struct checkpoint_plan *plan, const char *module) {
    const struct tensor *stored = checkpoint_find(plan->source, module, "weight");
    enum format format = plan->dense_format;
    if (stored && !plan->convert_dense)
        format_from_dense_dtype(&format, stored->dtype);
    return format;
}

static pare_status add_layer(struct gguf_writer *writer, const struct stored_linear *layer) {
    struct tensor_name stem = stem_of_module(layer->module);
    struct rounding rounding = layer->weights.rounding;
    if (!is_quantized(layer))
        rounding = (struct rounding){.format = dense_format(&writer->plan, layer->module)};
    struct slot slot = {.tensor = {.rank = 2,
                                   .rows = layer->weights.rows,
                                   .columns = layer->weights.columns,
                                   .type = ggml_type_for(rounding)},
                        .module = layer->module,
                        .part = "weight",
                        .layer = layer,
                        .head_size =
                            interleaved_heads(writer->architecture, stem.text, writer->head_size)};
    TRY(add_slot(writer, stem.text, slot));
    return format_has_scale(rounding.format) ? add_scales(writer, layer) : PARE_OK;
}

/* Norms and biases: the vectors that the model has claimed. */
static pare_status add_vector(struct gguf_writer *writer, const struct tensor *tensor) {
    struct weights values = {.rows = 1, .columns = tensor->elements, .codes = tensor->data};
    const char *dot = strrchr(tensor->name, '.'), *module;
    if (tensor->rank != 1 || !dot || (strcmp(dot, ".weight") != 0 && strcmp(dot, ".bias") != 0) ||
        !format_from_dense_dtype(&values.rounding.format, tensor->dtype))
        return PARE_OK;
    TRY(ARENA_PRINTF(&writer->arena, module, "%.*s", (int)(dot - tensor->name), tensor->name));
    struct tensor_name stem = stem_of_module(module);
    struct slot slot = vector_slot(module, dot + 1, values);
    slot.head_size = interleaved_heads(writer->architecture, stem.text, writer->head_size);
    return add_slot(writer, stem.text, slot);
}

/* What each frequency is divided by. */
static pare_status add_rope_factors(struct gguf_writer *writer, const struct gguf_rope *rope) {
    const struct gguf_source *source = writer->plan.source->gguf;
    struct weights values = {.rows = 1, .columns = writer->head_size / 2};
    if (source) {
        const struct gguf_tensor *own = gguf_file_find(&source->file, ROPE_FACTORS_STEM, "weight");
        values.codes = own ? own->data : NULL;
    } else if (strcmp(rope->type, "llama3") == 0) {
        float *factors;
        TRY(ARENA_ALLOC(&writer->arena, factors, values.columns));
        for (size_t i = 0; i < values.columns; i++)
            factors[i] = 1 / powf((float)rope->theta, (float)i / (float)values.columns) /
                         rope->frequencies[i];
        values.codes = (const uint8_t *)factors;
    }
    if (!values.codes)
        return PARE_OK;
    return add_slot(writer, ROPE_FACTORS_STEM, vector_slot(ROPE_FACTORS_STEM, "weight", values));
}

/* The file comes filled with zeros, so nothing is written to these. */
static pare_status add_zeros(struct gguf_writer *writer, size_t layer, const char *name,
                             struct slot slot) {
    struct tensor_name stem;
    snprintf(stem.text, sizeof stem.text, "blk.%zu.%s", layer, name);
    TRY(add_slot(writer, stem.text, slot));
    struct slot *added = &writer->slots[writer->count - 1];
    writer->written += added->filled = added->tensor.bytes;
    return PARE_OK;
}

static pare_status add_fillers(struct gguf_writer *writer, const struct gguf_model *model,
                               size_t layer) {
    struct gguf_layer own = model->sizes[layer], filed = layer_in_file(model, layer);
    size_t width = model->width, inner = filed.inner - own.inner;
    size_t head = (filed.heads - own.heads) * model->head_size;
    const struct {
        const char *name, *norm;
        size_t rows, columns;
        bool bias;
    } linears[] = {
        {"attn_q", "attn_norm", head, width, model->qkv_bias},
        {"attn_k", NULL, head, width, model->qkv_bias},
        {"attn_v", NULL, head, width, model->qkv_bias},
        {"attn_output", NULL, width, head, model->output_bias},
        {"ffn_gate", "ffn_norm", inner, width, model->mlp_bias},
        {"ffn_up", NULL, inner, width, model->mlp_bias},
        {"ffn_down", NULL, width, inner, model->mlp_bias},
    };
    for (size_t i = 0; i < COUNT_OF(linears); i++) {
        size_t rows = linears[i].rows, columns = linears[i].columns;
        if (!rows || !columns)
            continue;
        struct slot matrix = {
            .tensor = {.rank = 2,
                       .rows = rows,
                       .columns = columns,
                       .type = ggml_type_for((struct rounding){.format = FORMAT_F16})},
            .module = "",
            .part = "weight"};
        TRY(add_zeros(writer, layer, linears[i].name, matrix));
        if (linears[i].bias)
            TRY(add_zeros(writer, layer, linears[i].name,
                          vector_slot("", "bias", (struct weights){.columns = rows})));
        if (linears[i].norm)
            TRY(add_zeros(writer, layer, linears[i].norm,
                          vector_slot("", "weight", (struct weights){.columns = width})));
    }
    return PARE_OK;
}

static pare_status add_slots(struct gguf_writer *writer, const struct gguf_model *model) {
    const struct checkpoint_plan *plan = &writer->plan;
    size_t count;
    const struct tensor *tensors = tensor_set_all(plan->source->tensors, &count);
    TRY(add_rope_factors(writer, &model->rope));
    for (size_t i = 0; i < count; i++)
        if (plan->source->claimed[i])
            TRY(add_vector(writer, &tensors[i]));
    for (size_t i = 0; i < plan->layer_count; i++)
        if (!plan->tied || plan->layers[i].role != ROLE_HEAD)
            TRY(add_layer(writer, &plan->layers[i]));
    for (size_t i = 0; !plan->source->gguf && i < model->layers; i++)
        TRY(add_fillers(writer, model, i));
    return PARE_OK;
}

static pare_status make_header(struct gguf_writer *writer, const struct gguf_model *model) {
    const struct checkpoint_plan *plan = &writer->plan;
    struct header *header = &writer->header;
    header_begin(header);
    if (plan->source->gguf) {
        copy_keys(header, &plan->source->gguf->file);
    } else {
        TRY(add_model_keys(header, model, writer->architecture));
        TRY(add_tokenizer_keys(header, model));
    }
    add_type_keys(header, plan, dense_format(plan, plan->layers[0].module));
    for (size_t i = 0; i < writer->count; i++)
        header_tensor(header, &writer->slots[i].tensor);
    return header_finish(header);
}

static size_t data_start(const struct gguf_writer *writer) {
    return round_up(writer->header.bytes.size, GGUF_ALIGNMENT);
}

/* Adds the next bytes of a tensor, in Hugging Face's order of rows. */
static pare_status append(struct gguf_writer *writer, struct slot *slot, const uint8_t *data,
                          size_t bytes) {
    const struct gguf_tensor *tensor = &slot->tensor;
    if (bytes > tensor->bytes - slot->filled)
        return fail(PARE_BAD_INPUT, "%s was given more than its %zu bytes", tensor->name,
                    tensor->bytes);
    size_t row = !slot->head_size    ? tensor->bytes
                 : tensor->rank == 1 ? sizeof(float)
                                     : tensor->bytes / tensor->rows;
    for (size_t done = 0, size; done < bytes; done += size, slot->filled += size) {
        size_t at = row_in_file(slot->filled / row, slot->head_size) * row + slot->filled % row;
        size = size_min(bytes - done, row - slot->filled % row);
        TRY(file_write_at(writer->fd, data + done, size, data_start(writer) + tensor->offset + at,
                          writer->path));
    }
    writer->written += bytes;
    return report_progress(writer->reporter, "writing", "bytes", writer->written,
                           writer->base.bytes);
}

static pare_status append_values(struct gguf_writer *writer, struct slot *slot, const float *values,
                                 size_t count) {
    enum format format = slot->tensor.type->format;
    for (size_t i = 0; format == FORMAT_F16 && i < count; i++)
        if (fabsf(values[i]) >= 65520)
            return fail(PARE_NOT_FINITE, "%s.%s holds %g, which overflows f16; use bf16 or f32",
                        slot->module, slot->part, values[i]);
    dense_encode(format, writer->bytes, values, count);
    return append(writer, slot, writer->bytes, format_code_bytes(format, count));
}

/* Up to a run of values. */
static pare_status append_rows(struct gguf_writer *writer, struct slot *slot,
                               const struct weights *rows) {
    const struct ggml_type *type = slot->tensor.type;
    size_t row_bytes = ggml_row_bytes(type, rows->columns);
    if (!codes_are_finite(rows))
        return fail(PARE_NOT_FINITE, "%s: %s.%s holds NaN or infinity; the file is damaged",
                    writer->plan.source->name, slot->module, slot->part);
    if (format_is_dense(type->format) && type->format == rows->rounding.format)
        return append(writer, slot, rows->codes, rows->rows * row_bytes);
    if (format_is_dense(type->format)) {
        weights_decode(writer->values, rows);
        return append_values(writer, slot, writer->values, rows->rows * rows->columns);
    }
    for (size_t i = 0; i < rows->rows; i++) {
        struct weights row = weights_slice(rows, i, 1);
        TRY(error_within(ggml_pack_row(writer->bytes + i * row_bytes, type, &row), "%s",
                         slot->module));
    }
    return append(writer, slot, writer->bytes, rows->rows * row_bytes);
}

/* They are known only now, and have the slots after their layer's. */
static pare_status append_scales(struct gguf_writer *writer, struct slot *slot, float scale) {
    if (!format_has_scale(slot->tensor.type->format))
        return PARE_OK;
    TRY(append_values(writer, slot + 1, &scale, 1));
    const struct rounding *input = &slot->layer->input;
    return input->format == FORMAT_NVFP4 ? append_values(writer, slot + 2, &input->scale, 1)
                                         : PARE_OK;
}

static pare_status copy_layer(struct gguf_writer *writer, struct slot *slot) {
    size_t rows = slot->tensor.rows, run = writer->run / slot->tensor.columns;
    struct held_rows held = {0};
    pare_status status = PARE_OK;
    for (size_t first = 0; status == PARE_OK && first < rows; first += run) {
        status = stored_linear_read(&held, slot->layer, first, size_min(run, rows - first));
        if (status == PARE_OK)
            status = append_rows(writer, slot, &held.weights);
    }
    held_rows_free(&held);
    TRY(status);
    return append_scales(writer, slot, slot->layer->weights.rounding.scale);
}

static bool has_mlp_scales(const struct gguf_writer *writer) {
    for (const struct slot *slot = writer->slots; slot < writer->slots + writer->count; slot++)
        if (strcmp(slot->part, "scale") == 0 && strstr(slot->tensor.name, ".ffn_"))
            return true;
    return false;
}

static void report_losses(const struct gguf_writer *writer) {
    const struct checkpoint *source = writer->plan.source;
    size_t count, dropped = 0;
    tensor_set_all(source->tensors, &count);
    for (size_t i = 0; i < count; i++)
        dropped += !source->claimed[i];
    if (dropped)
        report(writer->reporter, PARE_WARNING,
               "GGUF holds the language model alone, and so leaves out %zu other tensor%s of %s",
               COUNTED(dropped), source->name);
    if (writer->architecture->drops_mlp_scales && has_mlp_scales(writer))
        report(
            writer->reporter, PARE_WARNING,
            "build 9222 of llama.cpp ignores the nvfp4 scales of %s's MLP, and computes nonsense; "
            "serve this file with a newer one, or quantize to q4_k_m",
            writer->architecture->name);
    for (size_t i = 0; i < writer->header.caveat_count; i++)
        report(writer->reporter, PARE_WARNING, "%s", writer->header.caveats[i]);
}

static void expect(struct checkpoint_writer *base, const char *module, const char *part) {
    struct slot *slot = find_slot((struct gguf_writer *)base, module, part);
    if (slot)
        slot->supplied = true;
}

static pare_status start(struct checkpoint_writer *base, const char *folder,
                         const pare_reporter *reporter) {
    struct gguf_writer *writer = (struct gguf_writer *)base;
    const struct buffer *header = &writer->header.bytes;
    writer->reporter = reporter;
    report_losses(writer);
    TRY(ALLOC(writer->values, writer->run));
    TRY(ALLOC(writer->bytes, writer->run * sizeof(float)));
    TRY(report_progress(reporter, "writing", "bytes", 0, base->bytes));
    if (writer->plan.source->gguf)
        TRY(copy_replaced_tokenizer(folder, writer->plan.source->location.folder));
    TRY(path_join(writer->path, folder, GGUF_FILE));
    TRY(file_create(&writer->fd, writer->path));
    TRY(file_write_at(writer->fd, header->text, header->size, 0, writer->path));
    if (ftruncate(writer->fd, (off_t)(data_start(writer) + writer->data_bytes)) != 0)
        return fail_errno("cannot write %s", writer->path);
    for (struct slot *slot = writer->slots; slot < writer->slots + writer->count; slot++)
        if (!slot->supplied && slot->layer)
            TRY(copy_layer(writer, slot));
        else if (!slot->supplied && slot->vector.codes)
            TRY(append_rows(writer, slot, &slot->vector));
    return PARE_OK;
}

static pare_status find_expected(struct slot **slot, struct gguf_writer *writer, const char *module,
                                 const char *part, bool dense) {
    *slot = find_slot(writer, module, part);
    if (!*slot || !(*slot)->supplied || format_is_dense((*slot)->tensor.type->format) != dense)
        return fail(PARE_BAD_INPUT, "%s does not expect %s for %s.%s", writer->path,
                    dense ? "values" : "codes", module, part);
    return PARE_OK;
}

static pare_status put_values(struct checkpoint_writer *base, const char *module, const char *part,
                              const float *values, size_t count) {
    struct gguf_writer *writer = (struct gguf_writer *)base;
    struct slot *slot;
    TRY(find_expected(&slot, writer, module, part, true));
    for (size_t first = 0; first < count; first += writer->run)
        TRY(append_values(writer, slot, values + first, size_min(writer->run, count - first)));
    return PARE_OK;
}

static pare_status put_codes(struct checkpoint_writer *base, const char *module,
                             const struct weights *weights) {
    struct gguf_writer *writer = (struct gguf_writer *)base;
    struct slot *slot;
    TRY(find_expected(&slot, writer, module, "weight", false));
    size_t run = writer->run / weights->columns;
    for (size_t first = 0; first < weights->rows; first += run) {
        struct weights rows = weights_slice(weights, first, size_min(run, weights->rows - first));
        TRY(append_rows(writer, slot, &rows));
    }
    return append_scales(writer, slot, weights->rounding.scale);
}

static pare_status finish(struct checkpoint_writer *base) {
    struct gguf_writer *writer = (struct gguf_writer *)base;
    for (const struct slot *slot = writer->slots; slot < writer->slots + writer->count; slot++)
        if (slot->filled != slot->tensor.bytes)
            return fail(PARE_BAD_INPUT, "%s was given %zu of its %zu bytes", slot->tensor.name,
                        slot->filled, slot->tensor.bytes);
    int fd = writer->fd;
    writer->fd = -1;
    return file_finish(fd, PARE_OK, writer->path);
}

static void close_writer(struct checkpoint_writer *base) {
    struct gguf_writer *writer = (struct gguf_writer *)base;
    if (writer->fd >= 0)
        close(writer->fd);
    buffer_free(&writer->header.bytes);
    arena_free(&writer->arena);
    mem_free(writer->slots);
    mem_free(writer->values);
    mem_free(writer->bytes);
    mem_free(writer);
}

pare_status gguf_check_family(const char *family, bool is_uneven) {
    const struct architecture *architecture;
    return architecture_of_family(&architecture, family, is_uneven);
}

pare_status gguf_writer_open(struct checkpoint_writer **opened, const struct checkpoint_plan *plan,
                             const struct gguf_model *model) {
    static const struct writer_ops ops = {expect,    start,  put_values,
                                          put_codes, finish, close_writer};
    struct gguf_writer *writer;
    TRY(ALLOC(writer, 1));
    *writer = (struct gguf_writer){.base.ops = &ops,
                                   .plan = *plan,
                                   .head_size = model->head_size,
                                   .fd = -1,
                                   .run = RUN_VALUES};
    *opened = &writer->base;
    TRY(architecture_of_family(&writer->architecture, model->family, model->is_uneven));
    TRY(gguf_check_layers(plan->layers, plan->layer_count, NULL));
    TRY(add_slots(writer, model));
    TRY(make_header(writer, model));
    writer->base.header_bytes = data_start(writer) + writer->data_bytes - writer->base.bytes;
    return PARE_OK;
}
