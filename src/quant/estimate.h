/* What a run is going to take, roughly. */
#ifndef PARE_QUANT_ESTIMATE_H
#define PARE_QUANT_ESTIMATE_H

#include "quant/plan.h"

struct estimate {
    uint64_t memory_bytes;
    uint64_t work_bytes;    /* of disk beside the output, until it is finished */
    uint64_t spilled_bytes; /* of activations, in TMPDIR */
    double seconds;
};

/* `chooses` says whether formats are still to be chosen under a budget. It times a small product.
 */
pare_status estimate_run(struct estimate *estimate, const struct plan *plan, bool chooses);

#endif
