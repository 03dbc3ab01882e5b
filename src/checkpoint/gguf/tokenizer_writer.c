/* From tokenizer.json to a file's keys. llama.cpp does not run that file's steps: it has a few
 * tokenizers built in, and the steps must be those of one of them. */
#include <stdio.h>

#include "checkpoint/gguf/keys.h"
#include "checkpoint/gguf/spm_merges.h"
#include "checkpoint/gguf/vocabulary.h"
#include "text/chat_template.h"
#include "text/tokenizer/settings.h"

/* Zeroed, it may be freed. */
struct conversion {
    struct header *header;
    const struct gguf_model *model;
    const struct bpe *bpe;
    json_t *file, *settings, *templates;
    struct parts normalizer, pre_tokenizer;
    int32_t *types;
    float *scores;
    struct buffer rule;
};

static bool has_flag(const json_t *part, const char *key, bool otherwise) {
    return json_field(part, key) ? json_is_true(json_field(part, key)) : otherwise;
}

static const json_t *merges_of(const struct conversion *c) {
    return json_field(json_field(c->file, "model"), "merges");
}

static const struct splitter *find_splitter(const struct conversion *c) {
    const struct parts *parts = &c->pre_tokenizer;
    const json_t *first = parts->items[0], *last = parts->items[parts->count - 1];
    struct splitter wanted = {.ignores_merges = c->bpe->ignore_merges};
    if (part_is(first, "Split") && json_is_text(json_field(first, "behavior"), "Isolated") &&
        !has_flag(first, "invert", false))
        wanted.pattern = json_text(json_field(json_field(first, "pattern"), "Regex"));
    wanted.isolates_digits =
        part_is(first, "Digits") && has_flag(first, "individual_digits", false);
    bool fits = parts->count == (wanted.pattern || wanted.isolates_digits ? 2 : 1) &&
                !has_flag(last, "add_prefix_space", true) &&
                has_flag(last, "use_regex", true) == !wanted.pattern;
    return fits ? splitter_like(&wanted) : NULL;
}

static pare_status add_merges(struct conversion *c) {
    const json_t *merges = merges_of(c);
    size_t first = span_starts_with(json_span(json_array_get(merges, 0)), SPAN("#version"));
    header_array(c->header, "ggml.merges", GGUF_STRING, json_array_size(merges) - first);
    for (size_t i = first; i < json_array_size(merges); i++) {
        struct span left, right;
        TRY(merges_read_pair(&left, &right, json_array_get(merges, i)));
        c->rule.size = 0;
        TRY(buffer_append(&c->rule, left));
        TRY(buffer_append(&c->rule, SPAN(" ")));
        TRY(buffer_append(&c->rule, right));
        header_add_text(c->header, buffer_span(&c->rule));
    }
    return PARE_OK;
}

static pare_status add_byte_level(struct conversion *c) {
    const struct splitter *splitter = find_splitter(c);
    if (!splitter)
        return fail(PARE_UNSUPPORTED, "its pre_tokenizer, with its ignore_merges, is not that of "
                                      "GPT-2, SmolLM, Llama 3, Qwen or Tekken");
    for (size_t i = 0; i < c->normalizer.count; i++)
        if (!part_is(c->normalizer.items[i], "NFC"))
            return fail(PARE_UNSUPPORTED, "it has no normalizer of the type %.80s",
                        part_type(c->normalizer.items[i]));
    if (c->normalizer.count)
        header_caveat(c->header, "llama.cpp does not normalize text to NFC as this tokenizer does, "
                                 "so text with loose combining marks gets other ids");
    header_name(c->header, "ggml.model", BYTE_LEVEL_MODEL);
    header_name(c->header, "ggml.pre", splitter->names[0]);
    return add_merges(c);
}

static bool marks_spaces(const json_t *part) {
    return part_is(part, "Replace") && json_is_text(json_field(part, "content"), SPACE_MARK) &&
           json_is_text(json_field(json_field(part, "pattern"), "String"), " ");
}

/* Older files mark spaces in the normalizer, as llama.cpp does. Newer ones use Metaspace. */
static pare_status read_space_prefix(bool *prefixes, const struct conversion *c) {
    const struct parts *old = &c->normalizer;
    const json_t *part = c->pre_tokenizer.count == 1 ? c->pre_tokenizer.items[0] : NULL;
    *prefixes = old->count == 2 && part_is(old->items[0], "Prepend") &&
                json_is_text(json_field(old->items[0], "prepend"), SPACE_MARK);
    /* Gemma's splits at spaces, of which none are left by then. */
    bool is_idle = part && part_is(part, "Split") && !has_flag(part, "invert", false) &&
                   json_is_text(json_field(json_field(part, "pattern"), "String"), " ");
    if ((!c->pre_tokenizer.count || is_idle) && old->count == (*prefixes ? 2 : 1) &&
        marks_spaces(old->items[old->count - 1]))
        return PARE_OK;
    if (old->count || !part || !part_is(part, "Metaspace") || has_flag(part, "split", true) ||
        !json_is_text(json_field(part, "replacement"), SPACE_MARK))
        return fail(PARE_UNSUPPORTED,
                    "it is not byte-level, and does not mark spaces as SentencePiece does");
    *prefixes = has_flag(part, "add_prefix_space", true) &&
                !json_is_text(json_field(part, "prepend_scheme"), "never");
    if (*prefixes)
        header_caveat(c->header, "llama.cpp puts a space before every text and after every special "
                                 "token, even where this tokenizer would put none");
    return PARE_OK;
}

