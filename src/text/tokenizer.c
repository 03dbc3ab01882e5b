#include "text/tokenizer.h"

#include "base/file.h"
#include "base/utf8.h"
#include "text/tokenizer/added.h"
#include "text/tokenizer/decoder.h"
#include "text/tokenizer/encoder.h"
#include "text/tokenizer/frame.h"
#include "text/tokenizer/roles.h"
#include "text/tokenizer/settings.h"
#include "text/tokenizer/unicode.h"

struct tokenizer {
    struct arena arena;
    const char *folder;
    json_t *settings, *generation; /* only where no files hold them */
    struct vocabulary vocabulary;
    struct roles roles;
    /* In the order in which text meets them. */
    struct added_tokens added;
    struct steps normalizer, pre_tokenizer;
    struct bpe bpe;
    struct frame frame;
    struct decoder decoder;
    /* What encoding changes. */
    struct workshop normalizing;
    struct encoder encoder;
};

static pare_status read_components(struct tokenizer *t, const json_t *file) {
    const json_t *added = json_field(file, "added_tokens");
    TRY(error_within(
        bpe_read(&t->bpe, &t->vocabulary, json_field(file, "model"), json_array_size(added)),
        "model"));
    TRY(error_within(normalizer_read(&t->normalizer, &t->arena, json_field(file, "normalizer")),
                     "normalizer"));
    TRY(error_within(
        pre_tokenizer_read(&t->pre_tokenizer, &t->arena, json_field(file, "pre_tokenizer")),
        "pre_tokenizer"));
    TRY(error_within(added_tokens_read(&t->added, &t->vocabulary, &t->normalizer, added),
                     "added_tokens"));
    TRY(error_within(frame_read(&t->frame, &t->vocabulary, json_field(file, "post_processor")),
                     "post_processor"));
    return error_within(decoder_read(&t->decoder, &t->arena, json_field(file, "decoder")),
                        "decoder");
}

pare_status tokenizer_read_file(json_t **file, const char *folder) {
    char path[PATH_MAX];
    *file = NULL;
    TRY(path_join(path, folder, "tokenizer.json"));
    pare_status status = json_read_object(file, path, TOKENIZER_MAX_BYTES);
    if (status == PARE_NOT_FOUND)
        return fail(status,
                    "%s does not exist; transformers writes one with "
                    "AutoTokenizer.from_pretrained(folder).save_pretrained(folder)",
                    path);
    TRY(status);
    return settings_add_tokens(*file, folder);
}

static pare_status read_folder(struct tokenizer *tokenizer, const char *folder) {
    json_t *file;
    pare_status status = tokenizer_read_file(&file, folder);
    if (status == PARE_OK)
        status = error_within(read_components(tokenizer, file), "%s/tokenizer.json", folder);
    json_decref(file);
    TRY(status);
    return roles_read(&tokenizer->roles, &tokenizer->vocabulary, folder);
}

static pare_status read_json(struct tokenizer *tokenizer, const struct tokenizer_json *json) {
    tokenizer->settings = json_incref(json->settings);
    tokenizer->generation = json_incref(json->generation);
    TRY(error_within(read_components(tokenizer, json->file), "the tokenizer of %s", json->name));
    tokenizer->roles = roles_find(&tokenizer->vocabulary, json->settings);
    return PARE_OK;
}

static pare_status fill(struct tokenizer *tokenizer, const struct tokenizer_json *json,
                        int threads) {
    TRY(ARENA_PRINTF(&tokenizer->arena, tokenizer->folder, "%s", json->name));
    TRY(json->file ? read_json(tokenizer, json) : read_folder(tokenizer, json->name));
    return encoder_init(&tokenizer->encoder, &tokenizer->pre_tokenizer, &tokenizer->bpe, threads);
}

