/* A training job: what was asked for, what the defaults come to, and what tells it from another. */
#ifndef PARE_TRAIN_JOB_H
#define PARE_TRAIN_JOB_H

#include "pare/train.h"
#include "text/tokenizer.h"
#include "train/learner.h"
#include "train/optimizer.h"

#define MAX_STEPS ((size_t)10000000)

struct job {
    struct model *model, *teacher; /* the teacher may be NULL */
    struct tokenizer *tokenizer;
    struct logit_cache *cache; /* may be NULL */
    /* Checked, and with seq_length, the temperature and every name filled in. */
    pare_train_options options;
    enum schedule schedule;
    bool narrow_moments, keeps_last;
    struct fp8_settings fp8;
    struct comm *comm;
    enum sharding sharding;
    struct mesh_shape mesh;
    double rate_cut; /* what the default rate is divided by; 0 for 1 */
    const pare_reporter *reporter;
};

/* The defaults that depend on the model and on the data. */
struct course {
    size_t rows, held_out_rows;
    size_t batch_rows, micro_batch_rows;
    size_t eval_every;
    struct optimizer_settings optimizer;
    struct learner_plan learner;
    double expected_seconds; /* 0 if that is not known */
};

static inline bool job_distills(const struct job *job) {
    return job->teacher || job->cache;
}

const char *job_method(const struct job *job);

/* Enough of `course` to tell the memory need by, before there are rows. It keeps the learner's
 * models and keepers. */
void job_shape(struct course *course, const struct job *job);

/* Takes the rows from the data options, or from the cache. `folder` keeps what the teacher writes.
 * `corpora` is to be closed on failure too. Sets course->rows and course->held_out_rows. */
pare_status job_rows(struct corpora *corpora, struct course *course, const struct job *job,
                     const char *folder);

/* Fills in the rest of `course`. */
pare_status job_course(struct course *course, const struct job *job);

/* Flat objects for workplace_bind: the options and inputs that decide the result, and then what
 * they came to. The caller owns *identity on failure too; the second gives NULL if memory is short.
 */
pare_status job_identity(json_t **identity, const struct job *job);
json_t *course_identity(const struct course *course, uint64_t data_hash, uint64_t held_out_hash);

/* Without the options that only shape the output, so that they may change while a run lasts. */
pare_status job_progress_identity(json_t **progress, json_t *identity);

#endif
