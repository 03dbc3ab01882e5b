/* From a file's keys to the tokenizer files that Hugging Face would give the model. */
#include "checkpoint/gguf/file.h"
#include "checkpoint/gguf/gguf.h"
#include "checkpoint/gguf/spm_merges.h"
#include "checkpoint/gguf/vocabulary.h"

/* json_put reports a failure to make any of these. */
struct derivation {
    json_t *keys;
    json_t *file, *settings, *generation; /* tokenizer.json, and the two configs */
    json_t *model, *vocab;                /* within `file` */
    const json_t *tokens, *types;
    bool is_sentencepiece;
};

static bool read_flag(const struct derivation *d, const char *key, bool otherwise) {
    return json_field(d->keys, key) ? json_is_true(json_field(d->keys, key)) : otherwise;
}

/* NO_TOKEN unless the key, or SentencePiece's default for it, names a token. */
static json_int_t read_id(const struct derivation *d, const char *key, json_int_t usual) {
    const json_t *value = json_field(d->keys, key);
    json_int_t id = json_is_integer(value) ? json_integer_value(value)
                    : d->is_sentencepiece  ? usual
                                           : NO_TOKEN;
    return id >= 0 && (size_t)id < json_array_size(d->tokens) ? id : NO_TOKEN;
}

static json_t *token_text(const struct derivation *d, json_int_t id) {
    return id == NO_TOKEN ? NULL : json_array_get(d->tokens, (size_t)id);
}

static pare_status add_token(const struct derivation *d, json_t *added, json_int_t id) {
    const char *text = json_text(token_text(d, id));
    json_int_t type = json_integer_value(json_array_get(d->types, (size_t)id));
    if (!text || !*text ||
        (type == TOKEN_UNUSED && strncmp(text, PADDING_PREFIX, strlen(PADDING_PREFIX)) == 0))
        return PARE_OK;
    if (json_object_get(d->vocab, text))
        return fail(PARE_BAD_INPUT, "the token \"%.80s\" appears twice; the file is damaged", text);
    TRY(json_put(d->vocab, text, json_integer(id)));
    bool special = type == TOKEN_CONTROL || type == TOKEN_UNKNOWN;
    if (!special && type != TOKEN_USER_DEFINED)
        return PARE_OK;
    return json_push(added, json_pack("{sI ss sb sb sb sb sb}", "id", id, "content", text,
                                      "single_word", false, "lstrip", false, "rstrip", false,
                                      "normalized", false, "special", special));
}

static pare_status derive_vocabulary(struct derivation *d) {
    d->tokens = json_field(d->keys, "ggml.tokens");
    d->types = json_field(d->keys, "ggml.token_type");
    size_t count = json_array_size(d->tokens);
    if (!json_is_string(json_array_get(d->tokens, 0)) ||
        (d->types && json_array_size(d->types) != count))
        return fail(PARE_BAD_INPUT, "tokenizer.ggml.tokens must list the tokens, and token_type as "
                                    "many types; the file is damaged");
    json_t *added = json_array();
    TRY(json_put(d->file, "added_tokens", added));
    TRY(json_put(d->file, "model", d->model = json_pack("{ss}", "type", "BPE")));
    TRY(json_put(d->model, "vocab", d->vocab = json_object()));
    for (size_t id = 0; id < count; id++)
        TRY(add_token(d, added, (json_int_t)id));
    return PARE_OK;
}

static json_t *byte_level(bool use_regex) {
    return json_pack("{ss sb sb sb}", "type", "ByteLevel", "add_prefix_space", false,
                     "trim_offsets", true, "use_regex", use_regex);
}

static pare_status derive_byte_level(const struct derivation *d, bool *adds_bos) {
    const char *name = json_text(json_field(d->keys, "ggml.pre"));
    const struct splitter *splitter = splitter_by_name(name);
    if (!splitter)
        return fail(PARE_UNSUPPORTED,
                    "pare does not know the tokenizer.ggml.pre '%.80s'; put the model's "
                    "tokenizer.json in a folder with this file, and name the folder",
                    name ? name : "default");
    *adds_bos = splitter->adds_bos;
    json_t *parts = json_array(), *merges = json_field(d->keys, "ggml.merges");
    TRY(json_put(d->file, "pre_tokenizer",
                 json_pack("{ss so}", "type", "Sequence", "pretokenizers", parts)));
    if (splitter->isolates_digits)
        TRY(json_push(parts, json_pack("{ss sb}", "type", "Digits", "individual_digits", true)));
    if (splitter->pattern)
        TRY(json_push(parts,
                      json_pack("{ss s{ss} ss sb}", "type", "Split", "pattern", "Regex",
                                splitter->pattern, "behavior", "Isolated", "invert", false)));
    TRY(json_push(parts, byte_level(!splitter->pattern)));
    TRY(json_put(d->file, "decoder", byte_level(true)));
    TRY(json_put(d->model, "ignore_merges", json_boolean(splitter->ignores_merges)));
    if (!json_is_array(merges))
        return fail(PARE_BAD_INPUT, "the key tokenizer.ggml.merges is missing");
    return json_put(d->model, "merges", json_incref(merges));
}

