/* A run's figures, step by step, as metrics.jsonl and as a TensorBoard event file. Neither holds a
 * time, so a run repeats their bytes. */
#ifndef PARE_TRAIN_METRICS_H
#define PARE_TRAIN_METRICS_H

#include "base/json.h"

#define METRICS_LINES "metrics.jsonl"
#define METRICS_EVENTS "events.out.tfevents.pare"

struct metrics;

/* Starts both files in `folder` anew, from `history`: an array of records, as for metrics_add. */
pare_status metrics_open(struct metrics **opened, const char *folder, const json_t *history);

/* `record` has a whole number `step`. Its other numbers are TensorBoard's scalars. */
pare_status metrics_add(struct metrics *metrics, const json_t *record);

/* Syncs the files if `status` is PARE_OK, closes in any case, and returns the first failure.
 * Accepts NULL. */
pare_status metrics_close(struct metrics *metrics, pare_status status);

#endif
