#include "checkpoint/gguf/spm_merges.h"

#include <stdlib.h>

#include "checkpoint/gguf/vocabulary.h"
#include "text/tokenizer/unicode.h"

#define LONGEST_TOKEN 1024 /* bytes; every way to cut a token is tried */

struct rule {
    double score;
    const char *token;
    size_t id, cut, size;
};

struct rules {
    struct rule *items;
    size_t count, capacity;
};

/* Among equal scores SentencePiece joins the leftmost pair, so a piece grows before the next
 * starts. That matters to runs of spaces. */
static int by_priority(const void *left, const void *right) {
    const struct rule *a = left, *b = right;
    if (a->score != b->score)
        return a->score > b->score ? -1 : 1;
    if (a->cut != b->cut)
        return a->cut > b->cut ? -1 : 1;
    return (a->id > b->id) - (a->id < b->id);
}

static pare_status add_cuts(struct rules *rules, const json_t *vocab, struct rule rule) {
    char left[LONGEST_TOKEN];
    if (rule.size > sizeof left)
        return fail(PARE_UNSUPPORTED, "token %zu has %zu bytes; the limit is %d", rule.id,
                    rule.size, LONGEST_TOKEN);
    for (rule.cut = 1; rule.cut < rule.size; rule.cut++) {
        left[rule.cut - 1] = rule.token[rule.cut - 1];
        left[rule.cut] = 0;
        if (!json_object_get(vocab, left) || !json_object_get(vocab, rule.token + rule.cut))
            continue;
        TRY(RESERVE(rules->items, rules->capacity, rules->count + 1));
        rules->items[rules->count++] = rule;
    }
    return PARE_OK;
}

static pare_status list_rules(struct rules *rules, json_t *vocab, const json_t *scores,
                              const json_t *types) {
    const char *token;
    json_t *value;
    json_object_foreach(vocab, token, value) {
        size_t id = (size_t)json_integer_value(value);
        double score = json_number_value(json_array_get(scores, id));
        if (!types || json_integer_value(json_array_get(types, id)) == TOKEN_NORMAL)
            TRY(add_cuts(rules, vocab, (struct rule){score, token, id, 0, strlen(token)}));
    }
    if (rules->count)
        qsort(rules->items, rules->count, sizeof *rules->items, by_priority);
    return PARE_OK;
}

pare_status merges_from_scores(json_t *merges, json_t *vocab, const json_t *scores,
                               const json_t *types) {
    struct rules rules = {0};
    pare_status status = list_rules(&rules, vocab, scores, types);
    for (size_t i = 0; status == PARE_OK && i < rules.count; i++) {
        const struct rule *rule = &rules.items[i];
        status =
            json_push(merges, json_pack("[s% s]", rule->token, rule->cut, rule->token + rule->cut));
    }
    mem_free(rules.items);
    return status;
}

/* Zeroed, it is ready. */
struct scratch {
    struct buffer joined;
    struct tokens pieces;
    struct merger merger;
};

/* Of the first rule that makes each token. The tokenizer has checked the rules. */
static pare_status rank_tokens(float *scores, const struct vocabulary *vocabulary,
                               const json_t *merges, struct buffer *joined) {
    for (size_t rank = json_array_size(merges); rank > 0; rank--) {
        struct span left, right;
        if (merges_read_pair(&left, &right, json_array_get(merges, rank - 1)) != PARE_OK)
            continue; /* a line that gives the version */
        joined->size = 0;
        TRY(buffer_append(joined, left));
        TRY(buffer_append(joined, right));
        int32_t id = vocabulary_find(vocabulary, buffer_span(joined));
        if (id != NO_TOKEN)
            scores[id] = -(float)rank;
    }
    return PARE_OK;
}

/* A stretch of text that nothing outside it joins is merged as it would be alone. So two neighbours
 * that spell a token stay apart only if the token's own text ends as two pieces. */
static pare_status check_reachable(const struct bpe *bpe, struct scratch *scratch,
                                   struct span token) {
    struct tokens *pieces = &scratch->pieces;
    pieces->count = 0;
    for (size_t at = 0, size; at < token.size; at += size) {
        size = character_size(token.text[at]);
        int32_t id = vocabulary_find(bpe->vocabulary, span_slice(token, at, at + size));
        if (id == NO_TOKEN)
            return PARE_OK;
        TRY(tokens_append(pieces, &id, 1));
    }
    if (pieces->count)
        TRY(merges_apply(&bpe->merges, &scratch->merger, pieces, 0));
    if (pieces->count == 2)
        return fail(PARE_UNSUPPORTED, "it would join \"%.*s\" and \"%.*s\", which no merge does",
                    SPAN_QUOTED(vocabulary_text(bpe->vocabulary, pieces->ids[0])),
                    SPAN_QUOTED(vocabulary_text(bpe->vocabulary, pieces->ids[1])));
    return PARE_OK;
}

pare_status scores_from_merges(float *scores, const struct bpe *bpe, const json_t *merges) {
    const struct vocabulary *vocabulary = bpe->vocabulary;
    struct scratch scratch = {0};
    for (size_t i = 0; i < vocabulary->size; i++)
        scores[i] = -(float)(json_array_size(merges) + 1);
    pare_status status = rank_tokens(scores, vocabulary, merges, &scratch.joined);
    for (int32_t id = 0; status == PARE_OK && (size_t)id < vocabulary->size; id++) {
        const struct token *token = &vocabulary->tokens[id];
        if (token->exists && !token->special && !token->added_only)
            status = check_reachable(bpe, &scratch, vocabulary_text(vocabulary, id));
    }
    buffer_free(&scratch.joined);
    tokens_free(&scratch.pieces);
    merger_free(&scratch.merger);
    return status;
}
