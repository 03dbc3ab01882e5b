/* JSON files, on Jansson. It limits nesting to 2,048 levels. */
#ifndef PARE_BASE_JSON_H
#define PARE_BASE_JSON_H

#include <jansson.h>

#include "base/error.h"
#include "pare/context.h"

/* Reads a file that holds one object, with or without a byte order mark. The caller owns *object.
 * An integer beyond 64 bits becomes a real. */
pare_status json_read_object(json_t **object, const char *path, size_t max_bytes);

/* Writes a new file, indented, with keys in insertion order. A NULL `value` stands for a failed
 * allocation, so the result of json_pack can be passed unchecked. */
pare_status json_write(const char *path, const json_t *value);

/* Whoever reads the file, also after a crash, finds the old one or the new one, whole. */
pare_status json_replace(const char *path, const json_t *value);

/* NULL if the key is absent or null: the ecosystem's files use the two alike. */
json_t *json_field(const json_t *object, const char *key);

/* NULL unless `value` is a string without NUL characters, which would cut a C string short. */
const char *json_text(const json_t *value);

/* Whether `value` is a string equal to `text`. */
bool json_is_text(const json_t *value, const char *text);

/* A string for a path or a name that need not be UTF-8; null for NULL. */
json_t *json_printable(const char *text);

json_t *json_names(pare_names names);

/* For an option whose 0 means that it was not given: null then. */
json_t *json_count(size_t count);

/* Sets a key and takes over `value`, which may be the NULL of a failed constructor. */
pare_status json_put(json_t *object, const char *key, json_t *value);
pare_status json_push(json_t *array, json_t *value);

struct json_entry {
    const char *key;
    json_t *value;
};

/* json_put for each. It takes over every value, also on failure and for a NULL `object`. */
pare_status json_put_all(json_t *object, const struct json_entry *entries, size_t count);

#endif
