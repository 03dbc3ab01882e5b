#include "text/tokenizer/roles.h"

#include "text/tokenizer/settings.h"

static int32_t find_role(const struct vocabulary *vocabulary, const json_t *settings,
                         const char *key) {
    const char *text = settings_token_text(json_field(settings, key));
    return text ? vocabulary_find(vocabulary, (struct span){text, strlen(text)}) : NO_TOKEN;
}

struct roles roles_find(const struct vocabulary *vocabulary, const json_t *settings) {
    return (struct roles){find_role(vocabulary, settings, "bos_token"),
                          find_role(vocabulary, settings, "eos_token")};
}

pare_status roles_read(struct roles *roles, const struct vocabulary *vocabulary,
                       const char *folder) {
    json_t *settings;
    pare_status status = settings_read(&settings, folder);
    *roles = roles_find(vocabulary, settings);
    json_decref(settings);
    return status;
}
