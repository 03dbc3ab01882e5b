#include "text/tokenizer/added.h"

#include "text/tokenizer/unicode.h"

struct added_token {
    int32_t id;
    bool single_word, takes_left_space, takes_right_space;
};

struct added_node {
    struct added_token token; /* the one that ends here; its id may be NO_TOKEN */
    uint32_t child, sibling;
    char byte;
};

#define LONGEST_TOKEN (4 * KIB)

static pare_status insert(struct added_set *set, struct span text, struct added_token token) {
    if (!text.size || text.size > LONGEST_TOKEN)
        return fail(PARE_BAD_INPUT, "it has %zu bytes once normalized; the limits are 1 and %zu",
                    text.size, LONGEST_TOKEN);
    TRY(RESERVE(set->nodes, set->capacity, set->count + text.size + 1));
    uint32_t *link = &set->roots[(uint8_t)text.text[0]], node = 0;
    for (size_t i = 0; i < text.size; i++) {
        while (*link && set->nodes[*link].byte != text.text[i])
            link = &set->nodes[*link].sibling;
        if (!*link) {
            *link = (uint32_t)++set->count;
            set->nodes[*link] = (struct added_node){.token.id = NO_TOKEN, .byte = text.text[i]};
        }
        node = *link;
        link = &set->nodes[node].child;
    }
    set->nodes[node].token = token;
    return PARE_OK;
}

struct reader {
    struct added_tokens *added;
    struct vocabulary *vocabulary;
    const struct steps *normalizer;
    struct workshop workshop;
    size_t next_id;
};

/* `tokenizers` disregards an entry's "id": it numbers new tokens in the order of the list. */
static pare_status assign_id(struct reader *reader, int32_t *id, struct span content) {
    *id = vocabulary_find(reader->vocabulary, content);
    if (*id != NO_TOKEN)
        return PARE_OK;
    TRY(vocabulary_insert(reader->vocabulary, content, (json_int_t)reader->next_id));
    *id = (int32_t)reader->next_id++;
    reader->vocabulary->tokens[*id].added_only = true;
    return PARE_OK;
}

static pare_status read_entry(struct reader *reader, const json_t *entry) {
    if (!json_is_string(json_field(entry, "content")))
        return fail(PARE_BAD_INPUT, "expected an object with a string \"content\"");
    struct piece content = {.span = json_span(json_field(entry, "content"))};
    if (!content.span.size)
        return PARE_OK;
    struct added_token token = {0};
    bool special = false;
    TRY(field_flag(&special, entry, "special"));
    bool normalized = !special;
    TRY(field_flag(&normalized, entry, "normalized"));
    TRY(field_flag(&token.single_word, entry, "single_word"));
    TRY(field_flag(&token.takes_left_space, entry, "lstrip"));
    TRY(field_flag(&token.takes_right_space, entry, "rstrip"));
    TRY(assign_id(reader, &token.id, content.span));
    reader->vocabulary->tokens[token.id].special |= special;
    reader->vocabulary->tokens[token.id].normalized = normalized;
    if (!normalized)
        return insert(&reader->added->raw, content.span, token);
    TRY(rewrite_all(&content, reader->normalizer, reader->normalizer->count, &reader->workshop));
    return insert(&reader->added->normalized, content.span, token);
}

pare_status added_tokens_read(struct added_tokens *added, struct vocabulary *vocabulary,
                              const struct steps *normalizer, const json_t *list) {
    if (list && !json_is_array(list))
        return fail(PARE_BAD_INPUT, "expected an array");
    struct reader reader = {.added = added,
                            .vocabulary = vocabulary,
                            .normalizer = normalizer,
                            .next_id = vocabulary->model_count};
    pare_status status = PARE_OK;
    size_t done = 0;
    for (; status == PARE_OK && done < json_array_size(list); done++)
        status = read_entry(&reader, json_array_get(list, done));
    workshop_free(&reader.workshop);
    return error_within(status, "entry %zu", done);
}

void added_tokens_free(struct added_tokens *added) {
    mem_free(added->raw.nodes);
    mem_free(added->normalized.nodes);
}

/* The longest token at `start`, if any. */
static const struct added_token *match_at(const struct added_set *set, struct span text,
                                          size_t start, size_t *end) {
    const struct added_token *longest = NULL;
    uint32_t node = set->roots[(uint8_t)text.text[start]];
    for (size_t at = start; node && at < text.size;) {
        const struct added_node *here = &set->nodes[node];
        if (here->byte != text.text[at]) {
            node = here->sibling;
            continue;
        }
        at++;
        node = here->child;
        if (here->token.id != NO_TOKEN) {
            longest = &here->token;
            *end = at;
        }
    }
    return longest;
}

static bool touches_word(struct span text, size_t start, size_t end) {
    return (start && character_is_word(character_ending_at(text.text, start))) ||
           (end < text.size && character_is_word(character_at(text.text + end)));
}

int32_t added_scan_next(struct added_scan *scan, struct piece *before) {
    struct span text = scan->whole.span;
    for (size_t start = scan->at, end; scan->set->count && start < text.size; start = end) {
        end = start + 1;
        const struct added_token *token = match_at(scan->set, text, start, &end);
        if (!token || (token->single_word && touches_word(text, start, end)))
            continue;
        /* As in `tokenizers`, a token made of spaces is found even among those that the last token
         * took, so `start` may lie before `used`. */
        *before = piece_slice(scan->whole, scan->used, size_max(start, scan->used));
        if (token->takes_left_space)
            *before =
                piece_slice(*before, 0, skip_spaces_backwards(before->span, before->span.size));
        scan->at = end;
        scan->used = token->takes_right_space ? skip_spaces(text, size_max(end, scan->used)) : end;
        return token->id;
    }
    *before = piece_slice(scan->whole, scan->used, text.size);
    return NO_TOKEN;
}
