#include "text/records.h"

pare_status records_open(struct record_reader *reader, const char *path, enum text_split split) {
    return dataset_open(&reader->dataset, path, split);
}

void records_close(struct record_reader *reader) {
    dataset_close(reader->dataset);
    tokens_free(&reader->tokens);
}

pare_status records_next(struct record_reader *reader, bool *found) {
    TRY(dataset_next(reader->dataset, &reader->record));
    *found = reader->record.text != NULL;
    return PARE_OK;
}

pare_status records_encode(struct record_reader *reader, bool special) {
    const struct record *record = &reader->record;
    reader->tokens.count = 0;
    return tokenizer_encode(reader->tokenizer, &reader->tokens, record->text, record->size,
                            special);
}
