#include "text/json_fields.h"

#include "base/json_text.h"

struct span json_span(const json_t *value) {
    if (!json_is_string(value))
        return SPAN("");
    return (struct span){json_string_value(value), json_string_length(value)};
}

json_t *json_row_parse(struct span text) {
    json_t *value;
    json_error_t error;
    return json_parse(&value, text.text, text.size, NULL, &error) == PARE_OK ? value : NULL;
}

json_t *find_field(const json_t *fields, struct span name) {
    json_t *object = (json_t *)fields, *value = json_object_getn(fields, name.text, name.size);
    for (void *at = json_object_iter(object); at && !value; at = json_object_iter_next(object, at))
        if (span_equals_in_any_case(
                (struct span){json_object_iter_key(at), json_object_iter_key_len(at)}, name))
            value = json_object_iter_value(at);
    return value;
}

json_t *first_field(const json_t *fields, const char *const *keys) {
    json_t *empty = NULL;
    for (; *keys; keys++) {
        json_t *value = find_field(fields, span_of(*keys));
        if (json_is_string(value) && !json_string_length(value))
            empty = empty ? empty : value;
        else if (value && !json_is_null(value))
            return value;
    }
    return empty;
}
