#include "text/tokenizer/merges.h"

#include "base/random.h"
#include "text/tokenizer/unicode.h"

struct merge {
    int32_t left, right, result;
    uint32_t rank; /* from 1; 0 in an empty slot */
};

static struct merge *find_slot(const struct merges *merges, int32_t left, int32_t right) {
    for (size_t slot = random_mix((uint64_t)left << 32 | (uint64_t)right);; slot++) {
        struct merge *merge = &merges->slots[slot & merges->slot_mask];
        if (!merge->rank || (merge->left == left && merge->right == right))
            return merge;
    }
}

pare_status merges_read_pair(struct span *left, struct span *right, const json_t *rule) {
    if (json_array_size(rule) == 2 && json_is_string(json_array_get(rule, 0)) &&
        json_is_string(json_array_get(rule, 1))) {
        *left = json_span(json_array_get(rule, 0));
        *right = json_span(json_array_get(rule, 1));
        return PARE_OK;
    }
    struct span text = json_span(rule);
    const char *space = memchr(text.text, ' ', text.size);
    if (!space || space != memrchr(text.text, ' ', text.size))
        return fail(PARE_BAD_INPUT, "expected \"left right\" or [\"left\", \"right\"]");
    *left = span_slice(text, 0, (size_t)(space - text.text));
    *right = span_slice(text, left->size + 1, text.size);
    return PARE_OK;
}

static pare_status find_token(int32_t *id, const struct vocabulary *vocabulary, struct span text) {
    *id = vocabulary_find(vocabulary, text);
    if (*id == NO_TOKEN)
        return fail(PARE_BAD_INPUT, "\"%.*s\" is not in the vocabulary", SPAN_QUOTED(text));
    return PARE_OK;
}

static pare_status add_rule(struct merges *merges, const struct vocabulary *vocabulary,
                            const json_t *rule, uint32_t rank, struct buffer *joined) {
    if (span_starts_with(json_span(rule), SPAN("#version")))
        return PARE_OK;
    struct span left, right;
    TRY(merges_read_pair(&left, &right, rule));
    joined->size = 0;
    TRY(buffer_append(joined, left));
    TRY(buffer_append(joined, right));
    struct merge merge = {.rank = rank};
    TRY(find_token(&merge.left, vocabulary, left));
    TRY(find_token(&merge.right, vocabulary, right));
    TRY(find_token(&merge.result, vocabulary, buffer_span(joined)));
    *find_slot(merges, merge.left, merge.right) = merge;
    if (left.size && right.size) {
        size_t bit =
            junction_bit(character_ending_at(left.text, left.size), character_at(right.text));
        merges->junctions[bit / 64] |= (uint64_t)1 << bit % 64;
    }
    return PARE_OK;
}

pare_status merges_read(struct merges *merges, const struct vocabulary *vocabulary,
                        const json_t *list) {
    if (!json_is_array(list))
        return fail(PARE_BAD_INPUT, "\"merges\" must be an array");
    size_t slots = 16;
    while (slots < 2 * json_array_size(list))
        slots *= 2;
    merges->slots = mem_alloc_aligned(slots, sizeof *merges->slots);
    if (!merges->slots)
        return PARE_NO_MEMORY;
    memset(merges->slots, 0, slots * sizeof *merges->slots);
    merges->slot_mask = slots - 1;
    struct buffer joined = {0};
    pare_status status = PARE_OK;
    uint32_t done = 0;
    for (; status == PARE_OK && done < json_array_size(list); done++)
        status = add_rule(merges, vocabulary, json_array_get(list, done), done + 1, &joined);
    buffer_free(&joined);
    return error_within(status, "merge %u", done);
}

void merges_free(struct merges *merges) {
    mem_free(merges->slots);
}

#define NOWHERE UINT32_MAX

/* A token in a doubly linked list, with the rule that joins it to the next; rank 0 if none does. */
struct symbol {
    int32_t id, result;
    uint32_t rank, previous, next;
};

void merger_free(struct merger *merger) {
    mem_free(merger->symbols);
    mem_free(merger->queue);
}

/* The queue is a binary heap of rank << 32 | position. */
static void queue_push(struct merger *merger, uint64_t key) {
    size_t at = merger->queue_count++;
    for (; at && merger->queue[(at - 1) / 2] > key; at = (at - 1) / 2)
        merger->queue[at] = merger->queue[(at - 1) / 2];
    merger->queue[at] = key;
}

static uint64_t queue_pop(struct merger *merger) {
    uint64_t *queue = merger->queue;
    size_t count = --merger->queue_count, at = 0;
    uint64_t least = queue[0], key = queue[count];
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && queue[child + 1] < queue[child];
        if (key <= queue[child])
            break;
        queue[at] = queue[child];
    }
    queue[at] = key;
    return least;
}

static void find_rule(const struct merges *merges, struct merger *merger, uint32_t at) {
    struct symbol *symbol = &merger->symbols[at];
    symbol->rank = 0;
    if (symbol->next == NOWHERE)
        return;
    const struct merge *merge = find_slot(merges, symbol->id, merger->symbols[symbol->next].id);
    symbol->rank = merge->rank;
    symbol->result = merge->result;
    if (merge->rank)
        queue_push(merger, (uint64_t)merge->rank << 32 | at);
}

static void join_with_next(const struct merges *merges, struct merger *merger, uint32_t at) {
    struct symbol *symbol = &merger->symbols[at], *absorbed = &merger->symbols[symbol->next];
    absorbed->rank = 0;
    symbol->id = symbol->result;
    symbol->next = absorbed->next;
    if (symbol->next != NOWHERE)
        merger->symbols[symbol->next].previous = at;
    if (symbol->previous != NOWHERE)
        find_rule(merges, merger, symbol->previous);
    find_rule(merges, merger, at);
}

pare_status merges_apply(const struct merges *merges, struct merger *merger, struct tokens *tokens,
                         size_t start) {
    size_t count = tokens->count - start;
    if (count < 2)
        return PARE_OK;
    if (count >= NOWHERE)
        return fail(PARE_BAD_INPUT, "a word of %zu characters is too long to tokenize", count);
    TRY(RESERVE(merger->symbols, merger->symbol_capacity, count));
    /* Each of fewer than `count` merges takes one entry and adds at most two. */
    TRY(RESERVE(merger->queue, merger->queue_capacity, 2 * count));
    for (uint32_t at = 0; at < count; at++)
        merger->symbols[at] = (struct symbol){.id = tokens->ids[start + at],
                                              .previous = at ? at - 1 : NOWHERE,
                                              .next = at + 1 < count ? at + 1 : NOWHERE};
    for (uint32_t at = 0; at < count; at++)
        find_rule(merges, merger, at);
    while (merger->queue_count) {
        uint64_t key = queue_pop(merger);
        bool current = merger->symbols[(uint32_t)key].rank == key >> 32;
        if (current)
            join_with_next(merges, merger, (uint32_t)key);
    }
    tokens->count = start;
    for (uint32_t at = 0; at != NOWHERE; at = merger->symbols[at].next)
        tokens->ids[tokens->count++] = merger->symbols[at].id;
    return PARE_OK;
}
