/* What becomes of each of a source's tensors in a folder that is written from it. */
#ifndef PARE_CHECKPOINT_FATES_H
#define PARE_CHECKPOINT_FATES_H

#include "checkpoint/writer.h"

struct fate {
    enum {
        COPIED,
        CONVERTED,
        QUANTIZED,
        DROPPED,
    } kind;
    struct tensor output;              /* unless it is quantized */
    const struct stored_linear *layer; /* whose weights it holds */
    bool supplied;                     /* by the caller, with new values */
    bool written;
    struct fate *twin; /* a head and an embedding that get the same codes */
};

struct fates {
    struct checkpoint_plan *plan;
    struct arena *arena;
    const struct tensor *tensors;
    size_t count;
    struct fate *items; /* for each tensor, and then for a head that the source lacks */
};

/* `fates` comes with its first two fields. Without `keeps_codes`, quantized layers are decoded. It
 * tells the plan if a tie is broken. */
pare_status fates_decide(struct fates *fates, bool keeps_codes);

struct fate *fate_of(const struct fates *fates, const char *module, const char *part);

static inline const struct stored_linear *head_of(const struct checkpoint_plan *plan) {
    return &plan->layers[plan->layer_count - 2];
}

#endif
