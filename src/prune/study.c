#include "prune/study.h"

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
    if (status == PARE_OK) {
        study->fisher =
            (struct fisher){study->model, study->rows, study->options->seed, .has_removals = true};
        status = fisher_open(&study->fisher, shelf.folder, study->reporter);
    }
    return shelf_close(&shelf, status);
}

void study_close(struct study *study) {
    fisher_close(&study->fisher);
    json_decref(study->identity);
    json_decref(study->latencies);
    arena_free(&study->arena);
}

json_t *rows_identity(const struct rows *rows, size_t count) {
    return json_hash(rows_hash(rows, count));
}
