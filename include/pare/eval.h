/* How good a model is. */
#ifndef PARE_EVAL_H
#define PARE_EVAL_H

#include "pare/model.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The data is tokenized without special tokens and cut into consecutive windows. Every token of a
 * window but the first is scored. */
typedef struct pare_perplexity_options {
    const char *data;    /* a text file, or a data name whose documents are joined by EOS */
    size_t seq_length;   /* of a window; 512 by default, or the model's context if that is less */
    size_t samples;      /* the first so many windows; all by default */
    pare_model *against; /* a reference, from the same context and with the same tokens */
    const char *text_field; /* as in pare_data_options */
} pare_perplexity_options;

typedef struct pare_perplexity_result {
    double perplexity;
    size_t tokens, windows, seq_length;
    double seconds; /* spent scoring */
    /* With a reference: */
    double reference_perplexity;
    double kl; /* mean KL(reference || model), in nats */
    double top1_agreement;
} pare_perplexity_result;

/* Refuses what can be refused without a model, and so before a download. */
pare_status pare_perplexity_check(const pare_perplexity_options *options);

pare_status pare_perplexity(pare_model *model, const pare_perplexity_options *options,
                            pare_perplexity_result *result);

/* Questions with known answers, asked and marked as lm-evaluation-harness does. */
typedef struct pare_task_options {
    const char *task; /* "mmlu", "hellaswag", "arc", "piqa", "lambada" or "gsm8k" */
    const char *data; /* a file, a folder that holds it, a glob or a dataset of the hub */
    /* Both keep the first questions; for mmlu, those of each subject. All by default. */
    pare_number fraction;
    size_t samples;
    pare_amount shots;     /* solved examples before each question; 5 for gsm8k, else 0 */
    const char *shot_data; /* where they come from; by default, a file beside the questions */
    uint64_t seed;         /* draws them; 0 stands for the harness's 1234 */
    double lower_bound;    /* only sets the result's below_bound */
} pare_task_options;

typedef struct pare_accuracy {
    double value;
    double standard_error; /* NaN for a single question */
} pare_accuracy;

typedef struct pare_subject {
    const char *name;
    size_t count;
    pare_accuracy accuracy;
} pare_subject;

/* What the model made of one question. */
typedef struct pare_answer {
    const char *file;
    size_t line;
    const char *subject; /* NULL but for mmlu */
    bool correct;
    bool correct_otherwise;        /* by the result's other_rule */
    const double *log_likelihoods; /* of each choice, in nats; NULL for gsm8k */
    size_t choice_count, right_choice;
    const char *text; /* gsm8k: what the model wrote */
    size_t text_size;
} pare_answer;

typedef struct pare_task_result {
    const char *task;
    pare_accuracy accuracy;
    /* A second way to mark, or NULL. "norm" ranks choices by their likelihood per character, and
     * "flexible" takes the last number of a solution. */
    const char *other_rule;
    pare_accuracy other_accuracy;
    double perplexity; /* lambada: of the last words; else 0 */
    const pare_subject *subjects;
    size_t subject_count;
    const pare_answer *answers;
    size_t count, shots;
    size_t tokens;  /* that passed through the model */
    double seconds; /* from reading the questions to marking them */
    bool below_bound;
} pare_task_result;

/* Refuses what can be refused without a model: first the options, then files that are missing. */
pare_status pare_task_check(const pare_task_options *options);

/* Refuses an option of `pare eval`, such as "seq-length", if it means nothing to the task. Here
 * "ppl" counts as one. */
pare_status pare_task_check_option(const char *task_name, const char *option);

pare_status pare_task(pare_model *model, const pare_task_options *options,
                      pare_task_result **result);
void pare_task_result_free(pare_task_result *result); /* accepts NULL */

#ifdef __cplusplus
}
#endif

#endif
