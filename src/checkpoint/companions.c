#include "checkpoint/companions.h"

#include <dirent.h>
#include <fnmatch.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/size.h"

#define TEMPLATE_FOLDER "additional_chat_templates"

static bool is_companion(const char *name) {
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
        "generation_config.json",
        "*processor_config.json",
        "*.py",
        "LICENSE*",
        "NOTICE*",
        "USE_POLICY*",
    };
    for (size_t i = 0; i < COUNT_OF(patterns); i++)
        if (fnmatch(patterns[i], name, FNM_PERIOD) == 0)
            return true;
    return false;
}

static pare_status copy_if_companion(const char *to, const char *from, const char *name) {
    char source[PATH_MAX], target[PATH_MAX];
    TRY(path_join(source, from, name));
    TRY(path_join(target, to, name));
    return is_companion(name) && !path_is_folder(source) ? file_copy(target, source) : PARE_OK;
}

static pare_status copy_folder(const char *to, const char *from) {
    DIR *folder = opendir(from);
    if (!folder)
        return fail_errno("cannot list %s", from);
    pare_status status = PARE_OK;
    for (const struct dirent *entry; status == PARE_OK && (entry = readdir(folder));)
        status = copy_if_companion(to, from, entry->d_name);
    closedir(folder);
    return status;
}

pare_status copy_companions(const char *to, const char *from) {
    TRY(copy_folder(to, from));
    char source[PATH_MAX], target[PATH_MAX];
    TRY(path_join(source, from, TEMPLATE_FOLDER));
    TRY(path_join(target, to, TEMPLATE_FOLDER));
    if (!path_is_folder(source))
        return PARE_OK;
    if (mkdir(target, 0777) != 0)
        return fail_errno("cannot create %s", target);
    return copy_folder(target, source);
}
