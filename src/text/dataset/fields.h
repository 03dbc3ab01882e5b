/* Where an object of a data file has its text or its chat. */
#ifndef PARE_TEXT_DATASET_FIELDS_H
#define PARE_TEXT_DATASET_FIELDS_H

#include "text/json_fields.h"

/* `text_field` is a name, or several between commas; NULL for the usual ones. */

bool field_is_wanted(const void *text_field, struct span name);

/* Leaves an object with a "text" string or a chat, or says why there is neither. */
pare_status fields_settle(json_t **fields, const char *text_field);

/* The list of turns that a value is, or holds as JSON, as a table's cell must; else NULL. The
 * caller's. A string that tries to be one and is no JSON is an error. */
pare_status turns_read(json_t **turns, json_t *value);

/* Lists the fields that there are. */
pare_status refuse_without(json_t *fields, struct span name, const char *remedy);

#endif
