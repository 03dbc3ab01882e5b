#include "checkpoint/gguf/file.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/utf8.h"

#define MOST_KEYS ((uint64_t)1 << 16)
#define MOST_TENSORS ((uint64_t)1 << 16)
#define MOST_ELEMENTS ((uint64_t)1 << 22) /* of an array */
#define MOST_RANK 4

#define CUT_OFF " is cut off or damaged; download or copy the file again"

static const size_t widths[] = {
    [GGUF_U8] = 1,  [GGUF_I8] = 1,   [GGUF_U16] = 2, [GGUF_I16] = 2, [GGUF_U32] = 4, [GGUF_I32] = 4,
    [GGUF_F32] = 4, [GGUF_BOOL] = 1, [GGUF_U64] = 8, [GGUF_I64] = 8, [GGUF_F64] = 8};

static pare_status take(struct span *rest, struct span *taken, uint64_t size) {
    if (size > rest->size)
        return fail(PARE_BAD_INPUT, "the header" CUT_OFF);
    *taken = span_slice(*rest, 0, size);
    *rest = span_slice(*rest, size, rest->size);
    return PARE_OK;
}

static pare_status take_number(struct span *rest, uint64_t *number, size_t width) {
    struct span bytes;
    TRY(take(rest, &bytes, width));
    *number = 0;
    memcpy(number, bytes.text, width);
    return PARE_OK;
}

static pare_status take_string(struct span *rest, struct span *text) {
    uint64_t size;
    TRY(take_number(rest, &size, 8));
    return take(rest, text, size);
}

/* What stands before a value, or before the elements of an array. */
struct shape {
    uint64_t kind, count;
    bool is_array;
};

static pare_status take_shape(struct span *rest, struct shape *shape) {
    TRY(take_number(rest, &shape->kind, 4));
    shape->count = 1;
    shape->is_array = shape->kind == GGUF_ARRAY;
    if (shape->is_array) {
        TRY(take_number(rest, &shape->kind, 4));
        TRY(take_number(rest, &shape->count, 8));
    }
    if (shape->kind == GGUF_ARRAY || shape->kind >= COUNT_OF(widths))
        return fail(PARE_BAD_INPUT, "no value has the type %" PRIu64 "; the file is damaged",
                    shape->kind);
    if (shape->count > MOST_ELEMENTS)
        return fail(PARE_BAD_INPUT, "it claims %" PRIu64 " elements; the limit is %" PRIu64,
                    shape->count, MOST_ELEMENTS);
    return PARE_OK;
}

static pare_status take_value(struct span *rest, struct span *value) {
    struct span start = *rest, skipped;
    struct shape shape;
    TRY(take_shape(rest, &shape));
    TRY(take(rest, &skipped, shape.count * widths[shape.kind]));
    for (size_t i = 0; shape.kind == GGUF_STRING && i < shape.count; i++)
        TRY(take_string(rest, &skipped));
    *value = span_slice(start, 0, start.size - rest->size);
    return PARE_OK;
}

static pare_status take_tensor(struct span *rest, struct gguf_tensor *tensor) {
    struct span name;
    uint64_t rank, size, type;
    TRY(take_string(rest, &name));
    TRY(take_number(rest, &rank, 4));
    if (name.size >= sizeof tensor->name || rank > MOST_RANK)
        return fail(PARE_BAD_INPUT,
                    "the tensor %.*s has a name of over %d bytes or a rank over %d; the file is "
                    "damaged",
                    SPAN_QUOTED(name), GGUF_NAME_MAX - 1, MOST_RANK);
    *tensor = (struct gguf_tensor){.rank = rank, .rows = 1, .columns = 1, .matrices = 1};
    memcpy(tensor->name, name.text, name.size);
    for (size_t i = 0; i < rank; i++) {
        TRY(take_number(rest, &size, 8));
        tensor->matrices = i == 2 ? size : tensor->matrices;
        size_t *product = i ? &tensor->rows : &tensor->columns;
        if (!size || !size_multiply(product, *product, size))
            return fail(PARE_BAD_INPUT,
                        "the tensor %s has an impossible shape; the file is damaged", tensor->name);
    }
    TRY(take_number(rest, &type, 4));
    tensor->type_id = (uint32_t)type;
    return take_number(rest, &tensor->offset, 8);
}

