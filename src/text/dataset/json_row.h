/* One object of a JSONL file or a JSON array. */
#ifndef PARE_TEXT_DATASET_JSON_ROW_H
#define PARE_TEXT_DATASET_JSON_ROW_H

#include "text/dataset/data_file.h"

/* Whether it is an object with a "text" field. */
bool json_row_is_record(struct span text);

/* Makes the file's record of `text`, which begins at the file's `line`. */
pare_status json_row_take(struct data_file *file, struct span text);

#endif
