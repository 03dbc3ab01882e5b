/* Writes model.gguf. Every tensor has its place before the work, so rows go straight to disk, in
 * any order of tensors. */
#include <math.h>
#include <unistd.h>

#include "base/report.h"
#include "checkpoint/companions.h"
#include "checkpoint/gguf/slots.h"
#include "numeric/dense.h"

#define RUN_VALUES ((size_t)1 << 18)

struct gguf_writer {
    struct checkpoint_writer base;
    struct checkpoint_plan plan;
    struct slots slots;
    struct header header;
    char path[PATH_MAX];
    int fd;
    uint64_t written;
    const pare_reporter *reporter;
    float *values;
    uint8_t *bytes;
    size_t run; /* the values that both have room for: a row at least */
};

static pare_status make_header(struct gguf_writer *writer, const struct gguf_model *model) {
    const struct checkpoint_plan *plan = &writer->plan;
    struct header *header = &writer->header;
    header_begin(header);
    if (plan->source->gguf) {
        copy_keys(header, &plan->source->gguf->file);
    } else {
        add_model_keys(header, model, writer->slots.geometry.architecture);
        TRY(add_tokenizer_keys(header, model));
    }
    add_type_keys(header, plan, planned_dense_format(plan, plan->layers[0].module));
    for (size_t i = 0; i < writer->slots.tensor_count; i++)
        header_tensor(header, &writer->slots.tensors[i]);
    return header_finish(header);
}

static size_t data_start(const struct gguf_writer *writer) {
    return round_up(writer->header.bytes.size, GGUF_ALIGNMENT);
}

/* Adds the next values of a tensor, in Hugging Face's order and in the slot's type. */
static pare_status append(struct gguf_writer *writer, struct slot *slot, const uint8_t *data,
                          size_t count) {
    if (count > slot->values - slot->filled)
        return fail(PARE_BAD_INPUT, "%s.%s was given more than its %zu values", slot->module,
                    slot->part, slot->values);
    for (size_t done = 0, size; done < count; done += size, slot->filled += size) {
        size_t at = reordered(&size, slot->reordering, slot->filled);
        size = size_min(size, count - done);
        TRY(file_write_at(
            writer->fd, data + ggml_row_bytes(slot->type, done), ggml_row_bytes(slot->type, size),
            data_start(writer) + slot->offset + ggml_row_bytes(slot->type, at), writer->path));
    }
    writer->written += ggml_row_bytes(slot->type, count);
    return report_progress(writer->reporter, "writing", "bytes", writer->written,
                           writer->base.bytes);
}

static pare_status append_values(struct gguf_writer *writer, struct slot *slot, const float *values,
                                 size_t count) {
    const struct geometry *geometry = &writer->slots.geometry;
    enum format format = slot->type->format;
    if (form_changes_values(geometry, slot->spelling)) {
        for (size_t i = 0; i < count; i++)
            writer->values[i] = value_in_file(geometry, slot->spelling, values[i]);
        values = writer->values;
    }
    for (size_t i = 0; format == FORMAT_F16 && i < count; i++)
        if (fabsf(values[i]) >= 65520)
            return fail(PARE_NOT_FINITE, "%s.%s holds %g, which overflows f16; use bf16 or f32",
                        slot->module, slot->part, values[i]);
    dense_encode(format, writer->bytes, values, count);
    return append(writer, slot, writer->bytes, count);
}

/* Up to a run of values. */
static pare_status append_rows(struct gguf_writer *writer, struct slot *slot,
                               const struct weights *rows) {
    const struct ggml_type *type = slot->type;
    size_t row_bytes = ggml_row_bytes(type, rows->columns);
    if (!codes_are_finite(rows))
        return fail(PARE_NOT_FINITE, "%s: %s.%s holds NaN or infinity; the file is damaged",
                    writer->plan.source->name, slot->module, slot->part);
    if (format_is_dense(type->format) && type->format == rows->rounding.format &&
        !form_changes_values(&writer->slots.geometry, slot->spelling))
        return append(writer, slot, rows->codes, rows->rows * rows->columns);
    if (format_is_dense(type->format)) {
        weights_decode(writer->values, rows);
        return append_values(writer, slot, writer->values, rows->rows * rows->columns);
    }
    for (size_t i = 0; i < rows->rows; i++) {
        struct weights row = weights_slice(rows, i, 1);
        TRY(error_within(ggml_pack_row(writer->bytes + i * row_bytes, type, &row), "%s",
                         slot->module));
    }
    return append(writer, slot, writer->bytes, rows->rows * rows->columns);
}

