#include "text/shared_rows.h"

#include "base/memory.h"

pare_status tokens_broadcast(struct comm *comm, struct tokens *tokens, size_t from) {
    TRY(comm_broadcast(comm, &tokens->count, sizeof tokens->count, from));
    TRY(RESERVE(tokens->ids, tokens->capacity, tokens->count));
    return comm_broadcast(comm, tokens->ids, tokens->count * sizeof *tokens->ids, from);
}

pare_status rows_broadcast(struct comm *comm, struct rows *rows) {
    bool has_context = rows->is_context;
    TRY(tokens_broadcast(comm, &rows->tokens, 0));
    TRY(comm_broadcast(comm, &rows->count, sizeof rows->count, 0));
    TRY(RESERVE(rows->ends, rows->capacity, rows->count));
    TRY(comm_broadcast(comm, rows->ends, rows->count * sizeof *rows->ends, 0));
    TRY(comm_broadcast(comm, &has_context, sizeof has_context, 0));
    if (!has_context)
        return PARE_OK;
    if (!rows->is_context)
        TRY(ALLOC(rows->is_context, rows->tokens.count));
    return comm_broadcast(comm, rows->is_context, rows->tokens.count * sizeof(bool), 0);
}
