#include "command.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

enum exit_status exit_status_of(pare_status status) {
    if (status == PARE_OK)
        return EXIT_DONE;
    print_error("%s", pare_error_message());
    return status == PARE_BAD_OPTION ? EXIT_BAD_USAGE : EXIT_FAILED;
}

pare_status open_model(struct invocation *call) {
    return pare_model_open(&call->model, call->context, call->model_name);
}

enum exit_status print_json(json_t *result) {
    char *text = json_dumps(result, JSON_REAL_PRECISION(12));
    json_decref(result);
    if (!text) {
        print_error("out of memory while printing the result");
        return EXIT_FAILED;
    }
    puts(text);
    free(text);
    return EXIT_DONE;
}

json_t *merged(json_t *object, json_t *more) {
    if (json_object_update_new(object, more) == 0)
        return object;
    json_decref(object);
    return NULL;
}

json_t *appended(json_t *array, json_t *item) {
    if (json_array_append_new(array, item) == 0)
        return array;
    json_decref(array);
    return NULL;
}

json_t *json_path(const char *path) {
    json_t *string = json_string(path);
    char *copy = string ? NULL : strdup(path);
    for (char *at = copy; at && *at; at++)
        if (*at & 0x80)
            *at = '?';
    if (copy)
        string = json_string(copy);
    free(copy);
    return string;
}

json_t *json_tokens(pare_tokens tokens) {
    json_t *array = json_array();
    for (size_t i = 0; array && i < tokens.count; i++)
        array = appended(array, json_integer(tokens.ids[i]));
    return array;
}

void print_field(const char *label, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    printf("%-17s", label);
    vprintf(format, arguments);
    putchar('\n');
    va_end(arguments);
}
