#include "text/dataset/json_row.h"

static pare_status next_record(struct data_file *file) {
    struct line line;
    do {
        TRY(lines_next(&file->lines, &line));
        if (!line.content.text)
            return PARE_OK;
        line.content = without_byte_order_mark(line.content); /* where files were joined */
    } while (text_is_blank(line.content));
    file->line = file->lines.number;
    return json_row_take(file, line.content);
}

const struct data_format jsonl_format = {.next = next_record};
