#include "base/json.h"

#include <string.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/utf8.h"

static pare_status out_of_memory(void) {
    return fail(PARE_NO_MEMORY, "out of memory while building JSON");
}

static pare_status parse_object(json_t **object, const struct mapping *file, const char *path,
                                size_t max_bytes) {
    if (file->size > max_bytes)
        return fail(PARE_BAD_INPUT, "%s has %zu bytes; the limit for this file is %zu", path,
                    file->size, max_bytes);
    size_t skip = file->size >= 3 && memcmp(file->data, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
    json_error_t error;
    json_t *value =
        json_loadb((const char *)file->data + skip, file->size - skip, JSON_ALLOW_NUL, &error);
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

pare_status json_write(const char *path, const json_t *value) {
    size_t size = value ? json_dumpb(value, NULL, 0, JSON_INDENT(2)) : 0;
    char *text = size ? mem_alloc(size + 1, 1) : NULL;
    if (!text || json_dumpb(value, text, size, JSON_INDENT(2)) != size) {
        mem_free(text);
        return out_of_memory();
    }
    text[size] = '\n';
    pare_status status = file_write(path, text, size + 1);
    mem_free(text);
    return status;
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
