#include "text/tokenizer/roles.h"

#include "text/tokenizer/settings.h"

static int32_t find_role(const struct vocabulary *vocabulary, const json_t *settings,
                         const char *key) {
    const char *text = settings_token_text(json_field(settings, key));
    return text ? vocabulary_find(vocabulary, (struct span){text, strlen(text)}) : NO_TOKEN;
}

pare_status roles_read(struct roles *roles, const struct vocabulary *vocabulary,
                       const char *folder) {
    json_t *settings;
    pare_status status = settings_read(&settings, folder);
    roles->bos = find_role(vocabulary, settings, "bos_token");
    roles->eos = find_role(vocabulary, settings, "eos_token");
    json_decref(settings);
    return status;
}
