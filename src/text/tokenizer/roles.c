#include "text/tokenizer/roles.h"

#include "base/file.h"

#define LARGEST_FILE (64 * MIB)

/* Not json_read_object: "model_max_length" is often 10^30, which is no integer to Jansson. */
static pare_status parse_settings(json_t **settings, struct span text, const char *path) {
    if (text.size > LARGEST_FILE)
        return fail(PARE_BAD_INPUT, "%s has %zu bytes; the limit for this file is %zu", path,
                    text.size, LARGEST_FILE);
    text = without_byte_order_mark(text);
    json_error_t error;
    *settings = json_loadb(text.text, text.size, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &error);
    if (!*settings)
        return fail(PARE_BAD_INPUT, "%s, line %d: not valid JSON: %s", path, error.line,
                    error.text);
    if (!json_is_object(*settings))
        return fail(PARE_BAD_INPUT, "%s must hold a JSON object", path);
    return PARE_OK;
}

static pare_status read_role(int32_t *id, const struct vocabulary *vocabulary,
                             const json_t *settings, const char *key, const char *path) {
    const json_t *value = json_field(settings, key);
    if (!value)
        return PARE_OK;
    const json_t *name = json_is_object(value) ? json_field(value, "content") : value;
    if (!json_is_string(name))
        return fail(PARE_BAD_INPUT, "%s: \"%s\" must be a string, or hold one as \"content\"", path,
                    key);
    *id = vocabulary_find(vocabulary, json_span(name));
    return PARE_OK;
}

/* Sets the roles that the file names, if it exists. */
static pare_status read_file(struct roles *roles, bool *modern, const struct vocabulary *vocabulary,
                             const char *folder, const char *name) {
    char path[PATH_MAX];
    TRY(path_join(path, folder, name));
    struct mapping file;
    pare_status status = mapping_open(&file, path);
    if (status != PARE_OK)
        return status == PARE_NOT_FOUND ? PARE_OK : status;
    json_t *settings = NULL;
    status = parse_settings(&settings, (struct span){(const char *)file.data, file.size}, path);
    if (status == PARE_OK)
        status = read_role(&roles->bos, vocabulary, settings, "bos_token", path);
    if (status == PARE_OK)
        status = read_role(&roles->eos, vocabulary, settings, "eos_token", path);
    *modern = json_field(settings, "added_tokens_decoder") != NULL;
    json_decref(settings);
    mapping_close(&file);
    return status;
}

pare_status roles_read(struct roles *roles, const struct vocabulary *vocabulary,
                       const char *folder) {
    *roles = (struct roles){NO_TOKEN, NO_TOKEN};
    /* As in transformers, the older file prevails unless the newer one lists the added tokens. */
    bool modern = false;
    TRY(read_file(roles, &modern, vocabulary, folder, "tokenizer_config.json"));
    return modern ? PARE_OK
                  : read_file(roles, &modern, vocabulary, folder, "special_tokens_map.json");
}
