#include "eval/tasks/files.h"

#include <ctype.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "base/names.h"
#include "store/data_query.h"
#include "store/folder.h"

/* Lists of words end with NULL. */
static const char *const all_splits[] = {"test",       "tests", "dev",   "val",
                                         "validation", "valid", "train", NULL};

/* A file's name, around the last of some words in it. Without one, `before` is the whole stem. */
struct file_name {
    struct span folder; /* with its slash */
    struct span before, word, after;
    const char *extension; /* with its dot */
};

static bool is_among(struct span word, const char *const *words) {
    while (*words &&
           (strlen(*words) != word.size || strncasecmp(*words, word.text, word.size) != 0))
        words++;
    return *words != NULL;
}

static struct file_name parse_name(const char *path, const char *const *words) {
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    struct span stem = {name, (size_t)(data_ending(name) - name)};
    struct file_name parts = {
        .folder = {path, (size_t)(name - path)}, .before = stem, .extension = name + stem.size};
    for (size_t start = 0, end = 0; end <= stem.size; end++) {
        if (end < stem.size && isalnum((unsigned char)name[end]))
            continue;
        if (is_among(span_slice(stem, start, end), words)) {
            parts.before = span_slice(stem, 0, start);
            parts.word = span_slice(stem, start, end);
            parts.after = span_slice(stem, end, stem.size);
        }
        start = end + 1;
    }
    return parts;
}

struct span subject_of_file(const char *path) {
    struct file_name name = parse_name(path, all_splits);
    return span_slice(name.before, 0, name.before.size - (name.word.size && name.before.size));
}

/* How well a file's name fits. A search keeps those that fit best. */
enum fit {
    FIT_NOT,
    FIT_NO_SPLIT,  /* arc_easy.jsonl */
    FIT_WITH_MORE, /* test_socratic.jsonl */
    FIT_EXACTLY,   /* test.jsonl, anatomy_test.csv */
};

struct search {
    struct file_list *files;
    const struct benchmark *task;
    const char *const *splits;
    enum fit best;
};

static pare_status consider(void *user, const char *path, const char *entry,
                            const struct stat *info) {
    (void)info;
    struct search *search = user;
    struct file_name name = parse_name(entry, all_splits);
    const char *own = search->task->extension;
    if (*entry == '.' || !path_is_file(path) ||
        !(has_extension(entry, "jsonl") || has_extension(entry, "json") ||
          has_extension(entry, "parquet") || (own && has_extension(entry, own))))
        return PARE_OK;
    enum fit fit = name.after.size ? FIT_WITH_MORE : FIT_EXACTLY;
    if (!is_among(name.word, search->splits))
        fit = name.word.size ? FIT_NOT : FIT_NO_SPLIT;
    if (fit > search->best)
        search->files->count = 0;
    if (fit == FIT_NOT || fit < search->best)
        return PARE_OK;
    search->best = fit;
    return file_list_add(search->files, path);
}

static int compare_paths(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static pare_status add_part(void *list, const struct data_part *part, struct data_files *files) {
    char path[PATH_MAX];
    if (part->share < 1 || part->field)
        return fail(PARE_BAD_OPTION, "%s: a task's questions take no weights and no field",
                    part->text);
    for (size_t i = 0; i < files->list.count; i++) {
        TRY(data_files_fetch(path, files, i));
        TRY(file_list_add(list, path));
    }
    return PARE_OK;
}

static pare_status add_named(struct file_list *files, const char *name, const char *const *splits) {
    return data_visit(&(struct data_query){name, .splits = splits}, add_part, files);
}

static pare_status find_files(struct file_list *files, const struct benchmark *task,
                              const char *path, const char *const *splits) {
    if (!path_is_folder(path))
        return add_named(files, path, splits);
    char inner[PATH_MAX];
    TRY(path_join(inner, path, *splits));
    TRY(folder_visit(path_is_folder(inner) ? inner : path, consider,
                     &(struct search){files, task, splits, FIT_NOT}));
    if (!files->count)
        return fail(PARE_NOT_FOUND, "%s has no file of %s's %s split, such as %s.jsonl; name one",
                    path, task->name, *splits, *splits);
    qsort((void *)files->paths, files->count, sizeof *files->paths, compare_paths);
    if (files->count == 1 || task->has_subjects)
        return PARE_OK;
    struct name_list names = {0};
    for (size_t i = 0; i < files->count; i++)
        name_list_add(&names, strrchr(files->paths[i], '/') + 1);
    return fail(PARE_BAD_INPUT, "%s has several files that could be meant (%s); name one", path,
                names.text);
}

pare_status find_question_files(struct file_list *files, const struct benchmark *task,
                                const char *path) {
    return find_files(files, task, path, task->splits);
}

/* The same name with the other split's word, in the same folder or in that split's beside it. */
static pare_status add_sibling(struct file_list *files, const struct benchmark *task,
                               const char *path) {
    struct file_name name = parse_name(path, all_splits);
    char word[16], sibling[PATH_MAX], elsewhere[PATH_MAX], plain[PATH_MAX];
    snprintf(word, sizeof word, "%s", task->shot_split);
    if (name.word.size && isupper((unsigned char)*name.word.text))
        *word = (char)toupper(*word);
    TRY(path_format(sibling, "%.*s%.*s%s%s%.*s%s", (int)name.folder.size, path,
                    (int)name.before.size, name.before.text, name.word.size ? "" : "_", word,
                    (int)name.after.size, name.word.size ? name.after.text : "", name.extension));
    TRY(path_format(elsewhere, "%.*s../%s/%s", (int)name.folder.size, path, task->shot_split,
                    sibling + name.folder.size));
    TRY(path_format(plain, "%.*s%s.jsonl", (int)name.folder.size, path, task->shot_split));
    const char *const candidates[] = {sibling, elsewhere, plain};
    for (size_t i = 0; i < COUNT_OF(candidates); i++)
        if (path_is_file(candidates[i]))
            return files->count && strcmp(files->paths[files->count - 1], candidates[i]) == 0
                       ? PARE_OK
                       : file_list_add(files, candidates[i]);
    return fail(PARE_NOT_FOUND,
                "shots come from %s's %s split, but there is no %s; name it with --shot-data, or "
                "use --shots 0",
                task->name, task->shot_split, sibling);
}

static bool is_same_file(const char *a, const char *b) {
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && same_inode(&first, &second);
}

pare_status find_shot_files(struct file_list *files, const struct benchmark *task, const char *path,
                            const char *data, const struct file_list *questions) {
    /* On the hub, what lies beside the questions has not been downloaded. */
    if (!path && access(data, F_OK) != 0 && !strpbrk(data, "*?["))
        path = data;
    if (path)
        TRY(find_files(files, task, path, (const char *const[]){task->shot_split, NULL}));
    for (size_t i = 0; !path && i < questions->count; i++)
        TRY(add_sibling(files, task, questions->paths[i]));
    for (size_t i = 0; i < files->count; i++)
        for (size_t j = 0; j < questions->count; j++)
            if (is_same_file(files->paths[i], questions->paths[j]))
                return fail(PARE_BAD_INPUT,
                            "%s would give both the questions and the shots, and so give answers "
                            "away; name another file with --shot-data, or use --shots 0",
                            questions->paths[j]);
    return PARE_OK;
}
