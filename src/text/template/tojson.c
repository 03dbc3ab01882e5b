/* transformers replaces Jinja's tojson with Python's json.dumps. */
#include "text/template/builtin.h"
#include "text/tokenizer/unicode.h"

struct style {
    struct machine *machine;
    bool only_ascii, sorts_keys;
    struct span indent; /* without a `text` for one line */
    struct span comma, colon;
};

static pare_status write_escape(struct machine *machine, int32_t point) {
    static const char letters[] = {['\b'] = 'b', ['\f'] = 'f', ['\n'] = 'n', ['\r'] = 'r',
                                   ['\t'] = 't', ['"'] = '"',  ['\\'] = '\\'};
    if ((size_t)point < sizeof letters && letters[point])
        return machine_write(machine, (struct span){(char[]){'\\', letters[point]}, 2});
    TRY(machine_spend(machine, 4));
    if (point <= 0xFFFF)
        return machine_printf(machine, "\\u%04x", (unsigned)point);
    TRY(write_escape(machine, 0xD800 + ((point - 0x10000) >> 10)));
    return write_escape(machine, 0xDC00 + (point & 0x3FF));
}

static pare_status write_string(const struct style *style, struct span text) {
    struct machine *machine = style->machine;
    size_t written = 0;
    TRY(machine_write(machine, SPAN("\"")));
    for (size_t at = 0; at < text.size; at += character_size(text.text[at])) {
        uint8_t byte = (uint8_t)text.text[at];
        if (byte >= ' ' && byte != '"' && byte != '\\' && (byte < 0x7F || !style->only_ascii))
            continue;
        TRY(machine_write(machine, span_slice(text, written, at)));
        TRY(write_escape(machine, character_at(text.text + at)));
        written = at + character_size(text.text[at]);
    }
    TRY(machine_write(machine, span_slice(text, written, text.size)));
    return machine_write(machine, SPAN("\""));
}

static pare_status write_scalar(const struct style *style, struct value value) {
    if (value.kind == VALUE_STRING)
        return write_string(style, value_span(value));
    if (value.kind == VALUE_NONE)
        return machine_write(style->machine, SPAN("null"));
    if (value.kind == VALUE_BOOL)
        return machine_write(style->machine, value.integer ? SPAN("true") : SPAN("false"));
    return value_is_number(value) ? value_write(style->machine, value)
                                  : value_cannot(value, "be written as JSON");
}

static pare_status write_key(const struct style *style, struct value key) {
    struct span quote = key.kind == VALUE_STRING ? SPAN("") : SPAN("\"");
    TRY(machine_write(style->machine, quote));
    TRY(write_scalar(style, key));
    TRY(machine_write(style->machine, quote));
    return machine_write(style->machine, style->colon);
}

static pare_status break_line(const struct style *style, size_t level) {
    if (!style->indent.text)
        return PARE_OK;
    TRY(machine_write(style->machine, SPAN("\n")));
    for (size_t i = 0; i < level; i++)
        TRY(machine_write(style->machine, style->indent));
    return machine_spend(style->machine, level);
}

static pare_status write_json(const struct style *style, struct value value, size_t level) {
    struct machine *machine = style->machine;
    bool is_dict = value.kind == VALUE_DICT;
    if (!is_dict && value.kind != VALUE_LIST && value.kind != VALUE_TUPLE)
        return write_scalar(style, value);
    TRY(machine_descend(machine));
    TRY(machine_spend(machine, value.size));
    if (is_dict && style->sorts_keys) {
        const struct pair *unsorted = value.pairs;
        TRY(MACHINE_ALLOC(machine, value.pairs, value.size));
        memcpy(value.pairs, unsorted, value.size * sizeof *unsorted);
        TRY(pairs_sort(machine, value.pairs, value.size, false));
    }
    TRY(machine_write(machine, is_dict ? SPAN("{") : SPAN("[")));
    for (size_t i = 0; i < value.size; i++) {
        TRY(machine_write(machine, i ? style->comma : SPAN("")));
        TRY(break_line(style, level + 1));
        if (is_dict)
            TRY(write_key(style, value.pairs[i].key));
        TRY(write_json(style, is_dict ? value.pairs[i].value : value.items[i], level + 1));
    }
    if (value.size)
        TRY(break_line(style, level));
    machine->depth--;
    return machine_write(machine, is_dict ? SPAN("}") : SPAN("]"));
}

pare_status filter_tojson(struct call *call, struct value *out) {
    struct machine *machine = call->machine;
    struct value indent = call->arguments[1], separators = call->arguments[2];
    struct style style = {.machine = machine,
                          .only_ascii = value_is_true(call->arguments[0]),
                          .sorts_keys = value_is_true(call->arguments[3]),
                          .comma = value_is_given(indent) ? SPAN(",") : SPAN(", "),
                          .colon = SPAN(": ")};
    if (value_is_whole(indent))
        TRY(value_operate(machine, &indent, string_value(SPAN(" ")), OPERATION_MULTIPLY, indent));
    TRY(argument_text(&style.indent, indent));
    if (value_is_given(separators)) {
        TRY(value_iterate(machine, &separators, separators));
        if (separators.size != 2)
            return fail(PARE_BAD_INPUT, "\"tojson\" takes two separators");
        TRY(argument_text(&style.comma, separators.items[0]));
        TRY(argument_text(&style.colon, separators.items[1]));
    }
    size_t start = machine->text.size;
    TRY(write_json(&style, call->subject, 0));
    return machine_take(machine, out, start);
}
