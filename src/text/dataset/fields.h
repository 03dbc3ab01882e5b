/* Where an object of a data file has its text or its chat. */
#ifndef PARE_TEXT_DATASET_FIELDS_H
#define PARE_TEXT_DATASET_FIELDS_H

#include "base/json.h"
#include "text/buffer.h"

/* `text_field` is a name, or several between commas; NULL for the usual ones. */

bool field_is_wanted(const void *text_field, struct span name);

/* Leaves an object with a "text" string or a chat, or says why there is neither. */
pare_status fields_settle(json_t **fields, const char *text_field);

#endif
