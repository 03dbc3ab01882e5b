/* Shows a GGUF file as a Hugging Face checkpoint. Weights stay in the mapped file, and are unpacked
 * as they are asked for. */
#include <math.h>
#include <xxhash.h>

#include "checkpoint/gguf/gguf.h"
#include "checkpoint/gguf/source.h"
#include "numeric/dense.h"

#define MOST_STACKED ((size_t)1 << 16)

struct block_packing {
    struct packing base;
    const struct ggml_type *type;
    const uint8_t *data;
    struct reordering reordering;
};

static pare_status read_architecture(struct gguf_source *source, const json_t *general,
                                     const json_t *split) {
    const char *name = json_text(json_field(general, "architecture"));
    if (json_integer_value(json_field(split, "count")) > 1)
        return fail(PARE_UNSUPPORTED,
                    "it is one part of several; join them with llama-gguf-split --merge");
    if (json_field(general, "type") && !json_is_text(json_field(general, "type"), "model"))
        return fail(PARE_UNSUPPORTED, "its general.type is not \"model\"; name a model's file");
    if (!name)
        return fail(PARE_BAD_INPUT, "the key general.architecture is missing");
    bool has_experts = false;
    for (size_t i = 0; i < source->file.tensor_count; i++)
        has_experts |= strstr(source->file.tensors[i].name, "_exps.") != NULL;
    return architecture_by_name(&source->geometry.architecture, name, has_experts);
}

static pare_status identify(struct gguf_source *source) {
    json_t *general, *split = NULL;
    pare_status status = gguf_file_keys(&general, &source->file, "general.");
    if (status == PARE_OK)
        status = gguf_file_keys(&split, &source->file, "split.");
    if (status == PARE_OK)
        status = read_architecture(source, general, split);
    json_decref(general);
    json_decref(split);
    return status;
}

/* Vectors are read in place, so one that the file reorders or changes needs a copy. */
static pare_status restore_vector(struct tensor *vector, const struct gguf_tensor *stored,
                                  const struct geometry *geometry, const struct spelling *spelling,
                                  struct arena *arena) {
    struct reordering reordering =
        reordering_of(geometry, spelling, spelling->form & FORM_TAPS ? stored->columns : 1);
    bool changes = form_changes_values(geometry, spelling);
    if (!format_is_dense(stored->type->format) ||
        !reordering_fits(reordering, vector->elements, stored->type))
        return fail(PARE_BAD_INPUT, "%s has not the type or the size that the keys call for",
                    stored->name);
    if (!reordering.unit && !changes)
        return PARE_OK;
    float *copy;
    TRY(ARENA_ALLOC(arena, copy, vector->elements));
    for (size_t i = 0, together; i < vector->elements; i++) {
        dense_decode(stored->type->format, &copy[i],
                     stored->data + reordered(&together, reordering, i) * stored->type->bytes, 1);
        copy[i] = changes ? value_from_file(spelling, copy[i]) : copy[i];
    }
    vector->dtype = DTYPE_F32;
    vector->bytes = vector->elements * sizeof *copy;
    vector->data = (const uint8_t *)copy;
    return PARE_OK;
}

/* One of its matrices, in Hugging Face's shape. Blocks show as rows of bytes. */
static struct tensor as_stored(const struct gguf_tensor *tensor, unsigned form, size_t index,
                               const char *path) {
    bool dense = format_is_dense(tensor->type->format);
    size_t rows = tensor->rows / tensor->matrices, bytes = tensor->bytes / tensor->matrices;
    size_t columns = dense ? tensor->columns : bytes / rows;
    struct tensor listed = {.dtype =
                                dense ? format_traits(tensor->type->format)->dense_type : DTYPE_U8,
                            .rank = 2,
                            .shape = {rows, columns},
                            .elements = rows * columns,
                            .bytes = bytes,
                            .data = tensor->data + index * bytes,
                            .file = path};
    if (form & FORM_TAPS) {
        listed.shape[listed.rank++] = columns;
        listed.shape[1] = 1;
    } else if (form & (FORM_COLUMN | FORM_GROUPS) ||
               (tensor->rank == 1 && !(form & (FORM_ONE_ROW | FORM_ROUTER)))) {
        listed.shape[--listed.rank] = 0;
        listed.shape[0] = listed.elements;
    }
    return listed;
}

