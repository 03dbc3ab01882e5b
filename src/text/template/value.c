#include "text/template/value.h"

#include <math.h>

#include "text/tokenizer/unicode.h"

pare_status value_from_real(struct value *out, double real) {
    *out = (struct value){VALUE_FLOAT, .real = real};
    return isfinite(real) ? PARE_OK : unsupported("%s", "a number that is not finite");
}

pare_status list_make(struct machine *machine, struct value *list, size_t room) {
    *list = (struct value){.kind = VALUE_LIST};
    return MACHINE_ALLOC(machine, list->items, room);
}

pare_status dict_make(struct machine *machine, struct value *dict, size_t room) {
    *dict = (struct value){.kind = VALUE_DICT};
    return MACHINE_ALLOC(machine, dict->pairs, room);
}

static pare_status list_from_json(struct machine *machine, struct value *list, const json_t *json) {
    size_t count = json_array_size(json);
    TRY(list_make(machine, list, count));
    for (; list->size < count; list->size++)
        TRY(value_from_json(machine, &list->items[list->size], json_array_get(json, list->size)));
    return PARE_OK;
}

static pare_status dict_from_json(struct machine *machine, struct value *dict, json_t *json) {
    TRY(dict_make(machine, dict, json_object_size(json)));
    for (void *at = json_object_iter(json); at; at = json_object_iter_next(json, at)) {
        struct pair *pair = &dict->pairs[dict->size++];
        pair->key =
            string_value((struct span){json_object_iter_key(at), json_object_iter_key_len(at)});
        TRY(value_from_json(machine, &pair->value, json_object_iter_value(at)));
    }
    return PARE_OK;
}

/* Strings are borrowed. */
pare_status value_from_json(struct machine *machine, struct value *out, const json_t *json) {
    TRY(machine_descend(machine));
    if (json_string_length(json) > LONGEST_TEXT)
        return fail(PARE_BAD_INPUT, "a string is past the limit of %zu MiB", LONGEST_TEXT / MIB);
    if (json_is_string(json))
        *out = string_value((struct span){json_string_value(json), json_string_length(json)});
    else if (json_is_object(json))
        TRY(dict_from_json(machine, out, (json_t *)json));
    else if (json_is_array(json))
        TRY(list_from_json(machine, out, json));
    else if (json_is_integer(json))
        *out = integer_value(json_integer_value(json));
    else if (json_is_real(json))
        TRY(value_from_real(out, json_real_value(json)));
    else
        *out = json_is_null(json) ? NONE_VALUE : bool_value(json_is_true(json));
    machine->depth--;
    return PARE_OK;
}

pare_status dict_find(struct machine *machine, struct value **found, struct value dict,
                      struct value key) {
    *found = NULL;
    if (key.kind == VALUE_LIST || key.kind == VALUE_DICT)
        return value_cannot(key, "be a key");
    for (size_t i = 0; i < dict.size && !*found; i++) {
        bool equal;
        TRY(value_equals(machine, &equal, dict.pairs[i].key, key));
        if (equal)
            *found = &dict.pairs[i].value;
    }
    return PARE_OK;
}

pare_status dict_put(struct machine *machine, struct value *dict, struct pair pair) {
    struct value *found;
    TRY(dict_find(machine, &found, *dict, pair.key));
    if (found)
        *found = pair.value;
    else
        dict->pairs[dict->size++] = pair;
    return PARE_OK;
}

pare_status dict_items(struct machine *machine, struct value *list, struct value dict) {
    struct value *halves;
    TRY(MACHINE_ALLOC(machine, halves, 2 * (size_t)dict.size));
    TRY(list_make(machine, list, dict.size));
    for (size_t i = 0; i < dict.size; i++) {
        halves[2 * i] = dict.pairs[i].key;
        halves[2 * i + 1] = dict.pairs[i].value;
        list->items[list->size++] = (struct value){VALUE_TUPLE, .size = 2, .items = halves + 2 * i};
    }
    return PARE_OK;
}

pare_status generator_make(struct machine *machine, struct value *generator, struct value list) {
    *generator = (struct value){.kind = VALUE_GENERATOR};
    TRY(MACHINE_ALLOC(machine, generator->inner, 1));
    *generator->inner = list;
    return PARE_OK;
}

pare_status value_iterate(struct machine *machine, struct value *list, struct value value) {
    if (value_is_list_like(value) || value.kind == VALUE_VIEW) {
        *list = value;
        list->kind = VALUE_LIST;
    } else if (value.kind == VALUE_GENERATOR) {
        /* Python would find whatever the first use happened to leave. */
        if (value.inner->kind == VALUE_ABSENT)
            return unsupported("%s", "a second pass over a generator (add |list to the first)");
        *list = *value.inner;
        value.inner->kind = VALUE_ABSENT;
    } else if (value.kind == VALUE_DICT) {
        TRY(list_make(machine, list, value.size));
        for (size_t i = 0; i < value.size; i++)
            list->items[list->size++] = value.pairs[i].key;
    } else if (value.kind == VALUE_STRING) {
        TRY(list_make(machine, list, value.size));
        for (size_t at = 0, size; at < value.size; at += size) {
            size = character_size(value.text[at]);
            list->items[list->size++] = string_value((struct span){value.text + at, size});
        }
    } else if (value.kind == VALUE_UNDEFINED) {
        TRY(list_make(machine, list, 0));
    } else {
        return value_cannot(value, "be iterated");
    }
    return PARE_OK;
}

bool value_is_true(struct value value) {
    switch (value.kind) {
    case VALUE_ABSENT:
    case VALUE_UNDEFINED:
    case VALUE_NONE:
        return false;
    case VALUE_BOOL:
    case VALUE_INTEGER:
    case VALUE_FLOAT:
        return value_real(value) != 0;
    case VALUE_STRING:
    case VALUE_LIST:
    case VALUE_TUPLE:
    case VALUE_RANGE:
    case VALUE_VIEW:
    case VALUE_DICT:
        return value.size;
    default:
        return true;
    }
}

const char *value_kind_name(struct value value) {
    static const char *const names[] = {
        [VALUE_ABSENT] = "nothing",
        [VALUE_UNDEFINED] = "an undefined value",
        [VALUE_NONE] = "None",
        [VALUE_BOOL] = "a boolean",
        [VALUE_INTEGER] = "an integer",
        [VALUE_FLOAT] = "a float",
        [VALUE_STRING] = "a string",
        [VALUE_LIST] = "a list",
        [VALUE_TUPLE] = "a tuple",
        [VALUE_RANGE] = "a range",
        [VALUE_VIEW] = "a view of a dict",
        [VALUE_DICT] = "a dict",
        [VALUE_GENERATOR] = "a generator",
        [VALUE_NAMESPACE] = "a namespace",
        [VALUE_LOOP] = "the loop",
        [VALUE_MACRO] = "a macro",
        [VALUE_FUNCTION] = "a function",
        [VALUE_METHOD] = "a method",
    };
    return names[value.kind];
}

void value_complain(struct value value, const char *action) {
    if (value.kind == VALUE_UNDEFINED && value.size)
        error_set("\"%.*s\" is undefined, and cannot %s", SPAN_QUOTED(value_span(value)), action);
    else
        error_set("%s cannot %s", value_kind_name(value), action);
}
