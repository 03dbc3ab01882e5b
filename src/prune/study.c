#include "prune/study.h"

#include "checkpoint/manifest.h"
#include "store/folder.h"

static pare_status locate(const struct study *study, struct shelf *shelf, const char *root,
                          const char *stage, json_t *more) {
    if (json_object_update(more, study->identity) != 0) {
        json_decref(more);
        more = NULL;
    }
    return shelf_locate(shelf, root, stage, more);
}

pare_status study_open_shelf(const struct study *study, struct shelf *shelf, const char *root,
                             const char *stage, json_t *more) {
    TRY(locate(study, shelf, root, stage, more));
    return comm_leads(study->comm) ? shelf_take(shelf, study->reporter) : PARE_OK;
}

pare_status study_cached_bytes(uint64_t *bytes, const struct study *study) {
    static const char *const stages[] = {FISHER_STAGE, SURVEY_STAGE};
    *bytes = 0;
    for (size_t i = 0; i < COUNT_OF(stages); i++) {
        struct shelf shelf;
        TRY(shelf_close(&shelf, locate(study, &shelf, study->cache, stages[i], json_object())));
        *bytes += folder_bytes(shelf.folder);
    }
    return PARE_OK;
}

pare_status study_need_fisher(struct study *study) {
    if (study->fisher.model)
        return PARE_OK;
    struct shelf shelf;
    pare_status status = study_open_shelf(study, &shelf, study->cache, FISHER_STAGE, json_object());
    if (status == PARE_OK) {
        study->fisher = (struct fisher){study->model, study->rows, study->options->seed,
                                        .has_removals = true, .comm = study->comm};
        status = fisher_open(&study->fisher, shelf.folder, study->reporter);
    }
    return shelf_close(&shelf, status);
}

pare_status study_input_metric(float **weights, float **costs, const struct study *study,
                               size_t block, struct room *room) {
    const struct block *own = study->model->blocks[block];
    TRY(fisher_token_weights(&study->fisher,
                             own->part_count ? fisher_stream(&study->fisher, block) : own->linears,
                             room, weights));
    TRY(ON_HOST(room, *costs, own->width));
    for (size_t i = 0; i < own->linear_count; i++) {
        float *group;
        if (!block_reads_stream(own, i) || own->linears[i].group != own->linears[i].index)
            continue;
        TRY(fisher_input_costs(&study->fisher, &own->linears[i], room, &group));
        for (size_t c = 0; c < own->width; c++)
            (*costs)[c] += group[c];
    }
    return PARE_OK;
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
