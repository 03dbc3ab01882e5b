/* What a run keeps in its workplace: state-STEP/ to go on from, and best-STEP/ with the values that
 * scored best. Each appears whole or not at all. docs/training.md describes them. */
#ifndef PARE_TRAIN_STATE_H
#define PARE_TRAIN_STATE_H

#include "train/optimizer.h"

/* Everything else follows from the step: the rate, the rows and every random number. */
struct progress {
    size_t step, best_step;
    json_t *history; /* the records of metrics.h */
};

/* `optimizer` is NULL after the last step. Removes what the new state makes needless. */
pare_status state_save(const char *folder, const struct progress *progress,
                       const struct parameters *parameters, const struct optimizer *optimizer);

/* Sets the values and the moments from the newest state. progress->history stays NULL if there is
 * none. */
pare_status state_restore(const char *folder, struct progress *progress,
                          const struct parameters *parameters, const struct optimizer *optimizer);

/* Removes the earlier best values, except `still_needed`: those that the saved state names. */
pare_status best_save(const char *folder, size_t step, size_t still_needed,
                      const struct parameters *parameters);
pare_status best_restore(const char *folder, size_t step, const struct parameters *parameters);

#endif
