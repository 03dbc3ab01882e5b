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
    const char *data;    /* a text file, or JSONL whose documents are joined by the EOS token */
    size_t seq_length;   /* of a window; 512 by default, or the model's context if that is less */
    size_t samples;      /* the first so many windows; all by default */
    pare_model *against; /* a reference, from the same context and with the same tokens */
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

#ifdef __cplusplus
}
#endif

#endif
