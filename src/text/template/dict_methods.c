#include "text/template/builtin.h"

enum view {
    VIEW_KEYS,
    VIEW_VALUES,
    VIEW_ITEMS,
};

static pare_status get(struct call *call, struct value *out) {
    struct value *found, fallback = call->arguments[1];
    TRY(dict_find(call->machine, &found, call->subject, call->arguments[0]));
    *out = found ? *found : fallback.kind != VALUE_ABSENT ? fallback : NONE_VALUE;
    return PARE_OK;
}

static pare_status view(struct call *call, struct value *out) {
    TRY(call->variant == VIEW_ITEMS ? dict_items(call->machine, out, call->subject)
                                    : value_iterate(call->machine, out, call->subject));
    for (size_t i = 0; call->variant == VIEW_VALUES && i < out->size; i++)
        out->items[i] = call->subject.pairs[i].value;
    out->kind = VALUE_VIEW;
    return PARE_OK;
}

static pare_status copy(struct call *call, struct value *out) {
    *out = call->subject; /* neither can change */
    return PARE_OK;
}

const struct builtin dict_methods[] = {
    {"copy", .run = copy},
    {"get", get, {"", ""}, .required = 1},
    {"items", view, .variant = VIEW_ITEMS},
    {"keys", view, .variant = VIEW_KEYS},
    {"values", view, .variant = VIEW_VALUES},
    {0},
};