/* Such a token is searched for with the normalizer's space before it. */
static bool has_prefixed_token(const struct conversion *c) {
    const struct vocabulary *vocabulary = c->bpe->vocabulary;
    bool found = false;
    for (size_t id = 0; id < vocabulary->size; id++)
        found |= vocabulary->tokens[id].normalized;
    return found && c->normalizer.count && part_is(c->normalizer.items[0], "Prepend");
}

static pare_status add_sentencepiece(struct conversion *c) {
    bool prefixes;
    TRY(read_space_prefix(&prefixes, c));
    if (c->bpe->ignore_merges)
        return fail(PARE_UNSUPPORTED, "its SentencePiece has no ignore_merges");
    for (size_t byte = 0; byte < COUNT_OF(c->bpe->byte_ids); byte++) {
        if (c->bpe->byte_ids[byte] == NO_TOKEN)
            return fail(PARE_UNSUPPORTED, "it needs byte_fallback, and a token <0x%02zX>", byte);
        c->types[c->bpe->byte_ids[byte]] = TOKEN_BYTE;
    }
    if (has_prefixed_token(c))
        header_caveat(c->header, "this tokenizer finds its normalized added tokens only after a "
                                 "space, but llama.cpp finds them anywhere");
    TRY(ALLOC(c->scores, size_max(c->model->vocabulary, c->bpe->vocabulary->size)));
    TRY(scores_from_merges(c->scores, c->bpe, merges_of(c)));
    header_name(c->header, "ggml.model", SENTENCEPIECE_MODEL);
    header_name(c->header, "ggml.pre", "default");
    header_bool(c->header, "ggml.add_space_prefix", prefixes);
    header_array(c->header, "ggml.scores", GGUF_F32, c->model->vocabulary);
    header_add_bytes(c->header, c->scores, c->model->vocabulary * sizeof *c->scores);
    return PARE_OK;
}

static pare_status find_types(struct conversion *c) {
    const struct vocabulary *vocabulary = c->bpe->vocabulary;
    const json_t *added = json_field(c->file, "added_tokens");
    TRY(ALLOC(c->types, size_max(c->model->vocabulary, vocabulary->size)));
    for (size_t id = 0; id < c->model->vocabulary; id++)
        c->types[id] = vocabulary_has(vocabulary, (json_int_t)id) ? TOKEN_NORMAL : TOKEN_UNUSED;
    for (size_t i = 0; i < json_array_size(added); i++) {
        const json_t *entry = json_array_get(added, i);
        struct span text = json_span(json_field(entry, "content"));
        int32_t id = vocabulary_find(vocabulary, text);
        if (has_flag(entry, "lstrip", false) || has_flag(entry, "rstrip", false) ||
            has_flag(entry, "single_word", false))
            return fail(PARE_UNSUPPORTED,
                        "it has no lstrip, rstrip or single_word for the token \"%.*s\"",
                        SPAN_QUOTED(text));
        /* Gemma adds its runs of spaces, whose marks llama.cpp would then take for text. */
        bool is_spaces = id != NO_TOKEN && !vocabulary->tokens[id].special &&
                         !vocabulary->tokens[id].added_only &&
                         span_starts_with(text, SPAN(SPACE_MARK));
        if (id != NO_TOKEN && !is_spaces)
            c->types[id] = id == c->bpe->unknown            ? TOKEN_UNKNOWN
                           : vocabulary->tokens[id].special ? TOKEN_CONTROL
                                                            : TOKEN_USER_DEFINED;
    }
    return PARE_OK;
}

/* llama.cpp wants a token for every row of the embedding. */
static void add_tokens(const struct conversion *c) {
    size_t count = c->model->vocabulary;
    header_array(c->header, "ggml.tokens", GGUF_STRING, count);
    for (size_t id = 0; id < count; id++) {
        char padding[32];
        struct span text = {padding, 0};
        if (c->types[id] == TOKEN_UNUSED)
            text.size = (size_t)snprintf(padding, sizeof padding, PADDING_PREFIX "%zu]", id);
        else
            text = vocabulary_text(c->bpe->vocabulary, (int32_t)id);
        header_add_text(c->header, text);
    }
    header_array(c->header, "ggml.token_type", GGUF_I32, count);
    header_add_bytes(c->header, c->types, count * sizeof *c->types);
}

static void add_id(const struct conversion *c, const char *key, int32_t id) {
    if (id != NO_TOKEN)
        header_u32(c->header, key, (size_t)id);
}

