/* Sets an exam to a model, and marks its answers. */
#ifndef PARE_EVAL_GRADING_H
#define PARE_EVAL_GRADING_H

#include "eval/exam.h"
#include "pare/eval.h"

struct grades {
    /* Its names and paths are the exam's. Shots and seconds are left to the caller. */
    pare_task_result result;
    pare_answer *answers;
    struct arena arena;
};

/* The ranks divide the questions, and each gets all grades. They are to be freed on failure too. */
pare_status grade_exam(struct grades *grades, const struct exam *exam, struct model *model,
                       struct comm *comm, const pare_reporter *reporter);
void grades_free(struct grades *grades);

#endif
