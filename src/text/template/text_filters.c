/* The filters for text. */
#include "text/template/builtin.h"
#include "text/template/characters.h"

static pare_status to_string(struct call *call, struct value *out) {
    return value_to_string(call->machine, out, call->subject);
}

static pare_status safe(struct call *call, struct value *out) {
    TRY(to_string(call, out));
    out->is_markup = true;
    return PARE_OK;
}

static pare_status escape(struct call *call, struct value *out) {
    size_t start = call->machine->text.size;
    TRY(value_write_escaped(call->machine, call->subject));
    TRY(machine_take(call->machine, &call->subject, start));
    return safe(call, out);
}

static pare_status trim(struct call *call, struct value *out) {
    TRY(to_string(call, &call->subject));
    TRY(string_strip(call, out));
    out->is_markup = call->subject.is_markup;
    return PARE_OK;
}

static pare_status in_case(struct call *call, struct value *out) {
    TRY(to_string(call, &call->subject));
    TRY(string_in_case(call, out));
    out->is_markup = call->subject.is_markup && call->variant != CASE_JINJA_TITLE;
    return PARE_OK;
}

static pare_status replace(struct call *call, struct value *out) {
    TRY(to_string(call, &call->subject));
    for (size_t i = 0; i < 2; i++)
        TRY(value_to_string(call->machine, &call->arguments[i], call->arguments[i]));
    return string_replace(call, out);
}

static pare_status format(struct call *call, struct value *out) {
    if (call->dict.size)
        return unsupported("%s", "\"format\" with named arguments");
    TRY(to_string(call, &call->subject));
    call->list.kind = VALUE_TUPLE;
    return string_interpolate(call->machine, out, call->subject, call->list);
}

static pare_status indent(struct call *call, struct value *out) {
    struct machine *machine = call->machine;
    if (call->subject.kind != VALUE_STRING)
        return value_cannot(call->subject, "be indented");
    struct value margin = call->arguments[0], lines;
    if (margin.is_markup)
        return unsupported("%s", "a margin that was marked safe");
    if (margin.kind != VALUE_STRING)
        TRY(value_operate(machine, &margin, string_value(SPAN(" ")), OPERATION_MULTIPLY,
                          margin.kind == VALUE_ABSENT ? integer_value(4) : margin));
    bool first_too = value_is_true(call->arguments[1]),
         blank_too = value_is_true(call->arguments[2]);
    TRY(value_operate(machine, &lines, call->subject, OPERATION_JOIN, string_value(SPAN("\n"))));
    TRY(machine_spend(machine, lines.size));
    size_t start = machine->text.size;
    for (struct span rest = value_span(lines); rest.size;) {
        bool is_first = rest.size == lines.size;
        struct span line = take_line(&rest);
        if (is_first ? first_too : (line.size || blank_too))
            TRY(value_write(machine, margin));
        TRY(machine_write(machine, line));
        TRY(machine_write(machine, rest.size ? SPAN("\n") : SPAN("")));
    }
    TRY(machine_take(machine, out, start));
    out->is_markup = call->subject.is_markup;
    return PARE_OK;
}

static pare_status or_default(struct call *call, struct value *out) {
    struct value subject = call->subject, fallback = call->arguments[0];
    bool is_missing = value_is_true(call->arguments[1]) ? !value_is_true(subject)
                                                        : subject.kind == VALUE_UNDEFINED;
    *out = !is_missing                     ? subject
           : fallback.kind != VALUE_ABSENT ? fallback
                                           : string_value(SPAN(""));
    return PARE_OK;
}

const struct builtin text_filters[] = {
    {"capitalize", in_case, .variant = CASE_CAPITALIZE},
    {"d", or_default, .parameters = {"default_value", "boolean"}},
    {"default", or_default, .parameters = {"default_value", "boolean"}},
    {"e", .run = escape},
    {"escape", .run = escape},
    {"format", format, .required = ANY_ARGUMENTS},
    {"indent", indent, .parameters = {"width", "first", "blank"}},
    {"lower", in_case, .variant = CASE_LOWER},
    {"replace", replace, {"old", "new", "count"}, .required = 2},
    {"safe", .run = safe},
    {"string", .run = to_string},
    {"title", in_case, .variant = CASE_JINJA_TITLE},
    {"tojson", filter_tojson, .parameters = {"ensure_ascii", "indent", "separators", "sort_keys"}},
    {"trim", trim, {"chars"}, .variant = AT_START | AT_END},
    {"upper", in_case, .variant = CASE_UPPER},
    {0},
};
