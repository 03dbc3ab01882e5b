#include "train/latents.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "base/report.h"
#include "checkpoint/modelopt.h"
#include "model/excerpt.h"

pare_status round_latents(struct backend *backend, const struct stored_linear *linear,
                          const struct rounder *rounder, struct weights *rounded) {
    *rounded = linear->weights;
    rounded->codes = rounder->codes;
    rounded->block_scales = rounder->block_scales;
    return RUN(backend, encode_scaled, rounder->codes,
               &(struct scaled_values){rounder->values, rounder->block_scales, rounded->rows,
                                       rounded->columns, rounded->rounding},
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

static pare_status add_source(struct latents *latents, const char *folder) {
    TRY(path_format(latents->sources[latents->source_count].folder, "%s", folder));
    TRY(tensor_set_open(&latents->sources[latents->source_count].tensors, folder));
    latents->source_count++;
    return PARE_OK;
}

static pare_status is_dense(bool *dense, const char *folder) {
    char settings[PATH_MAX], path[PATH_MAX];
    json_t *config;
    TRY(path_join(settings, folder, MODELOPT_FILE));
    TRY(path_join(path, folder, "config.json"));
    if (path_is_file(settings) || !path_is_file(path))
        return PARE_OK;
    TRY(json_read_object(&config, path, CONFIG_MAX_BYTES));
    *dense = !json_field(config, "quantization_config");
    json_decref(config);
    return PARE_OK;
}

/* The next stored latents or dense ancestor. */
static pare_status search(struct latents *latents) {
    char *folder = latents->ancestor, path[PATH_MAX];
    while (latents->depth < MAX_ANCESTORS) {
        TRY(latents->depth++
                ? go_to_source(folder, latents->reporter)
                : path_format(folder, "%s", latents->model->checkpoint.location.folder));
        if (!*folder)
            break;
        TRY(own_path(path, folder, LATENTS_FOLDER));
        if (path_is_folder(path))
            return add_source(latents, path);
        bool dense = false;
        if (latents->depth > 1)
            TRY(is_dense(&dense, folder));
        if (dense) {
            TRY(add_source(latents, folder));
            break;
        }
    }
    latents->depth = MAX_ANCESTORS;
    return PARE_OK;
}

pare_status latents_search(struct latents *latents) {
    pare_status status = search(latents);
    if (status == PARE_OK || status == PARE_CANCELLED || status == PARE_NO_MEMORY)
        return status;
    latents->depth = MAX_ANCESTORS;
    report(latents->reporter, PARE_WARNING, "the latent weights are out of reach: %s",
           pare_error_message());
    return PARE_OK;
}

static bool find_candidate(const struct tensor_set *tensors, const struct stored_linear *linear,
                           struct weights *candidate) {
    char name[PATH_MAX];
    if (path_format(name, "%s.weight", linear->module) != PARE_OK)
        return false;
    const struct tensor *tensor = tensor_set_find(tensors, name);
    if (!tensor || tensor->rank != 2)
        return false;
    *candidate = (struct weights){
        .rows = tensor->shape[0], .columns = tensor->shape[1], .codes = tensor->data};
    const struct weights *whole =
        cutter_of(linear) ? &cutter_of(linear)->source.weights : &linear->weights;
    return candidate->rows == whole->rows && candidate->columns == whole->columns &&
           format_from_dense_dtype(&candidate->rounding.format, tensor->dtype) &&
           codes_are_finite(candidate);
}

/* Cut as the layer is. */
static pare_status upload_candidate(struct backend *backend, float *values,
                                    const struct stored_linear *linear, struct weights candidate) {
    if (!cutter_of(linear))
        return upload_decoded(backend, values, &candidate, linear->module, "weight");
    struct cutter cutter = *cutter_of(linear);
    cutter.source = (struct stored_linear){.weights = candidate};
    candidate.rows = linear->weights.rows;
    candidate.columns = linear->weights.columns;
    return upload_layer(
        backend, values,
        &(struct stored_linear){linear->module, .weights = candidate, .packing = &cutter.packing});
}

static pare_status gives_codes(bool *same, struct backend *backend,
                               const struct stored_linear *linear, const struct rounder *rounder) {
    struct weights rounded;
    TRY(round_latents(backend, linear, rounder, &rounded));
    size_t bytes = weights_code_bytes(&rounded);
    uint8_t codes[16 * KIB];
    *same = true;
    for (size_t at = 0; *same && at < bytes; at += sizeof codes) {
        size_t count = size_min(sizeof codes, bytes - at);
        TRY(RUN(backend, download, codes, rounded.codes + at, count));
        *same = memcmp(codes, linear->weights.codes + at, count) == 0;
    }
    return PARE_OK;
}

static pare_status upload_block_scales(struct backend *backend, const struct weights *weights,
                                       const struct rounder *rounder) {
    if (!rounder->block_scales)
        return PARE_OK;
    return RUN(backend, upload, rounder->block_scales, weights->block_scales,
               weights_scale_bytes(weights));
}

/* Only a value below zero rounds to the code of a negative zero. */
static void sink_negative_zeros(float *values, const struct weights *row) {
    for (size_t i = 0; i < row->columns; i++)
        if (values[i] == 0 && signbit(values[i]))
            values[i] = -fmaxf(0x1p-40F * weights_grid(row, 0, i).step, FLT_TRUE_MIN);
}

pare_status upload_codes(struct backend *backend, const struct weights *weights,
                         const struct rounder *rounder) {
    float *values, *device = rounder->values;
    TRY(upload_block_scales(backend, weights, rounder));
    TRY(ALLOC(values, weights->columns));
    pare_status status = PARE_OK;
    for (size_t i = 0; status == PARE_OK && i < weights->rows; i++) {
        struct weights row = weights_slice(weights, i, 1);
        weights_decode(values, &row);
        sink_negative_zeros(values, &row);
        status =
            RUN(backend, upload, device + i * row.columns, values, row.columns * sizeof *values);
    }
    mem_free(values);
    return status;
}

/* The codes of `linear` are at hand. */
static pare_status upload_best(struct latents *latents, const struct stored_linear *linear,
                               const struct rounder *rounder) {
    struct backend *backend = latents->model->backend;
    TRY(upload_block_scales(backend, &linear->weights, rounder));
    for (size_t i = 0;; i++) {
        struct weights candidate;
        bool fits;
        if (i == latents->source_count)
            TRY(latents_search(latents));
        if (i == latents->source_count)
            break;
        if (!find_candidate(latents->sources[i].tensors, linear, &candidate))
            continue;
        TRY(upload_candidate(backend, rounder->values, linear, candidate));
        TRY(gives_codes(&fits, backend, linear, rounder));
        latents->sources[i].used += fits;
        if (fits)
            return PARE_OK;
    }
    latents->missing++;
    return upload_codes(backend, &linear->weights, rounder);
}

pare_status latents_upload(struct latents *latents, const struct stored_linear *linear,
                           const struct rounder *rounder) {
    struct held_rows held = {0};
    pare_status status = stored_linear_read(&held, linear, 0, linear->weights.rows);
    if (status == PARE_OK)
        status = upload_best(latents,
                             &(struct stored_linear){.module = linear->module,
                                                     .weights = held.weights,
                                                     .packing = linear->packing},
                             rounder);
    held_rows_free(&held);
    return status;
}

void latents_report(const struct latents *latents) {
    for (size_t i = 0; i < latents->source_count; i++)
        if (latents->sources[i].used)
            report(latents->reporter, PARE_NOTE, "%zu layers start from the latent weights in %s",
                   latents->sources[i].used, latents->sources[i].folder);
    if (latents->missing)
        report(latents->reporter, PARE_NOTE,
               "%zu layers have no latent weights and start from their codes, which move only "
               "after many steps; quantize and train store them with --keep-latents",
               latents->missing);
}

void latents_close(struct latents *latents) {
    while (latents->source_count)
        tensor_set_close(latents->sources[--latents->source_count].tensors);
}