static json_t *replacement(const char *from, const char *to) {
    return json_pack("{ss s{ss} ss}", "type", "Replace", "pattern", "String", from, "content", to);
}

static pare_status derive_sentencepiece(const struct derivation *d) {
    bool prefixes = read_flag(d, "ggml.add_space_prefix", true);
    json_t *normalizers = json_array();
    TRY(json_put(d->file, "normalizer",
                 json_pack("{ss so}", "type", "Sequence", "normalizers", normalizers)));
    if (prefixes)
        TRY(json_push(normalizers, json_pack("{ss ss}", "type", "Prepend", "prepend", SPACE_MARK)));
    TRY(json_push(normalizers, replacement(" ", SPACE_MARK)));
    TRY(json_put(d->file, "decoder",
                 json_pack("{ss s[o {ss} {ss} {ss ss si si}]}", "type", "Sequence", "decoders",
                           replacement(SPACE_MARK, " "), "type", "ByteFallback", "type", "Fuse",
                           "type", "Strip", "content", " ", "start", prefixes, "stop", 0)));
    TRY(json_put(d->model, "byte_fallback", json_true()));
    json_t *unknown = token_text(d, read_id(d, "ggml.unknown_token_id", 0));
    TRY(json_put(d->model, "unk_token", unknown ? json_incref(unknown) : json_null()));
    json_t *merges = json_array();
    TRY(json_put(d->model, "merges", merges));
    return merges_from_scores(merges, d->vocab, json_field(d->keys, "ggml.scores"), d->types);
}

static pare_status add_to_frame(const struct derivation *d, json_t *frame, json_int_t id) {
    const char *text = json_text(token_text(d, id));
    if (!text)
        return fail(PARE_BAD_INPUT, "add_bos_token or add_eos_token is set, but no such token is");
    TRY(json_put(json_field(frame, "special_tokens"), text,
                 json_pack("{ss s[I] s[s]}", "id", text, "ids", id, "tokens", text)));
    return json_push(json_field(frame, "single"),
                     json_pack("{s{ss si}}", "SpecialToken", "id", text, "type_id", 0));
}

static json_t *sequence(const char *id, int type) {
    return json_pack("{s{ss si}}", "Sequence", "id", id, "type_id", type);
}

static pare_status derive_frame(const struct derivation *d, bool adds_bos) {
    json_t *frame = json_pack("{ss s[] s[oo] s{}}", "type", "TemplateProcessing", "single", "pair",
                              sequence("A", 0), sequence("B", 1), "special_tokens");
    TRY(json_put(d->file, "post_processor", frame));
    if (read_flag(d, "ggml.add_bos_token", adds_bos))
        TRY(add_to_frame(d, frame, read_id(d, "ggml.bos_token_id", 1)));
    TRY(json_push(json_field(frame, "single"), sequence("A", 0)));
    if (read_flag(d, "ggml.add_eos_token", false))
        TRY(add_to_frame(d, frame, read_id(d, "ggml.eos_token_id", 2)));
    return PARE_OK;
}

static pare_status derive_settings(const struct derivation *d) {
    static const struct {
        const char *name, *key;
        json_int_t usual;
    } roles[] = {{"bos_token", "ggml.bos_token_id", 1},
                 {"eos_token", "ggml.eos_token_id", 2},
                 {"unk_token", "ggml.unknown_token_id", 0},
                 {"pad_token", "ggml.padding_token_id", NO_TOKEN}};
    for (size_t i = 0; i < COUNT_OF(roles); i++) {
        json_t *text = token_text(d, read_id(d, roles[i].key, roles[i].usual));
        if (text)
            TRY(json_put(d->settings, roles[i].name, json_incref(text)));
    }
    json_t *plain = json_field(d->keys, "chat_template");
    json_t *for_tools = json_field(d->keys, "chat_template.tool_use");
    if (!plain)
        return PARE_OK;
    return json_put(d->settings, "chat_template",
                    for_tools ? json_pack("[{ss sO} {ss sO}]", "name", "default", "template", plain,
                                          "name", "tool_use", "template", for_tools)
                              : json_incref(plain));
}

