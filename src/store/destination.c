#include "store/destination.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/size.h"
#include "store/data_query.h"
#include "store/folder.h"

enum {
    MAX_LINKS = 40,      /* in one path, as in Linux */
    MAX_INPUT_DEPTH = 3, /* of the subfolders of an input that are searched for links */
};

/* Moves the absolute, link-free `path` on by one part of a name. */
static pare_status step(char path[static PATH_MAX], const char *part, size_t length) {
    if (length <= 2 && strspn(part, ".") >= length) {
        if (length == 2)
            path_to_parent(path);
        return PARE_OK;
    }
    char next[PATH_MAX];
    TRY(path_format(next, "%s/%.*s", path[1] ? path : "", (int)length, part));
    return path_format(path, "%s", next);
}

/* A walk along a name, part by part and through every link, as the kernel would make it. */
struct walk {
    char path[PATH_MAX];
    int links;
    const struct stat *watched; /* a folder, or NULL */
    bool link_in_watched;       /* one of the links lies inside that folder */
    bool broken_link;
};

static bool lies_within(const char *path, const struct stat *folder) {
    char ancestor[PATH_MAX];
    snprintf(ancestor, sizeof ancestor, "%s", path);
    for (struct stat info;; path_to_parent(ancestor)) {
        if (lstat(ancestor, &info) == 0 && same_inode(&info, folder))
            return true;
        if (!ancestor[1])
            return false;
    }
}

static pare_status walk_along(struct walk *walk, const char *name) {
    if (name[0] == '/')
        memcpy(walk->path, "/", 2);
    for (size_t length; *name; name += length + (name[length] == '/')) {
        length = strcspn(name, "/");
        TRY(step(walk->path, name, length));
        char target[PATH_MAX];
        ssize_t size = readlink(walk->path, target, sizeof target - 1);
        if (size < 0)
            continue;
        target[size] = '\0';
        if (++walk->links > MAX_LINKS) {
            walk->broken_link = true;
            return PARE_OK;
        }
        walk->broken_link |= access(walk->path, F_OK) != 0;
        path_to_parent(walk->path);
        walk->link_in_watched |= walk->watched && lies_within(walk->path, walk->watched);
        TRY(walk_along(walk, target));
    }
    return PARE_OK;
}

static pare_status walk_from_here(struct walk *walk, const char *name) {
    if (name[0] != '/' && !getcwd(walk->path, sizeof walk->path))
        return fail_errno("cannot find the working folder");
    return walk_along(walk, name);
}

pare_status destination_resolve(char path[static PATH_MAX], const char *name) {
    if (!name || !name[0])
        return fail(PARE_BAD_OPTION, "the output has no name");
    struct walk walk = {0};
    TRY(walk_from_here(&walk, name));
    /* Often a disk that is not mounted; creating the target would fill the wrong one. */
    if (walk.broken_link)
        return fail(PARE_IO_ERROR, "the output %s leads through a broken link", name);
    return path_format(path, "%s", walk.path);
}

struct input_search {
    const char *output;
    struct stat output_info;
    int depth;
};

static pare_status check_input(const struct input_search *search, const char *input) {
    struct walk walk = {.watched = &search->output_info};
    TRY(walk_from_here(&walk, input));
    struct stat info;
    if (stat(input, &info) == 0 && same_inode(&info, &search->output_info))
        return fail(PARE_BAD_INPUT, "the output %s is the input %s; choose another output",
                    search->output, input);
    if (walk.link_in_watched || lies_within(walk.path, &search->output_info))
        return fail(PARE_BAD_INPUT, "the output %s holds the input %s; choose another output",
                    search->output, input);
    return PARE_OK;
}

static pare_status check_input_entry(void *user, const char *path, const char *name,
                                     const struct stat *info) {
    const struct input_search *search = user;
    if (S_ISLNK(info->st_mode)) {
        /* A shortcut to the whole output, such as `latest`, is not a file of the input. */
        struct stat target;
        bool shortcut = stat(path, &target) == 0 && same_inode(&target, &search->output_info);
        return shortcut ? PARE_OK : check_input(search, path);
    }
    if (!S_ISDIR(info->st_mode) || name[0] == '.' || search->depth == MAX_INPUT_DEPTH ||
        same_inode(info, &search->output_info) || access(path, R_OK | X_OK) != 0)
        return PARE_OK;
    struct input_search deeper = *search;
    deeper.depth++;
    return folder_visit(path, check_input_entry, &deeper);
}

static pare_status check_data_part(void *search, const struct data_part *part,
                                   struct data_files *files) {
    char path[PATH_MAX];
    (void)part;
    for (size_t i = 0; !files->commit && i < files->list.count; i++) {
        TRY(data_files_fetch(path, files, i));
        TRY(check_input(search, path));
    }
    return PARE_OK;
}

