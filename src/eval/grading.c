#include "eval/grading.h"

#include <math.h>

#include "eval/solutions.h"
#include "eval/tasks/numbers.h"
#include "eval/tasks/wording.h"

/* Ties go to the first. */
static size_t best_choice(const struct question *question, const double *log_likelihoods,
                          bool per_character) {
    size_t best = 0;
    double best_score = -INFINITY;
    for (size_t i = 0; i < question->choice_count; i++) {
        double score = log_likelihoods[i];
        if (per_character)
            score /= (double)character_count(question->choices[i]);
        if (score > best_score) {
            best = i;
            best_score = score;
        }
    }
    return best;
}

static pare_status mark_choices(struct grades *grades, const struct exam *exam, struct model *model,
                                struct comm *comm, const pare_reporter *reporter) {
    size_t count = exam->endings.count;
    struct likelihood *likelihoods;
    double *logs, total = 0;
    TRY(ARENA_ALLOC(&grades->arena, likelihoods, count));
    TRY(ARENA_ALLOC(&grades->arena, logs, count));
    TRY(measure_likelihoods(likelihoods, &grades->result.tokens,
                            &(struct likelihood_request){model, exam->continuations, count,
                                                         "scoring", reporter, comm}));
    for (size_t i = 0; i < count; i++)
        total += logs[i] = likelihoods[i].log_probability;
    for (size_t i = 0, first = 0; i < exam->questions.count; i++) {
        const struct question *question = &exam->questions.items[i];
        pare_answer *answer = &grades->answers[i];
        answer->log_likelihoods = logs + first;
        answer->choice_count = question->choice_count;
        answer->right_choice = question->answer;
        answer->correct = exam->task->kind == TASK_LAST_WORD
                              ? likelihoods[first].greedy
                              : best_choice(question, logs + first, false) == question->answer;
        answer->correct_otherwise =
            exam->task->normalizes && best_choice(question, logs + first, true) == question->answer;
        first += question->choice_count;
    }
    if (exam->task->kind != TASK_LAST_WORD)
        return PARE_OK;
    grades->result.perplexity = exp(-total / (double)count);
    if (isinf(grades->result.perplexity))
        return fail(PARE_NOT_FINITE, "the perplexity is infinite: a word's mean loss is %g nats",
                    -total / (double)count);
    return PARE_OK;
}

static pare_status mark_solutions(struct grades *grades, const struct exam *exam,
                                  struct model *model, struct comm *comm,
                                  const pare_reporter *reporter) {
    struct span *solutions;
    TRY(ARENA_ALLOC(&grades->arena, solutions, exam->questions.count));
    TRY(write_solutions(solutions, &grades->result.tokens,
                        &(struct solution_request){model, exam->tokenizer, &exam->prompts,
                                                   SOLUTION_TOKENS, &grades->arena, reporter,
                                                   comm}));
    for (size_t i = 0; i < exam->questions.count; i++) {
        struct span right = final_number(exam->questions.items[i].choices[0]);
        pare_answer *answer = &grades->answers[i];
        answer->text = solutions[i].text;
        answer->text_size = solutions[i].size;
        answer->correct = same_number(marked_number(solutions[i]), right);
        answer->correct_otherwise = same_number(last_number(solutions[i]), right);
    }
    return PARE_OK;
}

static pare_accuracy tally(const pare_answer *answers, size_t count, bool otherwise) {
    double right = 0;
    for (size_t i = 0; i < count; i++)
        right += otherwise ? answers[i].correct_otherwise : answers[i].correct;
    double share = right / (double)count;
    return (pare_accuracy){share,
                           count > 1 ? sqrt(share * (1 - share) / (double)(count - 1)) : NAN};
}

/* The whole's error comes from the variance within subjects, since their sizes are fixed. */
static pare_status tally_subjects(struct grades *grades, const struct questions *questions) {
    pare_task_result *result = &grades->result;
    pare_subject *subjects;
    size_t count = 0;
    for (size_t first = 0; first < questions->count; first = subject_end(questions, first))
        count++;
    TRY(ARENA_ALLOC(&grades->arena, subjects, count));
    double squares = 0;
    for (size_t i = 0, first = 0; i < count; first += subjects[i++].count) {
        size_t size = subject_end(questions, first) - first;
        pare_accuracy accuracy = tally(grades->answers + first, size, false);
        subjects[i] = (pare_subject){questions->items[first].subject, size, accuracy};
        squares += (double)size * accuracy.value * (1 - accuracy.value);
    }
    result->subjects = subjects;
    result->subject_count = count;
    if (result->count > count)
        result->accuracy.standard_error =
            sqrt(squares / (double)(result->count - count) / (double)result->count);
    return PARE_OK;
}

pare_status grade_exam(struct grades *grades, const struct exam *exam, struct model *model,
                       struct comm *comm, const pare_reporter *reporter) {
    const struct benchmark *task = exam->task;
    size_t count = exam->questions.count;
    *grades = (struct grades){0};
    TRY(ARENA_ALLOC(&grades->arena, grades->answers, count));
    for (size_t i = 0; i < count; i++) {
        const struct question *question = &exam->questions.items[i];
        grades->answers[i] = (pare_answer){.file = question->path, .line = question->line};
        grades->answers[i].subject = task->has_subjects ? question->subject : NULL;
    }
    TRY((task->kind == TASK_SOLUTION ? mark_solutions : mark_choices)(grades, exam, model, comm,
                                                                      reporter));
    pare_task_result *result = &grades->result;
    result->task = task->name;
    result->answers = grades->answers;
    result->count = count;
    result->accuracy = tally(grades->answers, count, false);
    if (task->normalizes || task->kind == TASK_SOLUTION) {
        result->other_rule = task->normalizes ? "norm" : "flexible";
        result->other_accuracy = tally(grades->answers, count, true);
    }
    return task->has_subjects ? tally_subjects(grades, &exam->questions) : PARE_OK;
}

void grades_free(struct grades *grades) {
    arena_free(&grades->arena);
    *grades = (struct grades){0};
}