static pare_status take_counts(struct span *rest, struct gguf_file *file) {
    uint64_t magic, version, tensors, keys;
    TRY(take_number(rest, &magic, 4));
    TRY(take_number(rest, &version, 4));
    if (version != 2 && version != GGUF_VERSION)
        return fail(PARE_UNSUPPORTED,
                    "its version is %" PRIu64 "; pare reads little-endian GGUF 2 and 3", version);
    TRY(take_number(rest, &tensors, 8));
    TRY(take_number(rest, &keys, 8));
    if (tensors > MOST_TENSORS || keys > MOST_KEYS)
        return fail(PARE_BAD_INPUT,
                    "it claims %" PRIu64 " tensors and %" PRIu64 " keys; the limits are %" PRIu64
                    " and %" PRIu64,
                    tensors, keys, MOST_TENSORS, MOST_KEYS);
    file->tensor_count = tensors;
    file->entry_count = keys;
    return PARE_OK;
}

static pare_status read_header(struct gguf_file *file) {
    struct span rest = {(const char *)file->mapping.data, file->mapping.size};
    TRY(take_counts(&rest, file));
    TRY(ALLOC(file->entries, file->entry_count));
    TRY(ALLOC(file->tensors, file->tensor_count));
    for (size_t i = 0; i < file->entry_count; i++) {
        struct gguf_entry *entry = &file->entries[i];
        TRY(take_string(&rest, &entry->key));
        TRY(error_within(take_value(&rest, &entry->value), "%.*s", SPAN_QUOTED(entry->key)));
    }
    for (size_t i = 0; i < file->tensor_count; i++)
        TRY(take_tensor(&rest, &file->tensors[i]));
    file->header_bytes = file->mapping.size - rest.size;
    return PARE_OK;
}

pare_status gguf_file_open(struct gguf_file *file, const char *path) {
    TRY(path_format(file->path, "%s", path));
    TRY(mapping_open(&file->mapping, path));
    if (mapping_is_lfs_pointer(&file->mapping))
        return fail(PARE_BAD_INPUT, "%s is a Git LFS pointer, not the file; run git lfs pull",
                    path);
    if (!mapping_begins_with(&file->mapping, GGUF_MAGIC))
        return fail(PARE_BAD_INPUT, "%s does not begin as a GGUF file; download or copy it again",
                    path);
    return error_within(read_header(file), "%s", path);
}

void gguf_file_close(struct gguf_file *file) {
    mapping_close(&file->mapping);
    mem_free(file->entries);
    mem_free(file->tensors);
}

/* So that 1e-5 reaches config.json as that, and not as 9.99999974e-6. */
static double widened(float value) {
    char text[32];
    snprintf(text, sizeof text, "%.7g", value);
    double shorter = strtod(text, NULL);
    return (float)shorter == value ? shorter : value;
}

static pare_status take_element(struct span *rest, json_t **element, struct shape shape) {
    if (shape.kind == GGUF_STRING) {
        struct span text;
        TRY(take_string(rest, &text));
        if (utf8_valid_prefix(text.text, text.size) < text.size)
            return fail(PARE_BAD_INPUT, "it holds text that is not UTF-8; the file is damaged");
        *element = json_stringn_nocheck(text.text, text.size);
        return PARE_OK;
    }
    union {
        uint64_t bits;
        int8_t i8;
        int16_t i16;
        int32_t i32;
        float f32;
        double f64;
    } number;
    TRY(take_number(rest, &number.bits, widths[shape.kind]));
    if (shape.kind == GGUF_F32 || shape.kind == GGUF_F64) {
        double real = shape.kind == GGUF_F64 ? number.f64
                      : shape.is_array       ? number.f32
                                             : widened(number.f32);
        if (!isfinite(real))
            return fail(PARE_BAD_INPUT, "it holds NaN or infinity; the file is damaged");
        *element = json_real(real);
        return PARE_OK;
    }
    json_int_t whole = shape.kind == GGUF_I8    ? number.i8
                       : shape.kind == GGUF_I16 ? number.i16
                       : shape.kind == GGUF_I32 ? number.i32
                                                : (json_int_t)number.bits;
    *element = shape.kind == GGUF_BOOL ? json_boolean(whole) : json_integer(whole);
    return PARE_OK;
}

