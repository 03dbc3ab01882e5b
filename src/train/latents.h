/* Latent weights: unrounded values that round to a model's codes under its scales. Training that
 * starts from them knows which weights are close to their next code. */
#ifndef PARE_TRAIN_LATENTS_H
#define PARE_TRAIN_LATENTS_H

#include "checkpoint/manifest.h"
#include "model/model.h"

#define LATENTS_FOLDER MANIFEST_FOLDER "/latents"

/* Manifests could lead in a circle. */
#define MAX_ANCESTORS 8

/* Zeroed but for the first two, it is ready. It looks for sources as it needs them, from the model
 * back to its dense ancestor: a layer that one run left frozen has its latents further back. */
struct latents {
    const struct model *model;
    const pare_reporter *reporter;
    char ancestor[PATH_MAX]; /* the ancestor that was looked at last */
    size_t depth;
    struct {
        struct tensor_set *tensors;
        char folder[PATH_MAX];
        size_t used;
    } sources[MAX_ANCESTORS];
    size_t source_count, missing;
};

/* A quantized layer on the device, on its way to codes. */
struct rounder {
    float *values;
    uint8_t *block_scales;   /* NULL for a format without */
    const float *log_scales; /* may be NULL; sets the block scales first */
    uint8_t *codes;
};

/* The one rounding of trained weights. *rounded points into the device's memory. */
pare_status round_latents(struct backend *backend, const struct stored_linear *linear,
                          const struct rounder *rounder, struct weights *rounded);

/* Fills in the values and the block scales with those of the codes. */
pare_status upload_codes(struct backend *backend, const struct weights *weights,
                         const struct rounder *rounder);

/* Adds the next source, if there is one. One that is out of reach draws a warning. */
pare_status latents_search(struct latents *latents);

/* Fills in the values and the block scales, and uses the room for codes. Where the source has no
 * values that give the layer's codes, they are the decoded codes. */
pare_status latents_upload(struct latents *latents, const struct stored_linear *linear,
                           const struct rounder *rounder);

/* Says where the values came from. */
void latents_report(const struct latents *latents);
void latents_close(struct latents *latents);

#endif