/* A data name may stand for many files. One that stands for none is refused elsewhere. */
static pare_status check_data_name(struct input_search *search, const char *text) {
    struct arena arena = {0};
    struct data_name name;
    pare_status status = data_name_parse(&name, text, &arena);
    for (size_t i = 0; status == PARE_OK && i < name.count; i++)
        if (name.parts[i].kind != PLACE_HUB)
            status = data_visit(&(struct data_query){.name = name.parts[i].text}, check_data_part,
                                search);
    arena_free(&arena);
    return status == PARE_NOT_FOUND || status == PARE_BAD_OPTION ? PARE_OK : status;
}

pare_status destination_check_inputs(const char *path, const char *const *inputs, size_t count) {
    struct input_search search = {.output = path};
    if (stat(path, &search.output_info) != 0)
        return PARE_OK;
    for (size_t i = 0; i < count; i++) {
        if (!inputs[i])
            continue;
        TRY(check_input(&search, inputs[i]));
        if (path_is_folder(inputs[i]))
            TRY(folder_visit(inputs[i], check_input_entry, &search));
        if (access(inputs[i], F_OK) != 0 || S_ISREG(search.output_info.st_mode))
            TRY(check_data_name(&search, inputs[i]));
    }
    return PARE_OK;
}

struct contents {
    bool any, config, weights;
    char foreign_folder[NAME_MAX + 1];
};

static pare_status note_entry(void *user, const char *path, const char *name,
                              const struct stat *info) {
    static const char *const model_subfolders[] = {"pare", "additional_chat_templates", ".cache"};
    struct contents *contents = user;
    (void)path;
    contents->any = true;
    if (!S_ISDIR(info->st_mode)) {
        contents->config |=
            strcmp(name, "config.json") == 0 || strcmp(name, "adapter_config.json") == 0;
        contents->weights |= fnmatch("*.safetensors", name, 0) == 0;
        return PARE_OK;
    }
    for (size_t i = 0; i < COUNT_OF(model_subfolders); i++)
        if (strcmp(name, model_subfolders[i]) == 0)
            return PARE_OK;
    snprintf(contents->foreign_folder, sizeof contents->foreign_folder, "%s", name);
    return PARE_OK;
}

static bool is_mount_point(const char *path) {
    struct statx info;
    return statx(AT_FDCWD, path, 0, 0, &info) == 0 && (info.stx_attributes & STATX_ATTR_MOUNT_ROOT);
}

static pare_status check_model_folder(const char *path, const struct contents *contents) {
    char manifest[PATH_MAX], cache[PATH_MAX];
    TRY(path_join(manifest, path, "pare/manifest.json"));
    TRY(path_join(cache, path, LOGIT_CACHE_MANIFEST));
    if (!(contents->config && contents->weights) && !path_is_file(manifest) && !path_is_file(cache))
        return fail(PARE_BAD_INPUT,
                    "%s does not look like a model folder or a logit cache, so --overwrite will "
                    "not delete it; choose another output, or remove it yourself",
                    path);
    if (contents->foreign_folder[0])
        return fail(PARE_BAD_INPUT,
                    "%s holds the folder %s besides a model, so --overwrite will not delete it; "
                    "choose another output, or remove it yourself",
                    path, contents->foreign_folder);
    return PARE_OK;
}

pare_status destination_check(bool *occupied, const char *path, bool overwrite) {
    *occupied = false;
    struct stat info;
    if (lstat(path, &info) != 0)
        return errno == ENOENT ? PARE_OK : fail_errno("cannot write to %s", path);
    if (!S_ISDIR(info.st_mode))
        return fail(PARE_BAD_INPUT, "%s already exists and is not a folder; choose another output",
                    path);
    /* The first would leave the user's shell in a deleted folder; the second cannot be renamed. */
    char working[PATH_MAX];
    if (getcwd(working, sizeof working) && lies_within(working, &info))
        return fail(PARE_BAD_INPUT, "%s is or holds the working folder; name a new folder in it",
                    path);
    if (is_mount_point(path))
        return fail(PARE_BAD_INPUT, "%s is a mount point; name a new folder in it", path);

    struct contents contents = {0};
    TRY(folder_visit(path, note_entry, &contents));
    if (!contents.any)
        return PARE_OK;
    if (!overwrite)
        return fail(PARE_BAD_INPUT,
                    "%s already exists; choose another output, or pass --overwrite to replace it",
                    path);
    *occupied = true;
    return check_model_folder(path, &contents);
}
