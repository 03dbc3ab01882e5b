#include "text/dataset/json_row.h"

static pare_status next_record(struct dataset *dataset) {
    struct line line;
    do {
        TRY(lines_next(&dataset->lines, &line));
        if (!line.content.text)
            return PARE_OK;
        line.content = without_byte_order_mark(line.content); /* where files were joined */
    } while (text_is_blank(line.content));
    dataset->line = dataset->lines.number;
    return json_row_take(dataset, line.content);
}

const struct data_format jsonl_format = {.next = next_record};
