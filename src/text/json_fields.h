/* JSON as data files and tokenizers hold it: strings as spans, and keys in any letter case. */
#ifndef PARE_TEXT_JSON_FIELDS_H
#define PARE_TEXT_JSON_FIELDS_H

#include "base/json.h"
#include "text/buffer.h"

/* Empty unless `value` is a string. */
struct span json_span(const json_t *value);

/* Any JSON value as Python writes it, or NULL. */
json_t *json_row_parse(struct span text);

/* By its very name, or else in another letter case. */
json_t *find_field(const json_t *fields, struct span name);

/* The first of `keys` that is filled, as find_field finds it, or else the first that is not null: a
 * table has an empty string for what it lacks. The keys end with NULL. */
json_t *first_field(const json_t *fields, const char *const *keys);
#define FIRST_FIELD(fields, ...) first_field(fields, (const char *const[]){__VA_ARGS__, NULL})

#endif
