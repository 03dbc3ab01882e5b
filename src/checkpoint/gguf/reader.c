/* Shows a GGUF file as a Hugging Face checkpoint. Weights stay in the mapped file, and are unpacked
 * as they are asked for. */
#include <math.h>
#include <xxhash.h>

#include "checkpoint/gguf/gguf.h"
#include "checkpoint/gguf/source.h"

struct block_packing {
    struct packing base;
    const struct gguf_tensor *tensor;
    size_t head_size; /* for row_in_file */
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
    return architecture_by_name(&source->architecture, name);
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

/* Vectors are read in place, so a bias needs a copy in Hugging Face's order. */
static pare_status reorder_bias(struct tensor *bias, size_t head_size, struct arena *arena) {
    if (bias->rank != 1 || bias->elements % head_size)
        return PARE_OK; /* its shape is refused later */
    size_t width = bias->bytes / bias->elements;
    uint8_t *copy;
    TRY(ARENA_ALLOC(arena, copy, bias->bytes));
    for (size_t i = 0; i < bias->elements; i++)
        memcpy(copy + i * width, bias->data + row_in_file(i, head_size) * width, width);
    bias->data = copy;
    return PARE_OK;
}

/* Blocks show as rows of bytes. */
static struct tensor as_stored(const struct gguf_tensor *tensor, const char *path) {
    bool dense = format_is_dense(tensor->type->format);
    size_t columns = dense ? tensor->columns : tensor->bytes / tensor->rows;
    return (struct tensor){
        .dtype = dense ? format_traits(tensor->type->format)->dense_type : DTYPE_U8,
        .rank = tensor->rank,
        .shape = {tensor->rank == 1 ? columns : tensor->rows, tensor->rank == 1 ? 0 : columns},
        .elements = tensor->rows * columns,
        .bytes = tensor->bytes,
        .data = tensor->data,
        .file = path,
    };
}

/* Leaves out the tensors that go into the config, or into a layer's rounding. */
static pare_status list_tensor(struct checkpoint *checkpoint, struct tensor *list, size_t *count,
                               const struct gguf_tensor *tensor) {
    const struct gguf_source *source = checkpoint->gguf;
    struct tensor_name stem;
    memcpy(stem.text, tensor->name, sizeof stem.text);
    char *dot = strrchr(stem.text, '.');
    const char *part = dot ? dot + 1 : "";
    if (dot)
        *dot = 0;
    struct tensor_name module = module_of_stem(stem.text);
    bool is_bias = strcmp(part, "bias") == 0;
    bool is_scale = strcmp(part, "scale") == 0 || strcmp(part, "input_scale") == 0;
    if ((is_scale && *module.text) ||
        (source->architecture->takes_rope_factors && strcmp(stem.text, ROPE_FACTORS_STEM) == 0))
        return PARE_OK;
    if (!*module.text || (!is_bias && strcmp(part, "weight") != 0) || tensor->rank < 1 ||
        tensor->rank > 2)
        return fail(PARE_UNSUPPORTED, "pare's %s has no tensor such as %s",
                    source->architecture->name, tensor->name);
    struct tensor *listed = &list[(*count)++];
    *listed = as_stored(tensor, source->file.path);
    TRY(ARENA_PRINTF(&checkpoint->arena, listed->name, "%s.%s", module.text, part));
    size_t head_size = interleaved_heads(source->architecture, stem.text, source->head_size);
    return is_bias && head_size ? reorder_bias(listed, head_size, &checkpoint->arena) : PARE_OK;
}

static pare_status read_source(struct checkpoint *checkpoint) {
    struct gguf_source *source = checkpoint->gguf;
    const struct gguf_file *file = &source->file;
    TRY(identify(source));
    TRY(gguf_file_place_tensors(&source->file));
    TRY(derive_config(&checkpoint->config, source));
    struct tensor *list;
    size_t count = 0;
    TRY(ARENA_ALLOC(&checkpoint->arena, list, file->tensor_count));
    for (size_t i = 0; i < file->tensor_count; i++)
        TRY(list_tensor(checkpoint, list, &count, &file->tensors[i]));
    TRY(tensor_set_from(&checkpoint->tensors, list, count, file->mapping.size));
    return ALLOC(checkpoint->claimed, count);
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
    const struct gguf_tensor *tensor = packing->tensor;
    size_t at = row_in_file(row, packing->head_size) * ggml_row_bytes(tensor->type, shape->columns);
    ggml_unpack_row(codes, block_scales, tensor->type, tensor->data + at, shape->columns);
}

static pare_status read_scale(struct rounding *rounding, const struct gguf_tensor *tensor) {
    float scale = 1;
    if (tensor && (tensor->type->format != FORMAT_F32 || tensor->bytes != sizeof scale))
        return fail(PARE_BAD_INPUT, "%s must be one value in f32", tensor->name);
    if (tensor)
        memcpy(&scale, tensor->data, sizeof scale);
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
    struct tensor_name stem = stem_of_module(linear->module);
    const struct gguf_tensor *tensor = gguf_file_find(&source->file, stem.text, "weight");
    if (!tensor)
        return fail(PARE_BAD_INPUT, "the tensor %s.weight is missing, but the keys call for it",
                    stem.text);
    if (tensor->rank != 2 || tensor->rows != weights->rows || tensor->columns != weights->columns)
        return fail(PARE_BAD_INPUT, "%s has %zu rows of %zu, but the keys call for %zu of %zu",
                    tensor->name, tensor->rows, tensor->columns, weights->rows, weights->columns);
    checkpoint_claim(checkpoint, checkpoint_find(checkpoint, linear->module, "weight"));
    weights->rounding = (struct rounding){.format = tensor->type->format};
    TRY(read_scale(&weights->rounding, gguf_file_find(&source->file, stem.text, "scale")));
    size_t head_size = interleaved_heads(source->architecture, stem.text, source->head_size);
    if (!is_quantized(linear) && !head_size) {
        weights->codes = tensor->data;
        return PARE_OK;
    }
    struct block_packing *packing;
    TRY(ARENA_ALLOC(&checkpoint->arena, packing, 1));
    *packing = (struct block_packing){{unpack_row}, tensor, head_size};
    linear->packing = &packing->base;
    return PARE_OK;
}

pare_status gguf_read_linear(struct checkpoint *checkpoint, struct stored_linear *linear) {
    return error_within(read_linear(checkpoint, linear), "%s", checkpoint->gguf->file.path);
}
