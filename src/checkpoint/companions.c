#include "checkpoint/companions.h"

#include <dirent.h>
#include <sys/stat.h>

#include "base/file.h"
#include "checkpoint/gguf/gguf.h"
#include "store/model_files.h"

/* Leaves the path empty unless the place has a GGUF file, and lacks a whole tokenizer of its own.
 */
static pare_status find_gguf_companions(struct gguf_companions *found, const char *place) {
    char settings[PATH_MAX];
    TRY(path_join(settings, place, "tokenizer_config.json"));
    TRY(path_join(found->replacement, place, "tokenizer.json"));
    *found->path = 0;
    if (!path_is_file(found->replacement))
        *found->replacement = 0;
    return *found->replacement && path_is_file(settings) ? PARE_OK : find_gguf(found->path, place);
}

pare_status open_model_tokenizer(struct tokenizer **tokenizer, const char *place, int threads) {
    struct gguf_companions gguf;
    TRY(find_gguf_companions(&gguf, place));
    return *gguf.path ? gguf_open_tokenizer(tokenizer, &gguf, threads)
                      : tokenizer_open(tokenizer, place, threads);
}

static pare_status copy_if_companion(const char *to, const char *from, const char *prefix,
                                     const char *name) {
    char path[PATH_MAX], source[PATH_MAX], target[PATH_MAX];
    TRY(path_format(path, "%s%s", prefix, name));
    TRY(path_join(source, from, path));
    TRY(path_join(target, to, path));
    return is_companion(path) && !path_is_folder(source) ? file_copy(target, source) : PARE_OK;
}

/* `prefix` is empty, or a subfolder with its slash. */
static pare_status copy_folder(const char *to, const char *from, const char *prefix) {
    char path[PATH_MAX];
    TRY(path_join(path, from, prefix));
    DIR *folder = opendir(path);
    if (!folder)
        return fail_errno("cannot list %s", path);
    pare_status status = PARE_OK;
    for (const struct dirent *entry; status == PARE_OK && (entry = readdir(folder));)
        status = copy_if_companion(to, from, prefix, entry->d_name);
    closedir(folder);
    return status;
}

pare_status copy_companions(const char *to, const char *from) {
    char source[PATH_MAX], target[PATH_MAX];
    struct gguf_companions gguf;
    TRY(find_gguf_companions(&gguf, from));
    if (*gguf.path)
        return gguf_write_companions(to, &gguf);
    TRY(copy_folder(to, from, ""));
    TRY(path_join(source, from, TEMPLATE_FOLDER));
    TRY(path_join(target, to, TEMPLATE_FOLDER));
    if (!path_is_folder(source))
        return PARE_OK;
    if (mkdir(target, 0777) != 0)
        return fail_errno("cannot create %s", target);
    return copy_folder(to, from, TEMPLATE_FOLDER "/");
}

pare_status copy_replaced_tokenizer(const char *to, const char *from) {
    struct gguf_companions gguf;
    TRY(find_gguf_companions(&gguf, from));
    return *gguf.replacement ? copy_companions(to, from) : PARE_OK;
}
