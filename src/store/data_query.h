/* A data name as a command means it, and what can be told of it without reading a record. */
#ifndef PARE_STORE_DATA_QUERY_H
#define PARE_STORE_DATA_QUERY_H

#include "store/data_files.h"

struct data_query {
    const char *name;
    const char *text_field;    /* for the parts that name none; may be NULL */
    const char *const *splits; /* as for choose_data_files */
    const pare_reporter *reporter;
};

/* Calls `visit` for each part in turn, until one call fails. */
typedef pare_status data_visitor(void *user, const struct data_part *part,
                                 struct data_files *files);
pare_status data_visit(const struct data_query *query, data_visitor *visit, void *user);

/* Fails unless each part has a file. It asks the hub, but downloads nothing. */
pare_status data_check(const struct data_query *query);

struct data_fingerprint {
    uint64_t hash; /* for one file and no text field, its own fingerprint */
    bool has_pipe; /* which the hash knows nothing of */
};

pare_status data_fingerprint(struct data_fingerprint *fingerprint, const struct data_query *query);

#endif
