/* The chosen questions of a task, with their shots, as tokens. An exam is made once, and can be set
 * to any number of models that share its tokenizer and context. */
#ifndef PARE_EVAL_EXAM_H
#define PARE_EVAL_EXAM_H

#include "eval/likelihood.h"
#include "eval/tasks/task.h"
#include "text/tokenizer.h"

#define HARNESS_SEED 1234
#define SOLUTION_TOKENS ((size_t)256)

struct exam_request {
    const struct benchmark *task;
    const char *data;
    const char *shot_data; /* NULL to look beside `data` */
    /* The first so many of each subject are taken; 0 for no limit. */
    double fraction;
    size_t samples;
    size_t shots;
    uint64_t seed; /* of drawn shots */
    struct tokenizer *tokenizer;
    size_t context; /* prompts lose their start to fit it */
    const pare_reporter *reporter;
};

struct exam {
    const struct benchmark *task;
    struct tokenizer *tokenizer;
    struct questions questions;         /* by subject, then in their files' order */
    struct rows prompts;                /* one for each question */
    struct rows endings;                /* one for each choice, unless the model writes its own */
    struct continuation *continuations; /* the same */
};

/* It is to be closed on failure too. */
pare_status exam_open(struct exam *exam, const struct exam_request *request);
void exam_close(struct exam *exam);

/* The end of the run of questions that share the subject of the one at `first`. */
size_t subject_end(const struct questions *questions, size_t first);

#endif