static pare_status put_entry(json_t *object, const char *key, struct span value) {
    struct shape shape;
    TRY(take_shape(&value, &shape));
    if (json_object_get(object, key))
        return fail(PARE_BAD_INPUT, "the key appears twice; the file is damaged");
    json_t *array = shape.is_array ? json_array() : NULL, *element;
    if (shape.is_array)
        TRY(json_put(object, key, array));
    for (size_t i = 0; i < shape.count; i++) {
        TRY(take_element(&value, &element, shape));
        TRY(shape.is_array ? json_push(array, element) : json_put(object, key, element));
    }
    return PARE_OK;
}

pare_status gguf_file_keys(json_t **object, const struct gguf_file *file, const char *prefix) {
    struct span start = {prefix, strlen(prefix)};
    *object = json_object(); /* json_put reports a failure of this */
    for (size_t i = 0; i < file->entry_count; i++) {
        const struct gguf_entry *entry = &file->entries[i];
        char key[256];
        /* pare asks for no key that is longer. */
        if (!span_starts_with(entry->key, start) || entry->key.size >= sizeof key)
            continue;
        snprintf(key, sizeof key, "%.*s", (int)entry->key.size, entry->key.text);
        utf8_make_printable(key);
        TRY(error_within(put_entry(*object, key + start.size, entry->value), "%s", key));
    }
    return PARE_OK;
}

static pare_status read_alignment(size_t *alignment, const struct gguf_file *file) {
    json_t *keys;
    pare_status status = gguf_file_keys(&keys, file, "general.alignment");
    json_int_t value =
        json_field(keys, "") ? json_integer_value(json_field(keys, "")) : GGUF_ALIGNMENT;
    json_decref(keys);
    TRY(status);
    if (value < 1 || value > UINT32_MAX || value & (value - 1))
        return fail(PARE_BAD_INPUT,
                    "general.alignment must be a power of two; the file is damaged");
    *alignment = (size_t)value;
    return PARE_OK;
}

static pare_status place(struct gguf_tensor *tensor, const struct mapping *file, size_t start,
                         size_t offset) {
    const struct ggml_type *type = tensor->type = ggml_type_by_id(tensor->type_id);
    if (!type)
        return fail(PARE_UNSUPPORTED,
                    "%s has the type %s (%" PRIu32 "), which pare does not read; llama-quantize "
                    "--allow-requantize turns such a file into F32",
                    tensor->name, ggml_type_name(tensor->type_id), tensor->type_id);
    if (tensor->columns % type->values)
        return fail(PARE_BAD_INPUT, "%s has rows of %zu, but blocks of %zu; the file is damaged",
                    tensor->name, tensor->columns, type->values);
    if (tensor->offset != offset)
        return fail(PARE_BAD_INPUT, "%s does not follow the tensor before it; the file is damaged",
                    tensor->name);
    size_t blocks, end;
    if (!size_multiply(&blocks, tensor->rows, tensor->columns / type->values) ||
        !size_multiply(&tensor->bytes, blocks, type->bytes) ||
        !size_add(&end, start + offset, tensor->bytes) || end > file->size)
        return fail(PARE_BAD_INPUT, "%s" CUT_OFF, tensor->name);
    tensor->data = file->data + start + offset;
    return PARE_OK;
}

static int by_name(const void *left, const void *right) {
    return strcmp(((const struct gguf_tensor *)left)->name,
                  ((const struct gguf_tensor *)right)->name);
}

pare_status gguf_file_place_tensors(struct gguf_file *file) {
    size_t alignment;
    TRY(read_alignment(&alignment, file));
    for (size_t i = 0, offset = 0; i < file->tensor_count; i++) {
        TRY(place(&file->tensors[i], &file->mapping, round_up(file->header_bytes, alignment),
                  offset));
        offset += round_up(file->tensors[i].bytes, alignment);
    }
    qsort(file->tensors, file->tensor_count, sizeof *file->tensors, by_name);
    for (size_t i = 1; i < file->tensor_count; i++)
        if (by_name(&file->tensors[i - 1], &file->tensors[i]) == 0)
            return fail(PARE_BAD_INPUT, "the tensor %s appears twice; the file is damaged",
                        file->tensors[i].name);
    return PARE_OK;
}

const struct gguf_tensor *gguf_file_find(const struct gguf_file *file, const char *name) {
    struct gguf_tensor key;
    snprintf(key.name, sizeof key.name, "%s", name);
    return bsearch(&key, file->tensors, file->tensor_count, sizeof key, by_name);
}
