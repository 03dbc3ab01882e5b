#include "train/state.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "checkpoint/tensor_writer.h"
#include "store/folder.h"

#define STATE_VERSION 1
#define STATE_FILE "state.json"
#define STATE_MAX_BYTES (4 * GIB)
#define MOMENTS "moments"
#define FP8_RECORD "fp8_record"

/* The checksum chains the hashes of such runs, so their size is part of the format. */
#define RUN_BYTES (4 * MIB)

/* The tensors of one folder: each parameter and then, if there is an optimizer, the moments and any
 * record of delayed scaling. */
struct contents {
    const struct parameters *parameters;
    const struct optimizer *optimizer;
};

static size_t tensor_count(struct contents contents) {
    return contents.parameters->count +
           (contents.optimizer ? 1 + (contents.parameters->fp8.record != NULL) : 0);
}

static struct tensor layout_of(struct contents contents, size_t index) {
    if (index == contents.parameters->count) {
        size_t bytes = contents.optimizer->bytes;
        return (struct tensor){
            .name = MOMENTS, .dtype = DTYPE_U8, .rank = 1, .shape = {bytes}, .bytes = bytes};
    }
    if (index > contents.parameters->count) {
        size_t count = contents.parameters->fp8.record_floats;
        return (struct tensor){.name = FP8_RECORD,
                               .dtype = DTYPE_F32,
                               .rank = 1,
                               .shape = {count},
                               .bytes = count * sizeof(float)};
    }
    const struct parameter *parameter = &contents.parameters->items[index];
    return (struct tensor){.name = parameter->name,
                           .dtype = DTYPE_F32,
                           .rank = 2,
                           .shape = {parameter->rows, parameter->columns},
                           .bytes = parameter_count(parameter) * sizeof(float)};
}

static pare_status fetch_run(uint8_t *run, struct contents contents, size_t index, size_t first,
                             size_t bytes) {
    const struct parameters *parameters = contents.parameters;
    if (index < parameters->count)
        return RUN(parameters->model->backend, download, run,
                   (uint8_t *)parameters->items[index].values + first, bytes);
    if (index == parameters->count)
        return optimizer_read(contents.optimizer, run, first, bytes);
    memcpy(run, (uint8_t *)parameters->fp8.record + first, bytes);
    return PARE_OK;
}

static pare_status take_tensor(struct contents contents, size_t index,
                               const struct tensor *tensor) {
    const struct parameters *parameters = contents.parameters;
    if (index < parameters->count)
        return RUN(parameters->model->backend, upload, parameters->items[index].values,
                   tensor->data, tensor->bytes);
    if (index == parameters->count)
        return optimizer_write(contents.optimizer, 0, tensor->data, tensor->bytes);
    memcpy(parameters->fp8.record, tensor->data, tensor->bytes);
    return PARE_OK;
}

static pare_status write_tensors(struct tensor_writer *writer, uint64_t *checksum,
                                 const char *folder, struct contents contents, uint8_t *run) {
    for (size_t i = 0; i < tensor_count(contents); i++) {
        struct tensor layout = layout_of(contents, i);
        TRY(tensor_writer_declare(writer, &layout));
    }
    TRY(tensor_writer_start(writer, folder));
    for (size_t i = 0; i < tensor_count(contents); i++) {
        struct tensor layout = layout_of(contents, i);
        for (size_t at = 0; at < layout.bytes; at += RUN_BYTES) {
            size_t bytes = size_min(RUN_BYTES, layout.bytes - at);
            TRY(fetch_run(run, contents, i, at, bytes));
            *checksum = XXH3_64bits_withSeed(run, bytes, *checksum);
            TRY(tensor_writer_append(writer, layout.name, run, bytes));
        }
    }
    return tensor_writer_finish(writer);
}

static pare_status write_folder(const char *folder, struct contents contents,
                                const struct progress *progress) {
    struct tensor_writer *writer = NULL;
    uint64_t checksum = 0;
    uint8_t *run;
    TRY(ALLOC(run, RUN_BYTES));
    pare_status status = tensor_writer_open(&writer, UINT64_MAX);
    if (status == PARE_OK)
        status = write_tensors(writer, &checksum, folder, contents, run);
    tensor_writer_close(writer);
    mem_free(run);
    TRY(status);

    char path[PATH_MAX];
    TRY(path_join(path, folder, STATE_FILE));
    json_t *state =
        json_pack("{si sI sI so sO*}", "version", STATE_VERSION, "step", (json_int_t)progress->step,
                  "best_step", (json_int_t)progress->best_step, "checksum", json_hash(checksum),
                  "history", progress->history);
    status = json_write(path, state);
    json_decref(state);
    return status == PARE_OK ? folder_sync(folder) : status;
}

static pare_status save(const char *folder, const char *kind, struct contents contents,
                        const struct progress *progress) {
    char draft[PATH_MAX], path[PATH_MAX];
    TRY(path_join(draft, folder, "saving"));
    TRY(path_format(path, "%s/%s-%zu", folder, kind, progress->step));
    TRY(folder_remove(draft));
    if (mkdir(draft, 0777) != 0)
        return fail_errno("cannot create %s", draft);
    TRY(write_folder(draft, contents, progress));
    /* A killed run may have got this far before. */
    TRY(folder_remove(path));
    if (rename(draft, path) != 0)
        return fail_errno("cannot create %s", path);
    return folder_sync(folder);
}

