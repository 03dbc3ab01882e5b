#include "store/model_files.h"

#include <fnmatch.h>
#include <string.h>

#include "base/size.h"
#include "store/folder.h"

#define GGUF_PATTERN "*.[gG][gG][uU][fF]"

bool is_companion(const char *path) {
    static const char templates[] = TEMPLATE_FOLDER "/*.jinja";
    static const char *const patterns[] = {
        "tokenizer*",
        "special_tokens_map.json",
        "added_tokens.json",
        "vocab.*",
        "merges.txt",
        "tekken.json",
        "*.tiktoken",
        "chat_template.*",
        "*.jinja",
        templates,
        "generation_config.json",
        "*processor_config.json",
        "*.py",
        "LICENSE*",
        "NOTICE*",
        "USE_POLICY*",
    };
    for (size_t i = 0; i < COUNT_OF(patterns); i++)
        if (fnmatch(patterns[i], path, FNM_PATHNAME | FNM_PERIOD) == 0)
            return true;
    return false;
}

bool is_gguf_file(const char *path) {
    struct mapping file;
    if (!path_is_file(path))
        return false;
    if (fnmatch(GGUF_PATTERN, path, 0) == 0)
        return true;
    bool begins = mapping_open(&file, path) == PARE_OK && mapping_begins_with(&file, "GGUF");
    mapping_close(&file);
    return begins;
}

struct gguf_search {
    char *path;
    size_t count;
};

/* Keeps the alphabetically first. */
static pare_status note_gguf(void *user, const char *path, const char *name,
                             const struct stat *info) {
    struct gguf_search *search = user;
    if (S_ISDIR(info->st_mode) || fnmatch(GGUF_PATTERN, name, FNM_PERIOD) != 0)
        return PARE_OK;
    bool is_first = !search->count++ || strcmp(path, search->path) < 0;
    return is_first ? path_format(search->path, "%s", path) : PARE_OK;
}

static bool has_entry(const char *folder, const char *name) {
    char path[PATH_MAX];
    struct stat info;
    return path_join(path, folder, name) == PARE_OK && lstat(path, &info) == 0;
}

pare_status find_gguf(char path[static PATH_MAX], const char *place) {
    *path = 0;
    if (!path_is_folder(place))
        return is_gguf_file(place) ? path_format(path, "%s", place) : PARE_OK;
    if (has_entry(place, "model.safetensors") || has_entry(place, "model.safetensors.index.json"))
        return PARE_OK;
    struct gguf_search search = {path, 0};
    TRY(folder_visit(place, note_gguf, &search));
    if (search.count > 1)
        return fail(PARE_BAD_INPUT, "%s holds %zu GGUF files; name one, such as %s", place,
                    search.count, path);
    return PARE_OK;
}
