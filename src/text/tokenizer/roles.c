#include "text/tokenizer/roles.h"

#include "base/file.h"

#define LARGEST_FILE (64 * MIB)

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
    json_t *settings;
    pare_status status = json_read_object(&settings, path, LARGEST_FILE);
    if (status != PARE_OK)
        return status == PARE_NOT_FOUND ? PARE_OK : status;
    status = read_role(&roles->bos, vocabulary, settings, "bos_token", path);
    if (status == PARE_OK)
        status = read_role(&roles->eos, vocabulary, settings, "eos_token", path);
    *modern = json_field(settings, "added_tokens_decoder") != NULL;
    json_decref(settings);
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
