/* Rows that one rank has read, for all. */
#ifndef PARE_TEXT_SHARED_ROWS_H
#define PARE_TEXT_SHARED_ROWS_H

#include "comm/ranks.h"
#include "text/tokens.h"

/* Both are empty on the ranks that receive, and are to be freed on failure too. Rows come from the
 * leader. */
pare_status tokens_broadcast(struct comm *comm, struct tokens *tokens, size_t from);
pare_status rows_broadcast(struct comm *comm, struct rows *rows);

#endif
