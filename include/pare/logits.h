/* Storing a teacher's next-token distributions, so that training can distil from them with no
 * teacher in memory. The cache is a folder that appears whole or not at all. Progress is kept in
 * OUTPUT.partial, and the same call goes on from there. */
#ifndef PARE_LOGITS_H
#define PARE_LOGITS_H

#include "pare/data.h"
#include "pare/model.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct pare_logits_options {
    const char *output;
    bool overwrite;
    pare_data_options data;
    uint64_t seed; /* of the draws, and of text that the teacher writes */

    size_t top_k;            /* the likeliest tokens to keep; 16 by default */
    pare_number top_p;       /* of those, only as many as it takes to reach this probability */
    size_t min_k;            /* but at least so many; 1 by default */
    size_t draws;            /* in place of those three: keep so many random draws */
    pare_number temperature; /* 1 by default */
} pare_logits_options;

/* The counts take in the held-out rows. */
typedef struct pare_logits_result {
    size_t rows, tokens;
    size_t positions; /* that predict a target, and so have a distribution */
    uint64_t bytes;   /* of all its files */
    size_t top_k;     /* the most tokens that a distribution names */
    double mean_tail; /* the probability left to all other tokens; 0 with `draws` */
    double seconds;
} pare_logits_result;

/* Refuses what can be refused without a model, and so before a download. */
pare_status pare_logits_check(const pare_logits_options *options);

/* Stopped by the reporter, it first finishes and saves the rows in hand. If the output is already
 * this very cache, it only verifies it. */
pare_status pare_logits(pare_model *teacher, const pare_logits_options *options,
                        pare_logits_result *result);

#ifdef __cplusplus
}
#endif

#endif
