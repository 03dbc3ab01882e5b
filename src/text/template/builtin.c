#include "text/template/builtin.h"

static const struct builtin *find(const struct builtin *table, struct span name) {
    for (; name.size && table->name; table++)
        if (table->name[0] == name.text[0] && span_equals(span_of(table->name), name))
            return table;
    return NULL;
}

const struct builtin *builtin_filter(struct span name) {
    const struct builtin *found = find(text_filters, name);
    found = found ? found : find(list_filters, name);
    return found ? found : find(number_filters, name);
}

const struct builtin *builtin_test(struct span name) {
    return find(template_tests, name);
}

const struct builtin *builtin_method(struct value object, struct span name) {
    return object.kind == VALUE_STRING ? find(string_methods, name)
           : object.kind == VALUE_DICT ? find(dict_methods, name)
                                       : NULL;
}

struct value builtin_function(struct span name) {
    const struct builtin *found = find(template_functions, name);
    return (struct value){found ? VALUE_FUNCTION : VALUE_ABSENT, .function = found};
}

static pare_status match_arguments(struct call *call, const struct builtin *builtin) {
    size_t used = 0;
    for (int i = 0; i < MOST_PARAMETERS && builtin->parameters[i]; i++) {
        struct value *given = (size_t)i < call->list.size ? &call->list.items[i] : NULL;
        if (!given && call->dict.size)
            TRY(dict_find(call->machine, &given, call->dict,
                          string_value(span_of(builtin->parameters[i]))));
        if (!given && i < builtin->required)
            return fail(PARE_BAD_INPUT, "\"%s\" lacks its argument %d", builtin->name, i + 1);
        call->arguments[i] = given ? *given : (struct value){0};
        used += given != NULL;
    }
    return used == (size_t)call->list.size + call->dict.size
               ? PARE_OK
               : unsupported("\"%s\" with these arguments", builtin->name);
}

pare_status builtin_call(struct call *call, struct value *out, const struct builtin *builtin,
                         const char *sort, struct span name) {
    if (!builtin || !builtin->run)
        return unsupported("the %s \"%.*s\"", sort, SPAN_QUOTED(name));
    if (builtin->required != ANY_ARGUMENTS)
        TRY(match_arguments(call, builtin));
    call->variant = builtin->variant;
    return builtin->run(call, out);
}

pare_status argument_text(struct span *text, struct value argument) {
    if (!value_is_given(argument))
        return PARE_OK;
    if (argument.kind != VALUE_STRING)
        return value_cannot(argument, "stand for a string");
    *text = value_span(argument);
    return PARE_OK;
}

pare_status argument_integer(int64_t *integer, struct value argument) {
    if (!value_is_given(argument))
        return PARE_OK;
    if (!value_is_whole(argument))
        return value_cannot(argument, "stand for an integer");
    *integer = argument.integer;
    return PARE_OK;
}
