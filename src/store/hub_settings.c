#include "store/hub_settings.h"

#include <ctype.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/size.h"

enum {
    DEFAULT_TIMEOUT_SECONDS = 30,
    MAX_TIMEOUT_SECONDS = 86400,
};

/* An empty variable counts as unset. */
static const char *variable(const char *name, const char *otherwise) {
    const char *value = getenv(name);
    return value && *value ? value : otherwise;
}

static pare_status expand_home(char path[static PATH_MAX], const char *name) {
    if (name[0] != '~' || (name[1] && name[1] != '/'))
        return path_format(path, "%s", name);
    const char *home = variable("HOME", NULL);
    struct passwd account, *found = NULL;
    char strings[PATH_MAX];
    if (!home && getpwuid_r(getuid(), &account, strings, sizeof strings, &found) == 0 && found)
        home = account.pw_dir;
    if (!home)
        return fail(PARE_NOT_FOUND, "this user has no home folder for downloads; set HF_HOME");
    return path_format(path, "%s%s", home, name + 1);
}

/* The path that the user chose, or else `name` in Hugging Face's home folder. */
static pare_status choose_path(char path[static PATH_MAX], const char *chosen, const char *name) {
    if (chosen)
        return expand_home(path, chosen);
    char usual[PATH_MAX];
    const char *home = variable("HF_HOME", NULL);
    TRY(home ? path_join(usual, home, name)
             : path_format(usual, "%s/huggingface/%s", variable("XDG_CACHE_HOME", "~/.cache"),
                           name));
    return expand_home(path, usual);
}

static pare_status keep_token(struct hub_settings *settings, const char *text, size_t size,
                              const char *source) {
    while (size && isspace((unsigned char)text[size - 1]))
        size--;
    while (size && isspace((unsigned char)*text))
        text++, size--;
    bool valid = size < sizeof settings->token;
    for (size_t i = 0; valid && i < size; i++)
        valid = text[i] > ' ' && text[i] <= '~';
    if (!valid)
        return fail(PARE_BAD_INPUT, "%s must hold an access token and nothing else", source);
    memcpy(settings->token, text, size);
    settings->token[size] = '\0';
    return PARE_OK;
}

static pare_status read_token(struct hub_settings *settings) {
    const char *text = variable("HF_TOKEN", variable("HUGGING_FACE_HUB_TOKEN", NULL));
    if (text)
        return keep_token(settings, text, strlen(text), "HF_TOKEN");
    /* In a shared HF_HOME, the file may be someone else's and unreadable. */
    char path[PATH_MAX];
    if (choose_path(path, variable("HF_TOKEN_PATH", NULL), "token") != PARE_OK ||
        !path_is_file(path) || access(path, R_OK) != 0)
        return PARE_OK;
    struct mapping file;
    TRY(mapping_open(&file, path));
    pare_status status = keep_token(settings, (const char *)file.data, file.size, path);
    mapping_close(&file);
    return status;
}

static bool is_true(const char *text) {
    static const char *const spellings[] = {"1", "on", "yes", "true"};
    for (size_t i = 0; i < COUNT_OF(spellings); i++)
        if (strcasecmp(text, spellings[i]) == 0)
            return true;
    return false;
}

pare_status hub_settings_read(struct hub_settings *settings) {
    *settings = (struct hub_settings){
        .offline = is_true(variable("HF_HUB_OFFLINE", variable("TRANSFORMERS_OFFLINE", ""))),
        .ca_bundle = variable("SSL_CERT_FILE",
                              variable("REQUESTS_CA_BUNDLE", variable("CURL_CA_BUNDLE", NULL))),
    };
    long seconds = strtol(variable("HF_HUB_DOWNLOAD_TIMEOUT", ""), NULL, 10);
    settings->timeout_seconds = seconds > 0 ? (long)size_min((size_t)seconds, MAX_TIMEOUT_SECONDS)
                                            : DEFAULT_TIMEOUT_SECONDS;

    char *endpoint = settings->endpoint;
    TRY(path_format(endpoint, "%s", variable("HF_ENDPOINT", "https://huggingface.co")));
    for (size_t end = strlen(endpoint); end && endpoint[end - 1] == '/'; end--)
        endpoint[end - 1] = '\0';

    TRY(choose_path(settings->cache,
                    variable("HF_HUB_CACHE", variable("HUGGINGFACE_HUB_CACHE", NULL)), "hub"));
    return settings->offline ? PARE_OK : read_token(settings);
}