pare_status tokenizer_from_json(struct tokenizer **tokenizer, const struct tokenizer_json *json,
                                int threads) {
    TRY(ALLOC(*tokenizer, 1));
    pare_status status = fill(*tokenizer, json, threads);
    if (status != PARE_OK) {
        tokenizer_close(*tokenizer);
        *tokenizer = NULL;
    }
    return status;
}

pare_status tokenizer_open(struct tokenizer **tokenizer, const char *folder, int threads) {
    return tokenizer_from_json(tokenizer, &(struct tokenizer_json){.name = folder}, threads);
}

void tokenizer_close(struct tokenizer *tokenizer) {
    if (!tokenizer)
        return;
    encoder_free(&tokenizer->encoder);
    workshop_free(&tokenizer->normalizing);
    decoder_free(&tokenizer->decoder);
    frame_free(&tokenizer->frame);
    bpe_free(&tokenizer->bpe);
    steps_free(&tokenizer->pre_tokenizer);
    steps_free(&tokenizer->normalizer);
    added_tokens_free(&tokenizer->added);
    vocabulary_free(&tokenizer->vocabulary);
    json_decref(tokenizer->settings);
    json_decref(tokenizer->generation);
    arena_free(&tokenizer->arena);
    mem_free(tokenizer);
}

static pare_status encode_normalized(struct tokenizer *tokenizer, struct tokens *out,
                                     struct piece text) {
    struct added_scan scan = {.set = &tokenizer->added.normalized, .whole = text};
    for (;;) {
        int32_t id = added_scan_next(&scan, &text);
        TRY(encoder_run(&tokenizer->encoder, out, text));
        if (id == NO_TOKEN)
            return PARE_OK;
        TRY(tokens_append(out, &id, 1));
    }
}

/* A stretch lies between the added tokens that are found before normalizing. */
static pare_status encode_stretch(struct tokenizer *tokenizer, struct tokens *out,
                                  struct piece stretch) {
    const struct steps *normalizer = &tokenizer->normalizer;
    TRY(rewrite_all(&stretch, normalizer, normalizer->count, &tokenizer->normalizing));
    return encode_normalized(tokenizer, out, stretch);
}

/* Normalizing loses offsets. But however the text before a border is cut into tokens, their
 * spellings add up to the same length, so it is encoded again on its own, and measured. */
static pare_status find_border(struct tokenizer *tokenizer, struct token_border *border,
                               struct tokens *out, size_t first, struct piece before) {
    const struct token *spellings = tokenizer->vocabulary.tokens;
    size_t end = out->count, length = 0;
    if (before.span.size)
        TRY(encode_stretch(tokenizer, out, before));
    while (out->count > end)
        length += spellings[out->ids[--out->count]].size;
    for (; first < end && spellings[out->ids[first]].size <= length; first++)
        length -= spellings[out->ids[first]].size;
    border->before = first;
    border->after = first + (length && first < end);
    return PARE_OK;
}

static pare_status encode_raw(struct tokenizer *tokenizer, struct tokens *out, struct span text,
                              struct token_border *borders, size_t count) {
    struct added_scan scan = {.set = &tokenizer->added.raw,
                              .whole = {text, text.size ? character_size(text.text[0]) : 0}};
    for (size_t found = 0;;) {
        struct piece stretch;
        int32_t id = added_scan_next(&scan, &stretch);
        size_t first = out->count, start = (size_t)(stretch.span.text - text.text);
        if (text.size)
            TRY(encode_stretch(tokenizer, out, stretch));
        for (; found < count && borders[found].offset <= start + stretch.span.size; found++) {
            struct token_border *border = &borders[found];
            if (border->offset < start) /* inside the added token before */
                *border = (struct token_border){border->offset, first - 1, first};
            else if (border->offset == start + stretch.span.size)
                border->before = border->after = out->count;
            else
                TRY(find_border(tokenizer, border, out, first,
                                piece_slice(stretch, 0, border->offset - start)));
        }
        if (id == NO_TOKEN)
            return PARE_OK;
        TRY(tokens_append(out, &id, 1));
    }
}

