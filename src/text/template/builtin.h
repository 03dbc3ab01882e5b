/* Filters, tests, methods and functions, each a row in a table. */
#ifndef PARE_TEXT_TEMPLATE_BUILTIN_H
#define PARE_TEXT_TEMPLATE_BUILTIN_H

#include "text/template/value.h"

enum {
    MOST_PARAMETERS = 4,
    ANY_ARGUMENTS = -1,
};

struct call {
    struct machine *machine;
    struct value subject;                    /* what is filtered or tested, or has the method */
    struct value list, dict;                 /* the arguments as written: without names, and with */
    struct value arguments[MOST_PARAMETERS]; /* by parameter; absent if not given */
    int variant;
};

typedef pare_status builtin_routine(struct call *call, struct value *out);

/* A table ends in a zeroed row. */
struct builtin {
    const char *name;
    builtin_routine *run;
    const char *parameters[MOST_PARAMETERS]; /* "" for one that Python takes only by position */
    int required;                            /* how many of them, or ANY_ARGUMENTS */
    int variant;                             /* tells apart rows that share a function */
};

extern const struct builtin text_filters[], number_filters[], list_filters[], template_tests[],
    string_methods[], dict_methods[], template_functions[];

/* NULL if there is none. */
const struct builtin *builtin_filter(struct span name);
const struct builtin *builtin_test(struct span name);
const struct builtin *builtin_method(struct value object, struct span name);

/* Absent if there is none. */
struct value builtin_function(struct span name);

/* `sort` and `name` serve messages, such as the one for a NULL `builtin`. */
pare_status builtin_call(struct call *call, struct value *out, const struct builtin *builtin,
                         const char *sort, struct span name);

/* Each leaves its default in place for an argument that is absent or None. */
pare_status argument_text(struct span *text, struct value argument);
pare_status argument_integer(int64_t *integer, struct value argument);

/* String methods that filters share. Their subject is a string. */
enum {
    AT_START = 1,
    AT_END = 2,
};
builtin_routine string_strip, string_replace, string_in_case;

builtin_routine filter_tojson;

#endif
