#include "checkpoint/gguf/slots.h"

#include <math.h>
#include <stdio.h>

/* Callers mostly go on in the order of the slots, of which a large mixture has 100,000. */
struct slot *slots_find(struct slots *slots, const char *module, const char *part) {
    for (size_t i = 0; i < slots->count; i++) {
        struct slot *slot = &slots->items[(slots->latest + i) % slots->count];
        if (strcmp(slot->module, module) == 0 && strcmp(slot->part, part) == 0) {
            slots->latest = (size_t)(slot - slots->items);
            return slot;
        }
    }
    return NULL;
}

static pare_status add_tensor(struct slots *slots, struct gguf_tensor tensor, const char *name) {
    snprintf(tensor.name, sizeof tensor.name, "%s", name);
    tensor.bytes = tensor.rows * ggml_row_bytes(tensor.type, tensor.columns);
    tensor.offset = slots->padded_bytes;
    slots->padded_bytes += round_up(tensor.bytes, GGUF_ALIGNMENT);
    slots->bytes += tensor.bytes;
    TRY(RESERVE(slots->tensors, slots->tensor_capacity, slots->tensor_count + 1));
    slots->tensors[slots->tensor_count++] = tensor;
    return PARE_OK;
}

/* `shape` is the slot's alone. The first of a layer's experts makes room for all. */
static pare_status find_room(struct slots *slots, struct slot *slot, struct gguf_tensor shape,
                             const struct place *place, size_t experts) {
    if (place->is_stacked && shape.rank == 1) {
        shape.columns *= experts;
    } else if (place->is_stacked) {
        shape.rank = 3;
        shape.rows *= shape.matrices = experts;
    }
    if (!place->is_stacked || !place->expert)
        TRY(add_tensor(slots, shape, place->name));
    size_t at = slots->tensor_count;
    while (at && strcmp(slots->tensors[at - 1].name, place->name) != 0)
        at--;
    if (!at || slots->tensors[at - 1].type != shape.type)
        return fail(PARE_UNSUPPORTED,
                    "GGUF holds a layer's experts in one tensor, but %s differs in its format from "
                    "the first; choose another layout",
                    slot->module);
    slot->offset =
        slots->tensors[at - 1].offset +
        (place->is_stacked ? place->expert * ggml_row_bytes(shape.type, slot->values) : 0);
    return PARE_OK;
}

/* `columns` is as for reordering_of, and 0 for a scale. */
static pare_status add_slot(struct slots *slots, const struct gguf_model *model, struct slot slot,
                            struct gguf_tensor shape, size_t columns) {
    struct place place = place_of(slots->geometry.architecture, slot.module, slot.part);
    if (!place.spelling)
        return fail(PARE_UNSUPPORTED, "llama.cpp has no place for %s.%s; choose another layout",
                    slot.module, slot.part);
    slot.type = shape.type;
    slot.values = shape.rows * shape.columns;
    slot.spelling = place.spelling;
    if (columns)
        slot.reordering = reordering_of(&slots->geometry, place.spelling, columns);
    if (!reordering_fits(slot.reordering, slot.values, slot.type))
        return fail(PARE_UNSUPPORTED,
                    "llama.cpp reorders the inputs of %s in runs of %zu, which split its blocks of "
                    "%zu; exclude the layer, or choose another format",
                    slot.module, slot.reordering.unit, slot.type->values);
    TRY(find_room(slots, &slot, shape, &place, model->experts.count));
    slots->longest = size_max(slots->longest, slot.layer ? shape.columns : slot.values);
    TRY(RESERVE(slots->items, slots->capacity, slots->count + 1));
    slots->items[slots->count++] = slot;
    return PARE_OK;
}

/* llama.cpp wants every vector in F32. */
static struct gguf_tensor vector_shape(size_t count, size_t columns) {
    return (struct gguf_tensor){.rank = count == columns ? 1 : 2,
                                .rows = count / size_max(columns, 1),
                                .columns = columns,
                                .type = ggml_type_by_id(0)};
}

static pare_status add_scale(struct slots *slots, const struct gguf_model *model,
                             const char *module, const char *part, const uint8_t *value) {
    struct slot slot = {module, part, .vector = {.rows = 1, .columns = 1, .codes = value}};
    return add_slot(slots, model, slot, vector_shape(1, 1), 0);
}

/* pare reads no input scale from GGUF, but a layer that stays as it is keeps the one that it has.
 */
static pare_status add_scales(struct slots *slots, const struct gguf_model *model,
                              const struct stored_linear *layer) {
    const struct gguf_source *source = slots->plan->source->gguf;
    TRY(add_scale(slots, model, layer->module, "scale", NULL));
    if (layer->input.format == FORMAT_NVFP4)
        return add_scale(slots, model, layer->module, "input_scale", NULL);
    struct place place = place_of(slots->geometry.architecture, layer->module, "input_scale");
    const struct gguf_tensor *kept =
        source && layer->packing ? gguf_file_find(&source->file, place.name) : NULL;
    if (kept && kept->type->format == FORMAT_F32 && place.expert < kept->columns)
        return add_scale(slots, model, layer->module, "input_scale",
                         kept->data + place.expert * sizeof(float));
    return PARE_OK;
}

enum format planned_dense_format(const struct checkpoint_plan *plan, const char *module) {
    const struct tensor *stored = checkpoint_find(plan->source, module, "weight");
    enum format format = plan->dense_format;
    if (stored && !plan->convert_dense)
        format_from_dense_dtype(&format, stored->dtype);
    return format;
}

