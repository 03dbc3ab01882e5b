/* Values that behave as Python's do. Only a namespace ever changes. */
#ifndef PARE_TEXT_TEMPLATE_VALUE_H
#define PARE_TEXT_TEMPLATE_VALUE_H

#include "text/template/machine.h"

enum value_kind {
    VALUE_ABSENT, /* an argument not given, or a variable not set; never the result of anything */
    VALUE_UNDEFINED, /* `text` is the name that was not found */
    VALUE_NONE,
    VALUE_BOOL, /* an `integer`, as in Python */
    VALUE_INTEGER,
    VALUE_FLOAT,  /* always finite */
    VALUE_STRING, /* valid UTF-8 */
    VALUE_LIST,
    VALUE_TUPLE,
    VALUE_RANGE,
    VALUE_VIEW, /* of a dict's keys, values or items */
    VALUE_DICT,
    VALUE_GENERATOR,
    VALUE_NAMESPACE,
    VALUE_LOOP,
    VALUE_MACRO,
    VALUE_FUNCTION,
    VALUE_METHOD,
};

struct value {
    enum value_kind kind : 8;
    bool is_markup; /* a string that passed through `safe`: what is added to it gets escaped */
    uint32_t size;  /* of `text`, `items` or `pairs` */
    union {
        int64_t integer;
        double real;
        const char *text;
        struct value *items;
        struct pair *pairs;
        /* A generator's list, a namespace's dict, or a method's object followed by its name. */
        struct value *inner;
        struct loop *loop;
        const struct macro *macro;
        const struct builtin *function;
    };
};

struct pair {
    struct value key, value;
};

#define NONE_VALUE ((struct value){.kind = VALUE_NONE})

static inline struct value undefined_value(struct span name) {
    return (struct value){VALUE_UNDEFINED, .size = (uint32_t)name.size, .text = name.text};
}

static inline struct value bool_value(bool truth) {
    return (struct value){VALUE_BOOL, .integer = truth};
}

static inline struct value integer_value(int64_t integer) {
    return (struct value){VALUE_INTEGER, .integer = integer};
}

static inline struct value string_value(struct span text) {
    return (struct value){VALUE_STRING, .size = (uint32_t)text.size, .text = text.text};
}

static inline struct span value_span(struct value string) {
    return (struct span){string.text, string.size};
}

static inline bool value_is_whole(struct value value) {
    return value.kind == VALUE_BOOL || value.kind == VALUE_INTEGER;
}

static inline bool value_is_number(struct value value) {
    return value_is_whole(value) || value.kind == VALUE_FLOAT;
}

static inline double value_real(struct value number) {
    return number.kind == VALUE_FLOAT ? number.real : (double)number.integer;
}

/* Whether its `items` can be picked by their index. */
static inline bool value_is_list_like(struct value value) {
    return value.kind == VALUE_LIST || value.kind == VALUE_TUPLE || value.kind == VALUE_RANGE;
}

static inline bool value_has_length(struct value value) {
    return value.kind == VALUE_UNDEFINED ||
           (value.kind >= VALUE_STRING && value.kind <= VALUE_DICT);
}

/* For an optional argument: neither left out nor None. */
static inline bool value_is_given(struct value value) {
    return value.kind != VALUE_ABSENT && value.kind != VALUE_NONE;
}

/* value.c */

pare_status value_from_json(struct machine *machine, struct value *out, const json_t *json);
pare_status value_from_real(struct value *out, double real);

/* An empty list or dict with room for `room` entries. */
pare_status list_make(struct machine *machine, struct value *list, size_t room);
pare_status dict_make(struct machine *machine, struct value *dict, size_t room);

/* *found is NULL if there is no such key. */
pare_status dict_find(struct machine *machine, struct value **found, struct value dict,
                      struct value key);
pare_status dict_put(struct machine *machine, struct value *dict, struct pair pair);

/* A list of tuples. */
pare_status dict_items(struct machine *machine, struct value *list, struct value dict);

/* Filters such as `select` give generators, which are always true and have no length. */
pare_status generator_make(struct machine *machine, struct value *generator, struct value list);

/* The list of what a loop over `value` would meet. */
pare_status value_iterate(struct machine *machine, struct value *list, struct value value);
bool value_is_true(struct value value);

/* "a string", "None". */
const char *value_kind_name(struct value value);

/* Sets the message for a value that cannot do what is asked, such as "be sliced". */
void value_complain(struct value value, const char *action);
#define value_cannot(value, action) (value_complain(value, action), PARE_BAD_INPUT)

/* compare.c */

pare_status value_equals(struct machine *machine, bool *equal, struct value a, struct value b);
pare_status value_order(struct machine *machine, int *order, struct value a, struct value b);
pare_status value_contains(struct machine *machine, bool *found, struct value container,
                           struct value item);

/* Stable, by key. */
pare_status pairs_sort(struct machine *machine, struct pair *pairs, size_t count, bool reverse);

/* operators.c */

enum operation {
    OPERATION_ADD,
    OPERATION_SUBTRACT,
    OPERATION_MULTIPLY,
    OPERATION_DIVIDE,
    OPERATION_FLOOR_DIVIDE,
    OPERATION_MODULO,
    OPERATION_JOIN, /* ~ */
    OPERATION_EQUAL,
    OPERATION_UNEQUAL,
    OPERATION_LESS,
    OPERATION_AT_MOST,
    OPERATION_GREATER,
    OPERATION_AT_LEAST,
    OPERATION_IN,
    OPERATION_NOT_IN,
};

pare_status value_operate(struct machine *machine, struct value *out, struct value a,
                          enum operation operation, struct value b);

/* access.c: object.name, object[key] and object[start:stop:step] */

pare_status value_attribute(struct machine *machine, struct value *out, struct value object,
                            struct span name);
pare_status value_item(struct machine *machine, struct value *out, struct value object,
                       struct value key);
pare_status value_slice(struct machine *machine, struct value *out, struct value object,
                        const struct value bounds[static 3]);
pare_status value_reverse(struct machine *machine, struct value *out, struct value sequence);

/* print.c: Python's str and repr, and markupsafe's escape */

pare_status value_write(struct machine *machine, struct value value);
pare_status value_write_repr(struct machine *machine, struct value value);
pare_status value_write_escaped(struct machine *machine, struct value value);
pare_status value_to_string(struct machine *machine, struct value *string, struct value value);

/* format.c: `format % values`, and format.format(*list, **dict) */

pare_status string_interpolate(struct machine *machine, struct value *out, struct value format,
                               struct value values);
pare_status string_format(struct machine *machine, struct value *out, struct value format,
                          struct value list, struct value dict);

#endif
