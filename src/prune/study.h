/* What every stage of pruning works from. */
#ifndef PARE_PRUNE_STUDY_H
#define PARE_PRUNE_STUDY_H

#include "base/report.h"
#include "comm/ranks.h"
#include "fit/fisher.h"
#include "pare/prune.h"
#include "store/shelf.h"

#define FISHER_STAGE "sensitivity"
#define SURVEY_STAGE "survey"

struct study {
    struct model *model;
    const pare_prune_options *options; /* with their defaults */
    const pare_reporter *reporter;
    struct comm *comm; /* its ranks all follow the search, and divide what it asks for */
    struct arena arena;
    const struct rows *rows, *held_out;
    size_t given_tokens; /* the first of `rows`, without those that a refit adds */
    const char *workplace;
    const char *cache;                /* the workplace, unless the options name another folder */
    json_t *identity;                 /* of all that decides the statistics */
    enum precision serving_precision; /* statistics may run in a rougher one */
    json_t *latencies;                /* that were measured, by a block's sizes */
    size_t scored_variants;           /* of Puzzle's libraries, that no earlier run had scored */
    struct fisher fisher;
    struct survey *survey;
};

/* `more` is what else decides the stage. It is taken over, as in shelf_locate. Only the leader
 * takes the shelf and has its notes; the others learn its folder. */
pare_status study_open_shelf(const struct study *study, struct shelf *shelf, const char *root,
                             const char *stage, json_t *more);

/* Of the statistics that the cache holds already. */
pare_status study_cached_bytes(uint64_t *bytes, const struct study *study);

/* Measures it the first time. All ranks call it together. */
pare_status study_need_fisher(struct study *study);

/* In host memory, for the normed stream that enters a block: how much each token counts, and what
 * an error in each channel costs. */
pare_status study_input_metric(float **weights, float **costs, const struct study *study,
                               size_t block, struct room *room);

void study_close(struct study *study);

json_t *rows_identity(const struct rows *rows, size_t count);

#endif
