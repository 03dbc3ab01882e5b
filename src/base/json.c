#include "base/json.h"

#include <float.h>
#include <string.h>

#include "base/file.h"
#include "base/json_text.h"
#include "base/memory.h"
#include "base/utf8.h"

/* Python writes Infinity, which JSON lacks, for a bound such as Mamba's time_step_limit or a
 * tokenizer's model_max_length. In memory, this number stands for it. */
#define UNBOUNDED "Infinity"
#define STAND_IN "9.8765e307"

static pare_status out_of_memory(void) {
    return fail(PARE_NO_MEMORY, "out of memory while building JSON");
}

static pare_status parse_object(json_t **object, const struct mapping *file, const char *path,
                                size_t max_bytes) {
    if (file->size > max_bytes)
        return fail(PARE_BAD_INPUT, "%s has %zu bytes; the limit for this file is %zu", path,
                    file->size, max_bytes);
    if (file->size == 0)
        return fail(PARE_BAD_INPUT, "%s is empty; download or copy it again", path);
    if (mapping_is_lfs_pointer(file))
        return fail(PARE_BAD_INPUT, "%s is a Git LFS pointer, not the file; run git lfs pull",
                    path);
    size_t skip = mapping_begins_with(file, "\xEF\xBB\xBF") ? 3 : 0;
    const char *text = (const char *)file->data + skip;
    size_t size = file->size - skip;
    if (memchr(text, '\0', size_min(size, 4)))
        return fail(PARE_BAD_INPUT, "%s is binary or UTF-16; it must be JSON in UTF-8", path);
    json_error_t error;
    json_t *value;
    TRY(json_parse(&value, text, size, STAND_IN, &error));
    if (!value)
        return fail(PARE_BAD_INPUT, "%s, line %d: not valid JSON: %s", path, error.line,
                    error.text);
    if (!json_is_object(value)) {
        json_decref(value);
        return fail(PARE_BAD_INPUT, "%s must hold a JSON object", path);
    }
    *object = value;
    return PARE_OK;
}

pare_status json_read_object(json_t **object, const char *path, size_t max_bytes) {
    *object = NULL;
    struct mapping file;
    TRY(mapping_open(&file, path));
    pare_status status = parse_object(object, &file, path, max_bytes);
    mapping_close(&file);
    return status;
}

/* NULL if memory runs out. There is room for one more character. */
static char *dump(size_t *size, const json_t *value, int digits) {
    size_t flags = JSON_INDENT(2) | JSON_REAL_PRECISION(digits);
    *size = value ? json_dumpb(value, NULL, 0, flags) : 0;
    char *text = *size ? mem_alloc(*size + 1, 1) : NULL;
    if (text && json_dumpb(value, text, *size, flags) == *size)
        return text;
    mem_free(text);
    return NULL;
}

/* Gives the new size, which is no larger. The stand-in may have gained digits. */
static size_t restore_bounds(char *text, size_t size) {
    size_t used = 0;
    for (size_t at = 0, length; at < size; at += length) {
        length = text[at] == '-' ? 1 : json_token_length(text + at, size - at);
        bool stands_in = length >= strlen(STAND_IN) &&
                         memcmp(text + at, STAND_IN, strlen("9.876")) == 0 &&
                         memcmp(text + at + length - strlen("e307"), "e307", strlen("e307")) == 0;
        size_t kept = stands_in ? strlen(UNBOUNDED) : length;
        memmove(text + used, stands_in ? UNBOUNDED : text + at, kept);
        used += kept;
    }
    return used;
}

pare_status json_write(const char *path, const json_t *value) {
    /* All 17 digits only if a number needs them: they turn 1e-5 into 1.0000000000000001e-5. */
    size_t size;
    char *text = dump(&size, value, DBL_DIG);
    json_t *reread = json_loadb(text, size, JSON_ALLOW_NUL, NULL);
    if (text && !json_equal(reread, value)) {
        mem_free(text);
        text = dump(&size, value, DBL_DECIMAL_DIG);
    }
    json_decref(reread);
    if (!text)
        return out_of_memory();
    size = restore_bounds(text, size);
    text[size] = '\n';
    pare_status status = file_write(path, text, size + 1);
    mem_free(text);
    return status;
}

pare_status json_replace(const char *path, const json_t *value) {
    char draft[PATH_MAX];
    TRY(file_name_draft(draft, path));
    return file_publish(draft, json_write(draft, value), path);
}

json_t *json_field(const json_t *object, const char *key) {
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

const char *json_text(const json_t *value) {
    const char *text = json_string_value(value);
    return text && strlen(text) == json_string_length(value) ? text : NULL;
}

bool json_is_text(const json_t *value, const char *text) {
    const char *held = json_text(value);
    return held && strcmp(held, text) == 0;
}

json_t *json_printable(const char *text) {
    if (!text)
        return json_null();
    struct arena arena = {0};
    char *copy = arena_printf(&arena, "%s", text);
    if (copy)
        utf8_make_printable(copy);
    json_t *value = json_string(copy);
    arena_free(&arena);
    return value;
}

pare_status json_put(json_t *object, const char *key, json_t *value) {
    return json_object_set_new(object, key, value) == 0 ? PARE_OK : out_of_memory();
}

pare_status json_push(json_t *array, json_t *value) {
    return json_array_append_new(array, value) == 0 ? PARE_OK : out_of_memory();
}

json_t *json_names(pare_names names) {
    json_t *array = json_array();
    for (size_t i = 0; i < names.count; i++)
        if (json_push(array, json_printable(names.items[i])) != PARE_OK) {
            json_decref(array);
            return NULL;
        }
    return array;
}

json_t *json_count(size_t count) {
    return count ? json_integer((json_int_t)count) : json_null();
}

pare_status json_put_all(json_t *object, const struct json_entry *entries, size_t count) {
    pare_status status = PARE_OK;
    for (size_t i = 0; i < count; i++)
        if (json_put(object, entries[i].key, entries[i].value) != PARE_OK)
            status = PARE_NO_MEMORY;
    return status;
}
