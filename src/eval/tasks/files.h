/* Which files hold a task's questions and its shots. Their names tell, by a word such as "test". */
#ifndef PARE_EVAL_TASKS_FILES_H
#define PARE_EVAL_TASKS_FILES_H

#include "eval/tasks/task.h"
#include "store/data_choice.h"

/* `path` is a file, which is taken whatever its name, a folder, or another data name of one part.
 * What lies on the hub is downloaded. */
pare_status find_question_files(struct file_list *files, const struct benchmark *task,
                                const char *path);

/* In `path`, likewise; if that is NULL, beside the `questions`, which were found in `data`. */
pare_status find_shot_files(struct file_list *files, const struct benchmark *task, const char *path,
                            const char *data, const struct file_list *questions);

/* "anatomy" for "data/anatomy_test.csv" and "anatomy.csv"; empty for "test.jsonl". */
struct span subject_of_file(const char *path);

#endif
