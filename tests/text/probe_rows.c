/* probe_rows FILE...
 * Prints a line of JSON for each file: the list of its objects, or its error. */
#include <stdio.h>

#include "text/dataset/data_file.h"

static pare_status read_rows(json_t *rows, struct data_file *file, const char *path) {
    TRY(data_file_open(file, path));
    for (;;) {
        TRY(data_file_next(file));
        if (!file->fields)
            return PARE_OK;
        TRY(json_push(rows, json_incref(file->fields)));
    }
}

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        struct data_file file = {0};
        json_t *result = json_array();
        if (read_rows(result, &file, argv[i]) != PARE_OK) {
            json_decref(result);
            result = json_string(pare_error_message());
        }
        json_dumpf(result, stdout, JSON_ENCODE_ANY | JSON_COMPACT);
        putchar('\n');
        json_decref(result);
        data_file_close(&file);
    }
    return 0;
}
