#include "model/roster.h"

pare_status roster_open(struct roster *roster, struct arena *arena, const struct walker *walker,
                        const struct block *block) {
    const struct activations *stream = walker->activations;
    size_t tokens = row_start(walker->walk->rows, walker->walk->row_count);
    *roster = (struct roster){block, stream, .tokens = tokens};
    TRY(ARENA_ALLOC(arena, roster->choices, tokens * block->picks));
    TRY(ARENA_ALLOC(arena, roster->weights, tokens * block->picks));
    TRY(ARENA_ALLOC(arena, roster->places, tokens));
    TRY(ARENA_ALLOC(arena, roster->shares, tokens));
    for (size_t first = 0; first < tokens; first += walker->batch_tokens) {
        struct pass pass = {.backend = stream->backend,
                            .residual = activations_at(stream, first),
                            .tokens = size_min(walker->batch_tokens, tokens - first),
                            .scratch = walker->scratch};
        TRY(activations_fetch(stream, first, pass.tokens));
        TRY(block->kind->route(block, &pass, roster->choices + first * block->picks,
                               roster->weights + first * block->picks));
    }
    return PARE_OK;
}

void roster_list(struct roster *roster, size_t part, size_t stand_ins) {
    size_t picks = roster->block->picks;
    roster->count = 0;
    for (size_t token = 0; token < roster->tokens; token++) {
        size_t at = token * picks, end = at + picks;
        while (at < end && roster->choices[at] != part)
            at++;
        if (at == end && token >= stand_ins)
            continue;
        roster->places[roster->count] = (uint32_t)token;
        roster->shares[roster->count++] = at < end ? roster->weights[at] : 0;
    }
}