static pare_status add_stop(json_t *stops, json_int_t id) {
    for (size_t i = 0; i < json_array_size(stops); i++)
        if (json_integer_value(json_array_get(stops, i)) == id)
            return PARE_OK;
    return id == NO_TOKEN ? PARE_OK : json_push(stops, json_integer(id));
}

static pare_status derive_stops(const struct derivation *d) {
    json_t *stops = json_array();
    TRY(json_put(d->generation, "eos_token_id", stops));
    TRY(add_stop(stops, read_id(d, "ggml.eos_token_id", 2)));
    TRY(add_stop(stops, read_id(d, "ggml.eom_token_id", NO_TOKEN)));
    TRY(add_stop(stops, read_id(d, "ggml.eot_token_id", NO_TOKEN)));
    for (const char *const *text = well_known_stops; *text; text++)
        if (json_object_get(d->vocab, *text))
            TRY(add_stop(stops, json_integer_value(json_object_get(d->vocab, *text))));
    if (!json_array_size(stops))
        json_object_del(d->generation, "eos_token_id");
    return PARE_OK;
}

static pare_status derive_steps(const struct derivation *d) {
    const json_t *model = json_field(d->keys, "ggml.model");
    bool adds_bos = d->is_sentencepiece;
    if (!d->is_sentencepiece && !json_is_text(model, BYTE_LEVEL_MODEL))
        return fail(
            PARE_UNSUPPORTED,
            "the tokenizer.ggml.model '%.80s' is not supported; pare knows " BYTE_LEVEL_MODEL
            " and " SENTENCEPIECE_MODEL,
            json_text(model) ? json_text(model) : "none");
    TRY(d->is_sentencepiece ? derive_sentencepiece(d) : derive_byte_level(d, &adds_bos));
    return derive_frame(d, adds_bos);
}

static pare_status derive_all(struct derivation *d, const struct gguf_file *file,
                              const char *replacement) {
    d->file = json_pack("{ss}", "version", "1.0");
    d->settings = json_pack("{ss}", "tokenizer_class", "PreTrainedTokenizerFast");
    d->generation = json_object();
    TRY(gguf_file_keys(&d->keys, file, TOKENIZER_PREFIX));
    d->is_sentencepiece = json_is_text(json_field(d->keys, "ggml.model"), SENTENCEPIECE_MODEL);
    TRY(derive_vocabulary(d));
    TRY(derive_settings(d));
    TRY(derive_stops(d));
    if (!*replacement)
        return derive_steps(d);
    json_decref(d->file);
    d->file = NULL;
    return json_read_object(&d->file, replacement, TOKENIZER_MAX_BYTES);
}

/* `d` comes zeroed, and is to be freed on failure too. */
static pare_status derive(struct derivation *d, const struct gguf_companions *source) {
    struct gguf_file file = {0};
    pare_status status = gguf_file_open(&file, source->path);
    if (status == PARE_OK)
        status = error_within(derive_all(d, &file, source->replacement), "%s", source->path);
    gguf_file_close(&file);
    return status;
}

static void derivation_free(struct derivation *d) {
    json_decref(d->keys);
    json_decref(d->file);
    json_decref(d->settings);
    json_decref(d->generation);
}

pare_status gguf_open_tokenizer(struct tokenizer **tokenizer, const struct gguf_companions *source,
                                int threads) {
    struct derivation d = {0};
    pare_status status = derive(&d, source);
    if (status == PARE_OK)
        status = tokenizer_from_json(
            tokenizer, &(struct tokenizer_json){source->path, d.file, d.settings, d.generation},
            threads);
    derivation_free(&d);
    return status;
}

static pare_status write_into(const char *folder, const char *name, const json_t *contents) {
    char path[PATH_MAX];
    TRY(path_join(path, folder, name));
    return json_write(path, contents);
}

pare_status gguf_write_companions(const char *folder, const struct gguf_companions *source) {
    struct derivation d = {0};
    pare_status status = derive(&d, source);
    if (status == PARE_OK)
        status = write_into(folder, "tokenizer.json", d.file);
    if (status == PARE_OK)
        status = write_into(folder, "tokenizer_config.json", d.settings);
    if (status == PARE_OK)
        status = write_into(folder, "generation_config.json", d.generation);
    derivation_free(&d);
    return status;
}
