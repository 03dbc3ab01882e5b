/* The tasks, each as lm-evaluation-harness defines it, and their questions. */
#ifndef PARE_EVAL_TASKS_TASK_H
#define PARE_EVAL_TASKS_TASK_H

#include "text/buffer.h"

#define MAX_CHOICES ((size_t)26)

/* Its texts end in a zero. */
struct question {
    struct span prompt;
    const struct span *choices; /* each follows the prompt after a space */
    size_t choice_count;
    size_t answer;       /* the right choice; for a worked solution, that is the only one */
    const char *subject; /* "" in a task without subjects */
    const char *path;
    size_t line;
};

/* Zeroed, it is empty and ready. */
struct questions {
    struct question *items;
    size_t count, capacity;
    struct arena arena;
};

enum task_kind {
    TASK_CHOICE,    /* the right choice must be the likeliest */
    TASK_LAST_WORD, /* each token of the only choice must be the likeliest */
    TASK_SOLUTION,  /* the model's own solution must end in the same number */
};

enum shot_rule {
    SHOTS_NONE,
    SHOTS_FIRST, /* of the question's subject */
    SHOTS_DRAWN, /* anew for each question */
    /* Likewise, with one to spare in case the question itself is drawn. The harness does this
     * wherever a task has no test split. */
    SHOTS_DRAWN_WITH_SPARE,
};

struct question_reader;

struct benchmark {
    const char *name;
    enum task_kind kind;
    /* Reads the next question, in any of the task's shapes, or leaves question->prompt empty. */
    pare_status (*read)(struct question_reader *, struct question *);
    const char *splits[4]; /* words by which a file's name shows that it holds the questions */
    const char *extension; /* of its files, besides .jsonl and .json; may be NULL */
    const char *shot_split;
    size_t default_shots;
    enum shot_rule shot_rule;
    bool has_subjects;
    bool normalizes; /* choices are also ranked by their likelihood per character */
};

/* The last has no name. */
extern const struct benchmark tasks[];

/* NULL if there is none of that name. */
const struct benchmark *task_find(const char *name);

/* Appends those of one file. It is an error if there are none. */
pare_status questions_read(struct questions *questions, const struct benchmark *task,
                           const char *path);
void questions_free(struct questions *questions);

#endif
