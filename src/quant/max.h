/* The max algorithm: each scale is set by the largest magnitude under it, and each value is
 * rounded to the nearest code. A fused group shares its tensor scales, since runtimes keep one. */
#ifndef PARE_QUANT_MAX_H
#define PARE_QUANT_MAX_H

#include "checkpoint/writer.h"
#include "model/model.h"
#include "text/tokens.h"

struct max_job {
    struct model *model;
    const struct scheme *scheme;
    const bool *selected; /* for each of the model's linears */
    float *input_amax;    /* the same, zeroed; a group's first linear holds the group's */
};

/* False if no input is rounded, or if the source has every input scale already. */
bool max_needs_calibration(const struct max_job *job);

pare_status max_calibrate(const struct max_job *job, const struct rows *rows, size_t batch_rows,
                          const pare_reporter *reporter);

/* Rounds the selected linears into the writer, a few rows at a time. Weights that are in the
 * scheme's format already keep their codes. */
pare_status max_write(const struct max_job *job, struct checkpoint_writer *writer,
                      const pare_reporter *reporter);

#endif
