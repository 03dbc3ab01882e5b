#include "text/tokenizer/settings.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "base/file.h"

#define LARGEST_FILE (64 * MIB)
#define CONFIG "tokenizer_config.json"
#define NUMBERED_TOKENS "added_tokens_decoder"
/* These two count only where CONFIG has no NUMBERED_TOKENS. */
#define OLD_NAMES "special_tokens_map.json"
#define OLD_TOKENS "added_tokens.json"

static const char *const role_keys[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                        "pad_token", "cls_token", "mask_token"};
static const char *const role_list_keys[] = {"additional_special_tokens", "extra_special_tokens"};

const char *settings_token_text(const json_t *token) {
    return json_text(json_is_object(token) ? json_field(token, "content") : token);
}

/* Gives NULL for an absent file. A broken link is a file that was lost, and so an error. */
static pare_status read_optional(json_t **object, const char *folder, const char *name) {
    *object = NULL;
    char path[PATH_MAX];
    TRY(path_join(path, folder, name));
    struct stat info;
    return lstat(path, &info) == 0 ? json_read_object(object, path, LARGEST_FILE) : PARE_OK;
}

static pare_status take_keys(json_t *settings, json_t *from) {
    for (size_t i = 0; i < COUNT_OF(role_keys); i++) {
        const json_t *token = json_field(from, role_keys[i]);
        if (token && !settings_token_text(token))
            return fail(PARE_BAD_INPUT, "\"%s\" must be a string, or hold one as \"content\"",
                        role_keys[i]);
    }
    const char *key;
    json_t *value;
    json_object_foreach(from, key, value) {
        TRY(json_put(settings, key, json_incref(value)));
    }
    return PARE_OK;
}

static pare_status take_file(json_t *settings, const char *folder, const char *name) {
    json_t *file;
    TRY(read_optional(&file, folder, name));
    pare_status status = take_keys(settings, file);
    json_decref(file);
    return error_within(status, "%s/%s", folder, name);
}

pare_status settings_read(json_t **settings, const char *folder) {
    *settings = json_object(); /* json_put reports a failure of this */
    TRY(take_file(*settings, folder, CONFIG));
    return json_field(*settings, NUMBERED_TOKENS) ? PARE_OK
                                                  : take_file(*settings, folder, OLD_NAMES);
}

struct numbered_token {
    json_int_t id;
    const char *text;
    const json_t *flags; /* NULL if the file gives none */
};

/* The added tokens of a tokenizer.json, while they are completed. */
struct completion {
    json_t *list, *by_text;
    const json_t *vocab;
    json_t *named; /* the tokens that have a role, by their text */
    struct numbered_token *numbered;
    size_t count, capacity;
};

/* Lists a token unless it is listed, then gives it the flags in `flags`, if that is an object. */
static pare_status list_token(struct completion *tokens, const char *text, const json_t *flags) {
    static const char *const flag_keys[] = {"special", "normalized", "single_word", "lstrip",
                                            "rstrip"};
    json_t *entry = json_object_get(tokens->by_text, text);
    bool is_new = !entry;
    if (is_new) {
        entry = json_pack("{ss}", "content", text);
        TRY(json_push(tokens->list, entry));
        TRY(json_put(tokens->by_text, text, json_incref(entry)));
    }
    for (size_t i = 0; i < COUNT_OF(flag_keys); i++) {
        bool flag = false;
        TRY(field_flag(&flag, flags, flag_keys[i]));
        if (json_field(flags, flag_keys[i]))
            TRY(json_put(entry, flag_keys[i], json_boolean(flag)));
    }
    return is_new && json_object_get(tokens->named, text) ? json_put(entry, "special", json_true())
                                                          : PARE_OK;
}

static int by_id(const void *left, const void *right) {
    const struct numbered_token *a = left, *b = right;
    return (a->id > b->id) - (a->id < b->id);
}

/* `numbered` maps ids to objects, or in an `old` file texts to ids. The ids only give the order. */
static pare_status list_numbered(struct completion *tokens, json_t *numbered, bool old) {
    const char *key;
    json_t *value;
    json_object_foreach(numbered, key, value) {
        char *end;
        struct numbered_token token = {strtoll(key, &end, 10), settings_token_text(value), value};
        if (old ? !json_is_integer(value) : (end == key || *end || !token.text))
            return fail(PARE_BAD_INPUT, "the added token \"%.80s\" needs an id and a text", key);
        if (old)
            token = (struct numbered_token){json_integer_value(value), key, NULL};
        TRY(RESERVE(tokens->numbered, tokens->capacity, tokens->count + 1));
        tokens->numbered[tokens->count++] = token;
    }
    if (tokens->count)
        qsort(tokens->numbered, tokens->count, sizeof *tokens->numbered, by_id);
    for (size_t i = 0; i < tokens->count; i++) {
        const struct numbered_token *token = &tokens->numbered[i];
        TRY(error_within(list_token(tokens, token->text, token->flags), "%.80s", token->text));
    }
    return PARE_OK;
}

static pare_status file_by_text(json_t *by_text, json_t *token) {
    const char *text = settings_token_text(token);
    return text ? json_put(by_text, text, json_incref(token)) : PARE_OK;
}

static pare_status file_each_by_text(json_t *by_text, const json_t *list) {
    for (size_t i = 0; i < json_array_size(list); i++)
        TRY(file_by_text(by_text, json_array_get(list, i)));
    return PARE_OK;
}

/* transformers would give a name outside the vocabulary a new id, which no model was trained on. */
static pare_status list_named(struct completion *tokens) {
    const char *text;
    json_t *token;
    json_object_foreach(tokens->named, text, token) {
        if (json_object_get(tokens->vocab, text) && !json_object_get(tokens->by_text, text))
            TRY(error_within(list_token(tokens, text, token), "%.80s", text));
    }
    return PARE_OK;
}

static pare_status complete(struct completion *tokens, const json_t *settings, const char *folder) {
    TRY(file_each_by_text(tokens->by_text, tokens->list));
    for (size_t i = 0; i < COUNT_OF(role_keys); i++)
        TRY(file_by_text(tokens->named, json_field(settings, role_keys[i])));
    for (size_t i = 0; i < COUNT_OF(role_list_keys); i++)
        TRY(file_each_by_text(tokens->named, json_field(settings, role_list_keys[i])));

    json_t *numbered = json_incref(json_field(settings, NUMBERED_TOKENS));
    bool old = !numbered;
    if (old)
        TRY(read_optional(&numbered, folder, OLD_TOKENS));
    pare_status status = list_numbered(tokens, numbered, old);
    json_decref(numbered);
    TRY(error_within(status, "%s/%s", folder, old ? OLD_TOKENS : CONFIG));
    return error_within(list_named(tokens), "the special tokens of %s", folder);
}

pare_status settings_add_tokens(json_t *file, const char *folder) {
    if (!json_field(file, "added_tokens"))
        TRY(json_put(file, "added_tokens", json_array()));
    json_t *list = json_field(file, "added_tokens");
    if (!json_is_array(list))
        return PARE_OK; /* its reader refuses it */
    struct completion tokens = {.list = list,
                                .by_text = json_object(),
                                .vocab = json_field(json_field(file, "model"), "vocab"),
                                .named = json_object()};
    json_t *settings;
    pare_status status = settings_read(&settings, folder);
    if (status == PARE_OK)
        status = complete(&tokens, settings, folder);
    json_decref(settings);
    json_decref(tokens.by_text);
    json_decref(tokens.named);
    mem_free(tokens.numbered);
    return status;
}
