#include "checkpoint/companions.h"

#include <dirent.h>
#include <sys/stat.h>

#include "base/file.h"
#include "store/model_files.h"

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
    TRY(copy_folder(to, from, ""));
    char source[PATH_MAX], target[PATH_MAX];
    TRY(path_join(source, from, TEMPLATE_FOLDER));
    TRY(path_join(target, to, TEMPLATE_FOLDER));
    if (!path_is_folder(source))
        return PARE_OK;
    if (mkdir(target, 0777) != 0)
        return fail_errno("cannot create %s", target);
    return copy_folder(to, from, TEMPLATE_FOLDER "/");
}
