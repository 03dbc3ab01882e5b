/* The global functions of Jinja, and the two that transformers adds. */
#include <errno.h>
#include <locale.h>
#include <stdlib.h>

#include "text/template/builtin.h"

enum {
    LONGEST_RANGE = 100000 /* as in Jinja's sandbox */
};

static pare_status range(struct call *call, struct value *out) {
    int64_t bounds[] = {0, 0, 1}; /* start, stop, step */
    for (size_t i = 0; i < call->list.size; i++) {
        if (!value_is_whole(call->list.items[i]))
            return value_cannot(call->list.items[i], "bound a range");
        bounds[call->list.size == 1 ? 1 : i] = call->list.items[i].integer;
    }
    __int128 step = bounds[2], distance = (__int128)bounds[1] - bounds[0];
    if (!step)
        return fail(PARE_BAD_INPUT, "the step of a range is 0");
    int direction = step < 0 ? -1 : 1;
    __int128 count = distance * direction > 0 ? (distance - direction) / step + 1 : 0;
    if (count > LONGEST_RANGE)
        return fail(PARE_BAD_INPUT, "a range has more than %d items", LONGEST_RANGE);
    TRY(list_make(call->machine, out, (size_t)count));
    for (out->kind = VALUE_RANGE; out->size < count; out->size++)
        out->items[out->size] = integer_value((int64_t)(bounds[0] + out->size * step));
    return PARE_OK;
}

static pare_status make_dict(struct call *call, struct value *out) {
    struct value start = call->list.size ? call->list.items[0] : (struct value){.kind = VALUE_DICT};
    if (call->list.size > 1 || start.kind != VALUE_DICT)
        return unsupported("making a dict or a namespace of %s", value_kind_name(start));
    TRY(dict_make(call->machine, out, (size_t)start.size + call->dict.size));
    for (; out->size < start.size; out->size++)
        out->pairs[out->size] = start.pairs[out->size];
    for (size_t i = 0; i < call->dict.size; i++)
        TRY(dict_put(call->machine, out, call->dict.pairs[i]));
    return PARE_OK;
}

static pare_status make_namespace(struct call *call, struct value *out) {
    *out = (struct value){.kind = VALUE_NAMESPACE};
    TRY(MACHINE_ALLOC(call->machine, out->inner, 1));
    return make_dict(call, out->inner);
}

static pare_status raise_exception(struct call *call, struct value *out) {
    TRY(value_to_string(call->machine, out, call->arguments[0]));
    return fail(PARE_BAD_INPUT, "the template refuses this chat: %.*s",
                (int)size_min(out->size, 500), out->text);
}

/* A fixed time is read in UTC, so that it gives the same text everywhere. */
static pare_status read_clock(struct tm *calendar, time_t now) {
    const char *epoch = now ? NULL : getenv("SOURCE_DATE_EPOCH");
    bool is_fixed = now || (epoch && *epoch);
    if (!is_fixed) {
        now = time(NULL);
    } else if (epoch) {
        char *end;
        errno = 0;
        now = strtoll(epoch, &end, 10);
        if (*end || errno)
            return fail(PARE_BAD_OPTION, "SOURCE_DATE_EPOCH must be seconds since 1970, not %s",
                        epoch);
    }
    return (is_fixed ? gmtime_r(&now, calendar) : localtime_r(&now, calendar))
               ? PARE_OK
               : fail(PARE_BAD_OPTION, "the time %lld has no date", (long long)now);
}

/* Writes the conversion that starts *rest, such as %d or %-d, and moves past it. */
static pare_status write_time_field(struct machine *machine, struct span *rest,
                                    const struct tm *calendar) {
    char field[4] = {0}, text[64];
    size_t size = size_min(rest->size, span_starts_with(*rest, SPAN("%-")) ? 3 : 2);
    memcpy(field, rest->text, size);
    *rest = span_slice(*rest, size, rest->size);
    if (span_equals(span_of(field), SPAN("%z")) || span_equals(span_of(field), SPAN("%Z")))
        return PARE_OK; /* datetime.now() knows no zone */
    if (size < 2 || !field[size - 1] ||
        !strchr("%aAbBcCdDeFgGhHIjklmMnpPrRStTuUVwWxXyY", field[size - 1]))
        return unsupported("\"%s\" in a date", field);
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL); /* built in, so it cannot fail */
    size = strftime_l(text, sizeof text, field, calendar, plain);
    freelocale(plain);
    return machine_write(machine, (struct span){text, size});
}

static pare_status strftime_now(struct call *call, struct value *out) {
    struct machine *machine = call->machine;
    if (call->arguments[0].kind != VALUE_STRING)
        return value_cannot(call->arguments[0], "be the format of a date");
    struct tm calendar;
    TRY(read_clock(&calendar, machine->now));
    size_t start = machine->text.size;
    for (struct span rest = value_span(call->arguments[0]); rest.size;) {
        TRY(machine_spend(machine, 10));
        const char *field = memchr(rest.text, '%', rest.size);
        size_t size = field ? (size_t)(field - rest.text) : rest.size;
        TRY(machine_write(machine, span_slice(rest, 0, size)));
        rest = span_slice(rest, size, rest.size);
        if (field)
            TRY(write_time_field(machine, &rest, &calendar));
    }
    return machine_take(machine, out, start);
}

const struct builtin template_functions[] = {
    {"dict", make_dict, .required = ANY_ARGUMENTS},
    {"namespace", make_namespace, .required = ANY_ARGUMENTS},
    {"raise_exception", raise_exception, {"message"}, .required = 1},
    {"range", range, {"", "", ""}, .required = 1},
    {"strftime_now", strftime_now, {"format"}, .required = 1},
    /* Defined, as in Jinja, but not to be called. */
    {.name = "cycler"},
    {.name = "joiner"},
    {.name = "lipsum"},
    {0},
};