/* They are known only now, and have the slots after their layer's. */
static pare_status append_scales(struct gguf_writer *writer, struct slot *slot, float scale) {
    if (!format_has_scale(slot->type->format))
        return PARE_OK;
    TRY(append_values(writer, slot + 1, &scale, 1));
    const struct rounding *input = &slot->layer->input;
    return input->format == FORMAT_NVFP4 ? append_values(writer, slot + 2, &input->scale, 1)
                                         : PARE_OK;
}

static pare_status copy_layer(struct gguf_writer *writer, struct slot *slot) {
    size_t rows = slot->layer->weights.rows, run = writer->run / slot->layer->weights.columns;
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

static bool has_ignored_scales(const struct slots *slots) {
    const char *stem = slots->geometry.architecture->unscaled;
    for (const struct slot *slot = slots->items; stem && slot < slots->items + slots->count; slot++)
        if (strcmp(slot->part, "scale") == 0 &&
            strncmp(slot->spelling->stem, stem, strlen(stem)) == 0)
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
    const struct architecture *architecture = writer->slots.geometry.architecture;
    if (has_ignored_scales(&writer->slots))
        report(
            writer->reporter, PARE_WARNING,
            "build 9222 of llama.cpp ignores the nvfp4 scales of %s's %s, and computes nonsense; "
            "serve this file with a newer one, or quantize to q4_k_m",
            architecture->name, architecture->mixer == DELTA_TOO ? "linear attention" : "MLP");
    for (size_t i = 0; i < writer->header.caveat_count; i++)
        report(writer->reporter, PARE_WARNING, "%s", writer->header.caveats[i]);
}

static void expect(struct checkpoint_writer *base, const char *module, const char *part) {
    struct slot *slot = slots_find(&((struct gguf_writer *)base)->slots, module, part);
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
    if (ftruncate(writer->fd, (off_t)(data_start(writer) + writer->slots.padded_bytes)) != 0)
        return fail_errno("cannot write %s", writer->path);
    for (struct slot *slot = writer->slots.items; slot < writer->slots.items + writer->slots.count;
         slot++)
        if (!slot->supplied && slot->layer)
            TRY(copy_layer(writer, slot));
        else if (!slot->supplied && slot->vector.codes)
            TRY(append_rows(writer, slot, &slot->vector));
    return PARE_OK;
}

static pare_status find_expected(struct slot **slot, struct gguf_writer *writer, const char *module,
                                 const char *part, bool dense) {
    *slot = slots_find(&writer->slots, module, part);
    if (!*slot || !(*slot)->supplied || format_is_dense((*slot)->type->format) != dense)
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
    for (const struct slot *slot = writer->slots.items;
         slot < writer->slots.items + writer->slots.count; slot++)
        if (slot->filled != slot->values)
            return fail(PARE_BAD_INPUT, "%s.%s was given %zu of its %zu values", slot->module,
                        slot->part, slot->filled, slot->values);
    int fd = writer->fd;
    writer->fd = -1;
    return file_finish(fd, PARE_OK, writer->path);
}

static void close_writer(struct checkpoint_writer *base) {
    struct gguf_writer *writer = (struct gguf_writer *)base;
    if (writer->fd >= 0)
        close(writer->fd);
    buffer_free(&writer->header.bytes);
    slots_free(&writer->slots);
    mem_free(writer->values);
    mem_free(writer->bytes);
    mem_free(writer);
}

pare_status gguf_writer_open(struct checkpoint_writer **opened, const struct checkpoint_plan *plan,
                             const struct gguf_model *model) {
    static const struct writer_ops ops = {expect,    start,  put_values,
                                          put_codes, finish, close_writer};
    struct gguf_writer *writer;
    TRY(ALLOC(writer, 1));
    *writer = (struct gguf_writer){
        .base.ops = &ops, .plan = *plan, .slots.plan = &writer->plan, .fd = -1};
    *opened = &writer->base;
    TRY(plan->source->gguf ? PARE_OK : gguf_check_model(model));
    TRY(gguf_check_layers(plan->layers, plan->layer_count, NULL));
    TRY(slots_lay_out(&writer->slots, model));
    writer->base.bytes = writer->slots.bytes;
    writer->written = writer->slots.zero_bytes;
    writer->run = size_max(RUN_VALUES, writer->slots.longest);
    TRY(make_header(writer, model));
    writer->base.header_bytes =
        data_start(writer) + writer->slots.padded_bytes - writer->base.bytes;
    return PARE_OK;
}