static pare_status add_layer(struct slots *slots, const struct gguf_model *model,
                             const struct stored_linear *layer) {
    struct rounding rounding = layer->weights.rounding;
    if (!is_quantized(layer))
        rounding = (struct rounding){.format = planned_dense_format(slots->plan, layer->module)};
    struct gguf_tensor shape = {.rank = 2,
                                .rows = layer->weights.rows,
                                .columns = layer->weights.columns,
                                .type = ggml_type_for(rounding)};
    TRY(add_slot(slots, model, (struct slot){layer->module, "weight", .layer = layer}, shape,
                 shape.columns));
    return format_has_scale(rounding.format) ? add_scales(slots, model, layer) : PARE_OK;
}

static pare_status add_vector(struct slots *slots, const struct gguf_model *model,
                              const struct gguf_vector *vector) {
    const struct geometry *g = &slots->geometry;
    const struct spelling *spelling =
        place_of(g->architecture, vector->module, vector->part).spelling;
    unsigned form = spelling ? spelling->form : 0;
    size_t count = vector->values.columns;
    size_t columns = form & FORM_TAPS     ? g->taps
                     : form & FORM_ROUTER ? g->width
                     : form & FORM_COLUMN ? 1
                     : form & FORM_GROUPS ? count / g->groups
                                          : count;
    return add_slot(slots, model,
                    (struct slot){vector->module, vector->part, .vector = vector->values},
                    vector_shape(count, columns), form & FORM_TAPS ? columns : 1);
}

/* What each frequency is divided by. */
static pare_status add_rope_factors(struct slots *slots, const struct gguf_rope *rope) {
    static const struct spelling spelling = {.stem = ROPE_FACTORS_STEM};
    const struct gguf_source *source = slots->plan->source->gguf;
    struct weights values = {.rows = 1, .columns = slots->geometry.head_size / 2};
    if (source) {
        const struct gguf_tensor *own = gguf_file_find(&source->file, ROPE_FACTORS_STEM ".weight");
        values.codes = own ? own->data : NULL;
    } else if (strcmp(rope->type, "llama3") == 0) {
        float *factors;
        TRY(ARENA_ALLOC(&slots->arena, factors, values.columns));
        for (size_t i = 0; i < values.columns; i++)
            factors[i] = 1 / powf((float)rope->theta, (float)i / (float)values.columns) /
                         rope->frequencies[i];
        values.codes = (const uint8_t *)factors;
    }
    if (!values.codes)
        return PARE_OK;
    TRY(RESERVE(slots->items, slots->capacity, slots->count + 1));
    slots->items[slots->count++] = (struct slot){ROPE_FACTORS_STEM,
                                                 "weight",
                                                 NULL,
                                                 values,
                                                 ggml_type_by_id(0),
                                                 values.columns,
                                                 .offset = slots->padded_bytes,
                                                 .spelling = &spelling};
    return add_tensor(slots, vector_shape(values.columns, values.columns),
                      ROPE_FACTORS_STEM ".weight");
}

/* The file comes filled with zeros, so these need no slot. */
static pare_status add_zeros(struct slots *slots, size_t layer, const char *stem, const char *part,
                             struct gguf_tensor shape) {
    char name[GGUF_NAME_MAX];
    snprintf(name, sizeof name, "blk.%zu.%s.%s", layer, stem, part);
    TRY(add_tensor(slots, shape, name));
    slots->zero_bytes += slots->tensors[slots->tensor_count - 1].bytes;
    return PARE_OK;
}

static pare_status add_fillers(struct slots *slots, const struct gguf_model *model, size_t layer) {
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
        struct gguf_tensor matrix = {.rank = 2,
                                     .rows = rows,
                                     .columns = columns,
                                     .type =
                                         ggml_type_for((struct rounding){.format = FORMAT_F16})};
        TRY(add_zeros(slots, layer, linears[i].name, "weight", matrix));
        if (linears[i].bias)
            TRY(add_zeros(slots, layer, linears[i].name, "bias", vector_shape(rows, rows)));
        if (linears[i].norm)
            TRY(add_zeros(slots, layer, linears[i].norm, "weight", vector_shape(width, width)));
    }
    return PARE_OK;
}

static pare_status measure(struct geometry *g, const struct gguf_model *model) {
    const struct gguf_recurrence *r = &model->recurrence;
    *g = (struct geometry){NULL,     model->width, model->head_size, r->groups,
                           r->heads, r->key_size,  r->taps,          1};
    TRY(find_architecture(&g->architecture, model));
    if (g->architecture->mixer == SLIDING_TOO)
        g->query_gain = (float)(model->attention_scale /
                                (float)(1 / sqrt((double)gemma_query_divisor(
                                                model->layers, model->width, model->sizes->heads,
                                                model->head_size))));
    return PARE_OK;
}

pare_status slots_lay_out(struct slots *slots, const struct gguf_model *model) {
    const struct checkpoint_plan *plan = slots->plan;
    TRY(measure(&slots->geometry, model));
    TRY(add_rope_factors(slots, &model->rope));
    for (size_t i = 0; i < model->vector_count; i++)
        TRY(add_vector(slots, model, &model->vectors[i]));
    for (size_t i = 0; i < plan->layer_count; i++)
        if (!plan->tied || plan->layers[i].role != ROLE_HEAD)
            TRY(add_layer(slots, model, &plan->layers[i]));
    for (size_t i = 0; !plan->source->gguf && i < model->layers; i++)
        TRY(add_fillers(slots, model, i));
    return PARE_OK;
}

void slots_free(struct slots *slots) {
    arena_free(&slots->arena);
    mem_free(slots->items);
    mem_free(slots->tensors);
}
