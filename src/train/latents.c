#include "train/latents.h"

#include <math.h>
#include <string.h>

#include "backend/training.h"
#include "base/report.h"
#include "checkpoint/modelopt.h"

/* Manifests could lead in a circle. */
#define MAX_ANCESTORS 8

pare_status round_latents(struct backend *backend, const struct stored_linear *linear,
                          const struct rounder *rounder, struct weights *rounded) {
    *rounded = linear->weights;
    rounded->codes = rounder->codes;
    rounded->block_scales = rounder->block_scales;
    size_t count = rounded->rows * rounded->columns;
    if (!rounder->block_scales)
        return RUN(backend, encode, rounder->codes, NULL, rounder->values, count,
                   rounded->rounding);
    return RUN(
        backend, encode_scaled, rounder->codes,
        &(struct scaled_values){rounder->values, rounder->block_scales, count, rounded->rounding},
        rounder->log_scales);
}

/* Replaces `folder` with that of the model it was made from; empty if it names none. */
static pare_status go_to_source(char folder[static PATH_MAX], const pare_reporter *reporter) {
    struct provenance made;
    struct model_location location;
    char name[PATH_MAX];
    TRY(manifest_read(&made, folder));
    *folder = 0;
    if (!*made.source)
        return PARE_OK;
    if (*made.revision)
        TRY(path_format(name, "%.*s@%s", (int)strcspn(made.source, "@"), made.source,
                        made.revision));
    TRY(hub_locate(&location, *made.revision ? name : made.source, HUB_WITH_WEIGHTS, NULL,
                   reporter));
    return path_format(folder, "%s", location.folder);
}

/* The nearest stored latents or dense ancestor. */
static pare_status search(struct latents *latents) {
    char *folder = latents->source, path[PATH_MAX];
    TRY(path_format(folder, "%s", latents->model->checkpoint.location.folder));
    for (size_t depth = 0; depth < MAX_ANCESTORS && *folder; depth++) {
        TRY(path_join(path, folder, LATENTS_FOLDER));
        if (path_is_folder(path)) {
            TRY(path_format(folder, "%s", path));
            return tensor_set_open(&latents->tensors, path);
        }
        TRY(path_join(path, folder, MODELOPT_FILE));
        if (depth && !path_is_file(path))
            return tensor_set_open(&latents->tensors, folder);
        TRY(go_to_source(folder, latents->reporter));
    }
    return PARE_OK;
}

static bool find_candidate(const struct latents *latents, const struct stored_linear *linear,
                           struct weights *candidate) {
    char name[PATH_MAX];
    if (!latents->tensors || path_format(name, "%s.weight", linear->module) != PARE_OK)
        return false;
    const struct tensor *tensor = tensor_set_find(latents->tensors, name);
    if (!tensor || tensor->rank != 2)
        return false;
    *candidate = (struct weights){
        .rows = tensor->shape[0], .columns = tensor->shape[1], .codes = tensor->data};
    return candidate->rows == linear->weights.rows &&
           candidate->columns == linear->weights.columns &&
           format_from_dense_dtype(&candidate->rounding.format, tensor->dtype) &&
           codes_are_finite(candidate);
}

static pare_status gives_codes(bool *same, struct backend *backend,
                               const struct stored_linear *linear, const struct rounder *rounder) {
    struct weights rounded;
    TRY(round_latents(backend, linear, rounder, &rounded));
    size_t bytes = format_code_bytes(rounded.rounding.format, rounded.rows * rounded.columns);
    uint8_t codes[16 * KIB];
    *same = true;
    for (size_t at = 0; *same && at < bytes; at += sizeof codes) {
        size_t count = size_min(sizeof codes, bytes - at);
        TRY(RUN(backend, download, codes, rounded.codes + at, count));
        *same = memcmp(codes, linear->weights.codes + at, count) == 0;
    }
    return PARE_OK;
}

static pare_status upload_codes(struct backend *backend, const struct weights *weights,
                                float *device) {
    float *values;
    TRY(ALLOC(values, weights->columns));
    pare_status status = PARE_OK;
    for (size_t i = 0; status == PARE_OK && i < weights->rows; i++) {
        struct weights row = weights_slice(weights, i, 1);
        weights_decode(values, &row);
        /* Only a value below zero rounds to the code of a negative zero. */
        for (size_t j = 0; j < row.columns; j++)
            values[j] =
                values[j] == 0 && signbit(values[j]) ? -0x1p-20F * row.rounding.scale : values[j];
        status =
            RUN(backend, upload, device + i * row.columns, values, row.columns * sizeof *values);
    }
    mem_free(values);
    return status;
}

pare_status latents_upload(struct latents *latents, const struct stored_linear *linear,
                           const struct rounder *rounder) {
    struct backend *backend = latents->model->backend;
    const struct weights *weights = &linear->weights;
    pare_status status = latents->searched ? PARE_OK : search(latents);
    latents->searched = true;
    if (status == PARE_CANCELLED || status == PARE_NO_MEMORY)
        return status;
    if (status != PARE_OK)
        report(latents->reporter, PARE_WARNING, "the latent weights are out of reach: %s",
               pare_error_message());

    TRY(stored_linear_check(linear));
    if (rounder->block_scales)
        TRY(RUN(backend, upload, rounder->block_scales, weights->block_scales,
                format_scale_bytes(weights->rounding.format, weights->rows * weights->columns)));
    struct weights candidate;
    bool fits = false;
    if (find_candidate(latents, linear, &candidate)) {
        TRY(upload_decoded(backend, rounder->values, &candidate, linear->module, "weight"));
        TRY(gives_codes(&fits, backend, linear, rounder));
    }
    latents->asked++;
    latents->found += fits;
    return fits ? PARE_OK : upload_codes(backend, weights, rounder->values);
}

void latents_report(const struct latents *latents) {
    if (latents->found)
        report(latents->reporter, PARE_NOTE, "%zu layers start from the latent weights in %s",
               latents->found, latents->source);
    if (latents->found < latents->asked)
        report(latents->reporter, PARE_NOTE,
               "%zu layers have no latent weights and start from their codes, which move only "
               "after many steps",
               latents->asked - latents->found);
}

void latents_close(struct latents *latents) {
    tensor_set_close(latents->tensors);
    latents->tensors = NULL;
}