struct listing {
    struct tensor *tensors;
    size_t count, capacity;
};

/* Leaves out the tensors that go into the config, or into a layer's rounding. */
static pare_status list_tensor(struct checkpoint *checkpoint, struct listing *list,
                               const struct gguf_tensor *tensor, size_t expert) {
    const struct gguf_source *source = checkpoint->gguf;
    const struct architecture *architecture = source->geometry.architecture;
    char name[PATH_MAX];
    struct place place = place_named(name, architecture, tensor->name, expert);
    const char *part = strrchr(tensor->name, '.') ? strrchr(tensor->name, '.') : "";
    if ((place.spelling && (strcmp(part, ".scale") == 0 || strcmp(part, ".input_scale") == 0)) ||
        (architecture->takes_rope_factors &&
         strcmp(tensor->name, ROPE_FACTORS_STEM ".weight") == 0))
        return PARE_OK;
    bool is_bias = strcmp(part, ".bias") == 0;
    if (!place.spelling ||
        (!is_bias && strcmp(part, ".weight") != 0 && !(place.spelling->form & FORM_OWN_PART)) ||
        (place.is_stacked ? tensor->rank != 3 || tensor->matrices > MOST_STACKED
                          : tensor->rank < 1 || tensor->rank > 2))
        return fail(PARE_UNSUPPORTED, "pare's %s has no tensor such as %s", architecture->name,
                    tensor->name);
    TRY(RESERVE(list->tensors, list->capacity, list->count + 1));
    struct tensor *listed = &list->tensors[list->count++];
    *listed = as_stored(tensor, place.spelling->form, expert, source->file.path);
    TRY(ARENA_PRINTF(&checkpoint->arena, listed->name, "%s", name));
    return is_bias || place.spelling->form ? restore_vector(listed, tensor, &source->geometry,
                                                            place.spelling, &checkpoint->arena)
                                           : PARE_OK;
}

static pare_status list_tensors(struct checkpoint *checkpoint, struct listing *list) {
    const struct gguf_file *file = &checkpoint->gguf->file;
    for (const struct gguf_tensor *tensor = file->tensors;
         tensor < file->tensors + file->tensor_count; tensor++)
        for (size_t i = 0; i < size_min(tensor->matrices, MOST_STACKED); i++)
            TRY(list_tensor(checkpoint, list, tensor, i));
    TRY(tensor_set_from(&checkpoint->tensors, list->tensors, list->count, file->mapping.size));
    return ALLOC(checkpoint->claimed, list->count);
}

static pare_status read_source(struct checkpoint *checkpoint) {
    struct gguf_source *source = checkpoint->gguf;
    struct listing list = {0};
    TRY(identify(source));
    TRY(gguf_file_place_tensors(&source->file));
    TRY(derive_config(&checkpoint->config, source));
    pare_status status = list_tensors(checkpoint, &list);
    mem_free(list.tensors);
    return status;
}

pare_status gguf_open(struct checkpoint *checkpoint, const char *path) {
    checkpoint->layout = LAYOUT_GGUF;
    TRY(ALLOC(checkpoint->gguf, 1));
    TRY(gguf_file_open(&checkpoint->gguf->file, path));
    return error_within(read_source(checkpoint), "%s", path);
}

void gguf_close(struct gguf_source *source) {
    if (source)
        gguf_file_close(&source->file);
    mem_free(source);
}

uint64_t gguf_hash(const struct gguf_source *source) {
    uint64_t hash = 0;
    for (size_t i = 0; i < source->file.tensor_count; i++) {
        const struct gguf_tensor *tensor = &source->file.tensors[i];
        hash = XXH3_64bits_withSeed(tensor->name, strlen(tensor->name), hash);
        hash = XXH3_64bits_withSeed(tensor->data, tensor->bytes, hash);
    }
    return hash;
}