static int32_t find_token(const struct conversion *c, const char *text) {
    return text ? vocabulary_find(c->bpe->vocabulary, (struct span){text, strlen(text)}) : NO_TOKEN;
}

static bool needs_key(const struct conversion *c, size_t index) {
    const int32_t *stops = c->model->stops->ids;
    for (size_t i = 0; i < index; i++)
        if (stops[i] == stops[index])
            return false;
    for (const char *const *text = well_known_stops; index && *text; text++)
        if (find_token(c, *text) == stops[index])
            return false;
    return true;
}

/* The key for the end of a turn comes last, since llama.cpp also writes that token itself. */
static void add_stops(const struct conversion *c) {
    static const char *const keys[] = {"ggml.eos_token_id", "ggml.eom_token_id",
                                       "ggml.eot_token_id"};
    size_t used = 0;
    for (size_t i = 0; i < c->model->stops->count; i++)
        if (needs_key(c, i) && used++ < COUNT_OF(keys))
            add_id(c, keys[used - 1], c->model->stops->ids[i]);
    if (used > COUNT_OF(keys))
        header_caveat(c->header, "GGUF has keys for three stop tokens; llama.cpp will not stop at "
                                 "this model's others");
}

static pare_status add_roles(const struct conversion *c) {
    const struct gguf_model *model = c->model;
    const struct tokens *before = tokenizer_opening(model->tokenizer);
    const struct tokens *after = tokenizer_closing(model->tokenizer);
    if (before->count > 1 || after->count > 1 ||
        (after->count && (!model->stops->count || after->ids[0] != model->stops->ids[0])))
        return fail(PARE_UNSUPPORTED, "it puts no more than BOS and EOS around a text");
    add_id(c, "ggml.bos_token_id", before->count ? before->ids[0] : model->bos);
    add_stops(c);
    int32_t unknown = find_token(c, settings_token_text(json_field(c->settings, "unk_token")));
    add_id(c, "ggml.unknown_token_id", unknown == NO_TOKEN ? c->bpe->unknown : unknown);
    add_id(c, "ggml.padding_token_id",
           find_token(c, settings_token_text(json_field(c->settings, "pad_token"))));
    header_bool(c->header, "ggml.add_bos_token", before->count);
    header_bool(c->header, "ggml.add_eos_token", after->count);
    return PARE_OK;
}

static void add_templates(const struct conversion *c) {
    const json_t *plain = json_field(c->templates, "default");
    const json_t *for_tools = json_field(c->templates, "tool_use");
    if (plain)
        header_text(c->header, "chat_template", json_span(plain));
    if (!for_tools)
        return;
    header_text(c->header, "chat_template.tool_use", json_span(for_tools));
    header_array(c->header, "chat_templates", GGUF_STRING, 1);
    header_add_text(c->header, SPAN("tool_use"));
}

static pare_status convert(struct conversion *c) {
    const struct parts *steps = &c->pre_tokenizer;
    TRY(find_types(c));
    bool is_byte_level = steps->count && part_is(steps->items[steps->count - 1], "ByteLevel");
    TRY(is_byte_level ? add_byte_level(c) : add_sentencepiece(c));
    add_tokens(c);
    add_templates(c);
    return add_roles(c);
}

static pare_status read_and_convert(struct conversion *c, const char *folder) {
    /* The text-only Gemma 3 has a token for images, and no row for it. */
    size_t needed = c->bpe->vocabulary->size;
    while (needed > c->model->vocabulary && c->bpe->vocabulary->tokens[needed - 1].special)
        needed--;
    if (needed < c->bpe->vocabulary->size)
        header_caveat(c->header,
                      "the file leaves out special tokens that the model has no rows for");
    if (needed > c->model->vocabulary)
        return fail(PARE_BAD_INPUT,
                    "%s has %zu tokens but only %zu rows of embedding, and GGUF needs a row for "
                    "each; remove the tokens that the model lacks",
                    folder, c->bpe->vocabulary->size, c->model->vocabulary);
    TRY(tokenizer_read_file(&c->file, folder));
    TRY(settings_read(&c->settings, folder));
    TRY(chat_template_sources(&c->templates, c->settings, folder));
    TRY(parts_flatten(&c->normalizer, json_field(c->file, "normalizer"), "normalizers"));
    TRY(parts_flatten(&c->pre_tokenizer, json_field(c->file, "pre_tokenizer"), "pretokenizers"));
    return error_within(convert(c),
                        "choose another layout than gguf, since llama.cpp would not tokenize as "
                        "%s/tokenizer.json does",
                        folder);
}

pare_status add_tokenizer_keys(struct header *header, const struct gguf_model *model) {
    struct conversion c = {
        .header = header, .model = model, .bpe = tokenizer_bpe(model->tokenizer)};
    header->prefix = TOKENIZER_PREFIX;
    pare_status status = read_and_convert(&c, tokenizer_folder(model->tokenizer));
    json_decref(c.file);
    json_decref(c.settings);
    json_decref(c.templates);
    mem_free(c.types);
    mem_free(c.scores);
    buffer_free(&c.rule);
    return status;
}
