#include "text/tokenizer/fields.h"

#include "text/tokenizer/unicode.h"

pare_status field_flag(bool *flag, const json_t *object, const char *key) {
    const json_t *value = json_field(object, key);
    if (value && !json_is_boolean(value))
        return fail(PARE_BAD_INPUT, "\"%s\" must be true or false", key);
    if (value)
        *flag = json_is_true(value);
    return PARE_OK;
}

pare_status field_choice(int *choice, const json_t *object, const char *key,
                         const char *const *names, size_t count) {
    const json_t *value = json_field(object, key);
    if (!value)
        return PARE_OK;
    if (!json_is_string(value))
        return fail(PARE_BAD_INPUT, "\"%s\" must be a string", key);
    for (size_t i = 0; i < count; i++)
        if (json_is_text(value, names[i])) {
            *choice = (int)i;
            return PARE_OK;
        }
    return fail(PARE_UNSUPPORTED, "the %s \"%.80s\" is not implemented", key,
                json_string_value(value));
}

pare_status field_count(size_t *count, const json_t *object, const char *key) {
    const json_t *value = json_field(object, key);
    if (!json_is_integer(value) || json_integer_value(value) < 0)
        return fail(PARE_BAD_INPUT, "\"%s\" must be a whole number, 0 or more", key);
    *count = (size_t)json_integer_value(value);
    return PARE_OK;
}

pare_status field_text(struct span *text, struct arena *arena, const json_t *object,
                       const char *key) {
    const json_t *value = json_field(object, key);
    if (!json_is_string(value))
        return fail(PARE_BAD_INPUT, "\"%s\" must be a string", key);
    char *copy;
    TRY(ARENA_ALLOC(arena, copy, json_string_length(value)));
    memcpy(copy, json_string_value(value), json_string_length(value));
    *text = (struct span){copy, json_string_length(value)};
    return PARE_OK;
}

pare_status field_character(struct span *character, struct arena *arena, const json_t *object,
                            const char *key) {
    TRY(field_text(character, arena, object, key));
    if (!character->size || character_size(character->text[0]) != character->size)
        return fail(PARE_BAD_INPUT, "\"%s\" must be one character", key);
    return PARE_OK;
}

static pare_status add_parts(struct parts *parts, const json_t *part, const char *list_key) {
    if (!part_type(part))
        return fail(PARE_BAD_INPUT, "expected an object with a \"type\"");
    if (!part_is(part, "Sequence")) {
        if (parts->count == MOST_PARTS)
            return fail(PARE_BAD_INPUT, "a Sequence may have at most %d parts", MOST_PARTS);
        parts->items[parts->count++] = part;
        return PARE_OK;
    }
    const json_t *members = json_field(part, list_key);
    if (!json_is_array(members))
        return fail(PARE_BAD_INPUT, "a Sequence needs an array \"%s\"", list_key);
    for (size_t i = 0; i < json_array_size(members); i++)
        TRY(add_parts(parts, json_array_get(members, i), list_key));
    return PARE_OK;
}

pare_status parts_flatten(struct parts *parts, const json_t *component, const char *list_key) {
    parts->count = 0;
    return component ? add_parts(parts, component, list_key) : PARE_OK;
}

const char *part_type(const json_t *part) {
    return json_text(json_field(part, "type"));
}

bool part_is(const json_t *part, const char *type) {
    return json_is_text(json_field(part, "type"), type);
}