static void unpack_row(const struct packing *base, const struct weights *shape, size_t row,
                       uint8_t *codes, uint8_t *block_scales) {
    const struct block_packing *packing = (const struct block_packing *)base;
    for (size_t done = 0, size; done < shape->columns; done += size) {
        size_t at = reordered(&size, packing->reordering, row * shape->columns + done);
        size = size_min(size, shape->columns - done);
        ggml_unpack_row(codes + format_code_bytes(packing->type->format, done),
                        block_scales ? block_scales + rounding_scale_bytes(shape->rounding, done)
                                     : NULL,
                        packing->type, packing->data + ggml_row_bytes(packing->type, at), size);
    }
}

static pare_status read_scale(struct rounding *rounding, const struct gguf_tensor *tensor,
                              size_t index, size_t count) {
    float scale = 1;
    if (tensor && (tensor->type->format != FORMAT_F32 || tensor->bytes != count * sizeof scale))
        return fail(PARE_BAD_INPUT, "%s must be one value in f32 for each matrix", tensor->name);
    if (tensor)
        memcpy(&scale, tensor->data + index * sizeof scale, sizeof scale);
    if (tensor && (!isnormal(scale) || scale < 0))
        return fail(PARE_BAD_INPUT, "%s is %g, and no scale; the file is damaged", tensor->name,
                    scale);
    if (format_has_scale(rounding->format))
        rounding->scale = scale;
    else if (tensor && scale != 1)
        return fail(PARE_UNSUPPORTED, "%s scales %s, but pare knows such a scale only for nvfp4",
                    tensor->name, format_traits(rounding->format)->name);
    return PARE_OK;
}

static pare_status read_linear(struct checkpoint *checkpoint, struct stored_linear *linear) {
    const struct gguf_source *source = checkpoint->gguf;
    struct weights *weights = &linear->weights;
    struct place place = place_of(source->geometry.architecture, linear->module, "weight");
    const struct gguf_tensor *tensor = gguf_file_find(&source->file, place.name);
    if (!tensor || place.expert >= tensor->matrices)
        return fail(PARE_BAD_INPUT, "the tensor %s is missing%s, but the keys call for it",
                    place.name, tensor ? " an expert" : "");
    size_t rows = tensor->rows / tensor->matrices;
    if (tensor->rank < 2 || rows != weights->rows || tensor->columns != weights->columns)
        return fail(PARE_BAD_INPUT, "%s has %zu rows of %zu, but the keys call for %zu of %zu",
                    tensor->name, rows, tensor->columns, weights->rows, weights->columns);
    checkpoint_claim(checkpoint, checkpoint_find(checkpoint, linear->module, "weight"));
    weights->rounding = (struct rounding){.format = tensor->type->format};
    struct place scale = place_of(source->geometry.architecture, linear->module, "scale");
    TRY(read_scale(&weights->rounding, gguf_file_find(&source->file, scale.name), place.expert,
                   tensor->matrices));
    struct reordering reordering =
        reordering_of(&source->geometry, place.spelling, tensor->columns);
    const uint8_t *data = tensor->data + place.expert * (tensor->bytes / tensor->matrices);
    if (!reordering_fits(reordering, rows * tensor->columns, tensor->type))
        return fail(PARE_UNSUPPORTED,
                    "the blocks of %s, in %s, span several heads, and pare cannot put those back "
                    "in their order",
                    tensor->name, format_traits(tensor->type->format)->name);
    if (!is_quantized(linear) && !reordering.unit) {
        weights->codes = data;
        return PARE_OK;
    }
    struct block_packing *packing;
    TRY(ARENA_ALLOC(&checkpoint->arena, packing, 1));
    *packing = (struct block_packing){{unpack_row}, tensor->type, data, reordering};
    linear->packing = &packing->base;
    return PARE_OK;
}

pare_status gguf_read_linear(struct checkpoint *checkpoint, struct stored_linear *linear) {
    return error_within(read_linear(checkpoint, linear), "%s", checkpoint->gguf->file.path);
}