static pare_status check_text(const char *text, size_t size) {
    size_t valid = utf8_valid_prefix(text, size);
    if (valid < size)
        return fail(PARE_BAD_INPUT, "byte %zu of the text (0x%02X) is not valid UTF-8", valid + 1,
                    (uint8_t)text[valid]);
    return PARE_OK;
}

pare_status tokenizer_encode(struct tokenizer *tokenizer, struct tokens *out, const char *text,
                             size_t size, bool special) {
    TRY(check_text(text, size));
    const struct frame *frame = &tokenizer->frame;
    if (special)
        TRY(tokens_append(out, frame->before.ids, frame->before.count));
    if (size)
        TRY(encode_raw(tokenizer, out, (struct span){text, size}, NULL, 0));
    return special ? tokens_append(out, frame->after.ids, frame->after.count) : PARE_OK;
}

pare_status tokenizer_encode_with_borders(struct tokenizer *tokenizer, struct tokens *out,
                                          const char *text, size_t size,
                                          struct token_border *borders, size_t count) {
    TRY(check_text(text, size));
    return encode_raw(tokenizer, out, (struct span){text, size}, borders, count);
}

static pare_status decode(const struct tokenizer *tokenizer, struct strings *strings,
                          struct workshop *workshop, const int32_t *ids, size_t count,
                          bool skip_special) {
    const struct vocabulary *vocabulary = &tokenizer->vocabulary;
    for (size_t i = 0; i < count; i++) {
        if (!vocabulary_has(vocabulary, ids[i]) ||
            (skip_special && vocabulary->tokens[ids[i]].special))
            continue;
        struct piece token = {.span = vocabulary_text(vocabulary, ids[i])};
        if (vocabulary->tokens[ids[i]].normalized)
            TRY(rewrite_all(&token, &tokenizer->normalizer, tokenizer->normalizer.count, workshop));
        TRY(strings_append(strings, token.span));
    }
    TRY(decoder_run(&tokenizer->decoder, strings));
    return buffer_append(&strings->text, SPAN("\0"));
}

pare_status tokenizer_decode(const struct tokenizer *tokenizer, char **text, size_t *size,
                             const int32_t *ids, size_t count, bool skip_special) {
    struct strings strings = {0};
    struct workshop workshop = {0};
    pare_status status = decode(tokenizer, &strings, &workshop, ids, count, skip_special);
    *text = NULL;
    *size = 0;
    if (status == PARE_OK) {
        *text = strings.text.text;
        *size = strings.text.size - 1;
        strings.text = (struct buffer){0};
    }
    workshop_free(&workshop);
    strings_free(&strings);
    return status;
}

size_t tokenizer_size(const struct tokenizer *tokenizer) {
    return tokenizer->vocabulary.size;
}

const char *tokenizer_folder(const struct tokenizer *tokenizer) {
    return tokenizer->folder;
}

const struct tokens *tokenizer_opening(const struct tokenizer *tokenizer) {
    return &tokenizer->frame.before;
}

const struct tokens *tokenizer_closing(const struct tokenizer *tokenizer) {
    return &tokenizer->frame.after;
}

pare_status tokenizer_open_template(struct chat_template **opened,
                                    const struct tokenizer *tokenizer) {
    return chat_template_from_settings(opened, tokenizer->settings, tokenizer->folder);
}

json_t *tokenizer_generation(const struct tokenizer *tokenizer) {
    return tokenizer->generation;
}

const struct bpe *tokenizer_bpe(const struct tokenizer *tokenizer) {
    return &tokenizer->bpe;
}

int32_t tokenizer_bos(const struct tokenizer *tokenizer) {
    return tokenizer->roles.bos;
}

int32_t tokenizer_eos(const struct tokenizer *tokenizer) {
    return tokenizer->roles.eos;
}

uint64_t tokenizer_vocabulary_hash(const struct tokenizer *tokenizer) {
    return vocabulary_hash(&tokenizer->vocabulary);
}
