#include "store/data_choice.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <strings.h>

#include "base/names.h"

static const char *const all_splits[] = {"train", "validation", "valid", "val", "dev",
                                         "eval",  "test",       "tests", NULL};
const char *const splits_to_learn[] = {"train", NULL};
const char *const splits_to_hold_out[] = {"validation", "valid", "val", "dev",
                                          "eval",       "test",  NULL};
const char *const splits_to_score[] = {"test", "tests", "validation", "valid",
                                       "val",  "dev",   "eval",       NULL};

pare_status file_list_add(struct file_list *files, const char *path) {
    TRY(RESERVE(files->paths, files->capacity, files->count + 1));
    TRY(ARENA_PRINTF(&files->arena, files->paths[files->count], "%s", path));
    files->count++;
    return PARE_OK;
}

void file_list_free(struct file_list *files) {
    mem_free(files->paths);
    arena_free(&files->arena);
    *files = (struct file_list){0};
}

static int by_version(const void *a, const void *b) {
    return strverscmp(*(const char *const *)a, *(const char *const *)b);
}

void file_list_sort(struct file_list *files) {
    if (files->count)
        qsort((void *)files->paths, files->count, sizeof *files->paths, by_version);
}

bool is_data_file(const char *path) {
    static const char *const others[] = {
        "readme.*",          "licen[cs]e.*",       "notice.*",          "config.json", "state.json",
        "dataset_info.json", "dataset_infos.json", "dataset_dict.json", "*.jsonl.idx"};
    const char *name = basename(path);
    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (fnmatch(others[i], name, FNM_CASEFOLD) == 0)
            return false;
    return is_named_as_data(name) && *path != '.' && !strstr(path, "/.") &&
           !strstr(path, "__MACOSX/");
}

/* Where the word last stands apart from letters, or as a whole folder; NULL if nowhere. */
static const char *find_word(const char *path, const char *word, bool as_folder) {
    const char *found = NULL;
    for (const char *at = path; (at = strcasestr(at, word)); at++) {
        int before = at > path ? (unsigned char)at[-1] : '/';
        int after = (unsigned char)at[strlen(word)];
        bool extends_number = isdigit(after) && isdigit((unsigned char)at[strlen(word) - 1]);
        if (as_folder ? before == '/' && after == '/'
                      : !isalnum(before) && !isalpha(after) && !extends_number)
            found = at;
    }
    return found;
}

/* The last that the path names; NULL if none. */
static const char *split_of(const char *path) {
    const char *split = NULL, *last = NULL;
    for (const char *const *word = all_splits; *word; word++) {
        const char *at = find_word(path, *word, false);
        if (at && (!last || at > last)) {
            last = at;
            split = *word;
        }
    }
    return split;
}

static pare_status refuse(const struct file_list *files, const struct data_part *part,
                          const char *what, const char *word) {
    struct name_list names = {0};
    size_t step = divide_up(files->count, 4);
    for (size_t i = 0; i < files->count; i += step)
        name_list_add(&names, files->paths[i]);
    return fail(PARE_NOT_FOUND,
                "%s has no file %s \"%s\"; choose by a word of their paths, as in %s:WORD (it "
                "has %.300s%s)",
                part->text, what, word, part->place, names.text, step > 1 ? " and more" : "");
}

/* "en" is the folder en/ if there is one, and then not en.noclean/. */
static pare_status keep_word(struct file_list *files, const struct data_part *part,
                             const char *word) {
    bool as_folder = false;
    size_t kept = 0;
    for (size_t i = 0; i < files->count; i++)
        as_folder |= find_word(files->paths[i], word, true) != NULL;
    for (size_t i = 0; i < files->count; i++)
        if (find_word(files->paths[i], word, as_folder))
            files->paths[kept++] = files->paths[i];
    if (!kept)
        return refuse(files, part, "with", word);
    files->count = kept;
    return PARE_OK;
}

static bool is_of_split(const char *path, const char *wanted) {
    const char *split = split_of(path);
    return split && wanted && strcmp(split, wanted) == 0;
}

static pare_status keep_split(struct file_list *files, const struct data_part *part,
                              const char *const *splits) {
    const char *wanted = NULL;
    size_t kept = 0;
    for (const char *const *split = splits; *split && !wanted; split++)
        for (size_t i = 0; i < files->count; i++)
            wanted = is_of_split(files->paths[i], *split) ? *split : wanted;
    for (size_t i = 0; i < files->count; i++)
        if (!split_of(files->paths[i]) || is_of_split(files->paths[i], wanted))
            files->paths[kept++] = files->paths[i];
    if (!kept)
        return refuse(files, part, "of the split", *splits);
    files->count = kept;
    return PARE_OK;
}

pare_status choose_data_files(struct file_list *files, const struct data_part *part,
                              const char *const *splits) {
    if (!files->count)
        return fail(PARE_NOT_FOUND,
                    "%s holds no JSON, Parquet, CSV, text or Megatron file, going by their names",
                    part->place);
    for (const char *const *word = part->words; *word; word++) {
        TRY(keep_word(files, part, *word));
        splits = split_of(*word) ? NULL : splits;
    }
    return splits ? keep_split(files, part, splits) : PARE_OK;
}
