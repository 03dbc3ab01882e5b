/* What decides the rows of training data, for a job that must know its own progress and output. */
#ifndef PARE_TRAIN_DATA_IDENTITY_H
#define PARE_TRAIN_DATA_IDENTITY_H

#include "model/model.h"
#include "pare/data.h"
#include "store/data_query.h"

/* Either may have no name. */
struct data_query training_query(const pare_data_options *options, const pare_reporter *reporter);
struct data_query held_out_query(const pare_data_options *options, const pare_reporter *reporter);

/* Adds keys that are named as the flags are, since a refusal shows them. */
pare_status data_identity(json_t *identity, const pare_data_options *options,
                          const struct model *model);

/* A pipe can be read only once, so it has no hash: equal identities then prove nothing. */
bool data_identity_is_complete(const json_t *identity);

#endif
