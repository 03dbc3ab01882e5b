/* Which files hold a task's questions and its shots. Their names tell, by a word such as "test". */
#ifndef PARE_EVAL_TASKS_FILES_H
#define PARE_EVAL_TASKS_FILES_H

#include "eval/tasks/task.h"

/* Zeroed, it is empty and ready. */
struct file_list {
    const char **paths;
    size_t count, capacity;
    struct arena arena;
};

void file_list_free(struct file_list *files);

/* `path` is a file, which is taken whatever its name, or a folder. */
pare_status find_question_files(struct file_list *files, const struct benchmark *task,
                                const char *path);

/* In `path`, likewise; if that is NULL, beside the files of `questions`. */
pare_status find_shot_files(struct file_list *files, const struct benchmark *task, const char *path,
                            const struct file_list *questions);

/* "anatomy" for "data/anatomy_test.csv" and "anatomy.csv"; empty for "test.jsonl". */
struct span subject_of_file(const char *path);

#endif
