/* What a run of pruning and its planning share. */
#ifndef PARE_PRUNE_PRUNE_RUN_H
#define PARE_PRUNE_PRUNE_RUN_H

#include "eval/scores.h"
#include "model/calibration.h"
#include "model/rewrite.h"
#include "prune/prune.h"
#include "prune/search.h"
#include "store/workplace.h"

struct run {
    const struct prune_request *request;
    pare_prune_result *result;
    const char *inputs[3]; /* besides the model, which the output must spare */
    bool has_gguf_form, suits_servers, loses_attention;
    char new_type[64]; /* the model_type, if it is not the source's */
    struct study study;
    struct dimensions dimensions;
    struct search_task task;
    struct jury quick, full;
    struct shape shape, plain;
    size_t unnamed_drops;
    struct workplace *workplace; /* only the leader has it, and the rewrite */
    char folder[PATH_MAX];
    struct row_set rows;
    struct rewrite rewrite;
    struct model *written;
    struct scores scores; /* of what was written */
};

/* All that a dry run does. */
pare_status prune_plan(struct run *run);

/* A part of that, which must be repeated once latencies can be measured. */
pare_status prune_settle_targets(struct run *run);

/* Puts it into the result, and makes every refusal that writing its config makes. */
pare_status prune_describe_shape(struct run *run, const struct shape *shape);
void prune_report_runtimes(const struct run *run);

/* Takes over `value`. The result's texts last as long as the model. */
pare_status prune_keep_json(const char **kept, const struct run *run, json_t *value);

uint64_t prune_statistics_bytes(const struct run *run);
uint64_t prune_output_bytes(const struct run *run);

/* The most that activations take in TMPDIR at one time. */
uint64_t prune_temporary_bytes(const struct run *run);

#endif
