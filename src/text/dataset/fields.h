/* Where an object of a data file has its text or its chat. */
#ifndef PARE_TEXT_DATASET_FIELDS_H
#define PARE_TEXT_DATASET_FIELDS_H

#include "base/json.h"
#include "text/buffer.h"

/* `text_field` is a name, or several between commas; NULL for the usual ones. */

bool field_is_wanted(const void *text_field, struct span name);

/* Leaves an object with a "text" string or a chat, or says why there is neither. */
pare_status fields_settle(json_t **fields, const char *text_field);

/* By its very name, or else in another letter case. */
json_t *find_field(json_t *fields, struct span name);

/* The list of turns that a value is, or holds as JSON, as a table's cell must; else NULL. The
 * caller's. */
json_t *turns_in(json_t *value);

/* Lists the fields that there are. */
pare_status refuse_without(json_t *fields, struct span name, const char *remedy);

#endif