/* The folders KIND-STEP. */
struct survey {
    const char *kind;
    bool removes;
    size_t keep[2];
    size_t newest; /* 0 if there is none */
};

static pare_status survey_entry(void *user, const char *path, const char *name,
                                const struct stat *info) {
    struct survey *survey = user;
    size_t length = strlen(survey->kind);
    if (!S_ISDIR(info->st_mode) || strncmp(name, survey->kind, length) != 0 || name[length] != '-')
        return PARE_OK;
    size_t step = strtoull(name + length + 1, NULL, 10);
    survey->newest = size_max(survey->newest, step);
    return survey->removes && step != survey->keep[0] && step != survey->keep[1]
               ? folder_remove(path)
               : PARE_OK;
}

static pare_status keep_only(const char *folder, const char *kind, size_t one, size_t other) {
    return folder_visit(folder, survey_entry, &(struct survey){kind, true, {one, other}, 0});
}

pare_status state_save(const char *folder, const struct progress *progress,
                       const struct parameters *parameters, const struct optimizer *optimizer) {
    TRY(save(folder, "state", (struct contents){parameters, optimizer}, progress));
    TRY(keep_only(folder, "state", progress->step, progress->step));
    return keep_only(folder, "best", progress->best_step, progress->best_step);
}

pare_status best_save(const char *folder, size_t step, size_t still_needed,
                      const struct parameters *parameters) {
    TRY(save(folder, "best", (struct contents){parameters, NULL},
             &(struct progress){step, step, NULL}));
    return keep_only(folder, "best", step, still_needed);
}

static pare_status read_tensors(const struct tensor_set *set, struct contents contents,
                                const char *expected) {
    uint64_t checksum = 0;
    for (size_t i = 0; i < tensor_count(contents); i++) {
        struct tensor layout = layout_of(contents, i);
        const struct tensor *tensor = tensor_set_find(set, layout.name);
        if (!tensor || tensor->dtype != layout.dtype || tensor->bytes != layout.bytes)
            return fail(PARE_BAD_INPUT, "the tensor %s is missing or has another size",
                        layout.name);
        for (size_t at = 0; at < layout.bytes; at += RUN_BYTES)
            checksum = XXH3_64bits_withSeed(tensor->data + at,
                                            size_min(RUN_BYTES, layout.bytes - at), checksum);
        TRY(take_tensor(contents, i, tensor));
    }
    if (!expected || strtoull(expected, NULL, 16) != checksum)
        return fail(PARE_BAD_INPUT, "its tensors do not match their checksum");
    return PARE_OK;
}

static pare_status read_contents(const char *folder, const json_t *state, struct contents contents,
                                 struct progress *progress) {
    json_int_t version = json_integer_value(json_field(state, "version"));
    if (version != STATE_VERSION)
        return fail(PARE_UNSUPPORTED, "it has version %lld, and this pare reads version %d",
                    version, STATE_VERSION);
    progress->best_step = (size_t)json_integer_value(json_field(state, "best_step"));
    if ((size_t)json_integer_value(json_field(state, "step")) != progress->step ||
        progress->best_step > progress->step)
        return fail(PARE_BAD_INPUT, STATE_FILE " names other steps");
    struct tensor_set *set;
    TRY(tensor_set_open(&set, folder));
    pare_status status = read_tensors(set, contents, json_text(json_field(state, "checksum")));
    tensor_set_close(set);
    progress->history = json_incref(json_field(state, "history"));
    return status;
}

/* progress->step says which. */
static pare_status restore(const char *folder, const char *kind, struct contents contents,
                           struct progress *progress) {
    char own[PATH_MAX], path[PATH_MAX];
    json_t *state = NULL;
    TRY(path_format(own, "%s/%s-%zu", folder, kind, progress->step));
    TRY(path_join(path, own, STATE_FILE));
    pare_status status = json_read_object(&state, path, STATE_MAX_BYTES);
    if (status == PARE_OK)
        status = read_contents(own, state, contents, progress);
    json_decref(state);
    return error_within(status, "cannot go on from %s (delete %s to start again)", own, folder);
}

pare_status state_restore(const char *folder, struct progress *progress,
                          const struct parameters *parameters, const struct optimizer *optimizer) {
    struct survey survey = {.kind = "state"};
    TRY(folder_visit(folder, survey_entry, &survey));
    *progress = (struct progress){.step = survey.newest};
    if (!progress->step)
        return PARE_OK;
    bool finished = progress->step == optimizer->settings.steps;
    TRY(restore(folder, "state", (struct contents){parameters, finished ? NULL : optimizer},
                progress));
    if (progress->step > optimizer->settings.steps ||
        json_array_size(progress->history) < progress->step)
        return fail(PARE_BAD_INPUT, "%s/state-%zu does not fit this run; delete %s to start again",
                    folder, progress->step, folder);
    return PARE_OK;
}

pare_status best_restore(const char *folder, size_t step, const struct parameters *parameters) {
    struct progress progress = {.step = step};
    pare_status status = restore(folder, "best", (struct contents){parameters, NULL}, &progress);
    json_decref(progress.history);
    return status;
}
