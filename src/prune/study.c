#include "prune/study.h"

#include <xxhash.h>

#include "checkpoint/manifest.h"

pare_status study_open_shelf(const struct study *study, struct shelf *shelf, const char *root,
                             const char *stage, json_t *more) {
    if (json_object_update(more, study->identity) != 0) {
        json_decref(more);
        more = NULL;
    }
    return shelf_open(shelf, root, stage, more, study->reporter);
}

pare_status study_need_fisher(struct study *study) {
    if (study->fisher.model)
        return PARE_OK;
    struct shelf shelf;
    pare_status status =
        study_open_shelf(study, &shelf, study->cache, "sensitivity", json_object());
    if (status == PARE_OK)
        status = fisher_open(&study->fisher, study->model, study->rows, shelf.folder,
                             study->options->seed, study->reporter);
    return shelf_close(&shelf, status);
}

void study_close(struct study *study) {
    fisher_close(&study->fisher);
    json_decref(study->identity);
    json_decref(study->latencies);
    arena_free(&study->arena);
}

json_t *rows_identity(const struct rows *rows, size_t count) {
    size_t tokens = row_start(rows, count);
    uint64_t hash = XXH3_64bits(rows->tokens.ids, tokens * sizeof *rows->tokens.ids);
    hash = XXH3_64bits_withSeed(rows->ends, count * sizeof *rows->ends, hash);
    if (rows->is_context)
        hash = XXH3_64bits_withSeed(rows->is_context, tokens * sizeof *rows->is_context, hash);
    return json_hash(hash);
}
