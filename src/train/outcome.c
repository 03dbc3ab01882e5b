#include "train/outcome.h"

#include <string.h>

#include "base/memory.h"
#include "checkpoint/manifest.h"
#include "store/folder.h"
#include "train/metrics.h"

static double number_at(const json_t *object, const char *key) {
    return json_number_value(json_field(object, key));
}

static size_t count_at(const json_t *object, const char *key) {
    return (size_t)json_integer_value(json_field(object, key));
}

pare_status outcome_make(pare_training **result, const json_t *summary, const json_t *history) {
    size_t records = json_array_size(history);
    pare_training *training = *result =
        mem_alloc(1, sizeof *training + records * (sizeof(double) + sizeof(pare_checkpoint_score)));
    if (!training)
        return PARE_NO_MEMORY;
    pare_checkpoint_score *scores = (pare_checkpoint_score *)(training + 1);
    double *losses = (double *)(scores + records);
    const json_t *merge = json_field(summary, "merge");
    *training = (pare_training){
        .losses = losses,
        .lr = number_at(json_field(summary, "course"), "lr"),
        .trainable_parameters = count_at(summary, "trainable_parameters"),
        .scores = scores,
        .kept_step = count_at(summary, "kept_step"),
        .merge_was_measured = merge,
        .merged = {count_at(summary, "kept_step"), number_at(merge, "loss"),
                   number_at(merge, "kl")},
        .merge_kl = number_at(merge, "kl_from_adapter"),
    };
    for (size_t i = 0; i < records; i++) {
        const json_t *record = json_array_get(history, i);
        training->tokens += count_at(record, "tokens");
        training->has_kl |= json_field(record, "held_out_kl") != NULL;
        if (json_field(record, "loss"))
            losses[training->steps++] = number_at(record, "loss");
        else
            scores[training->score_count++] = (pare_checkpoint_score){
                count_at(record, "step"), number_at(record, "held_out_loss"),
                number_at(record, "held_out_kl")};
    }
    return PARE_OK;
}

pare_status outcome_read_history(json_t **history, const char *output) {
    char path[PATH_MAX];
    struct mapping file;
    *history = json_array();
    TRY(path_join(path, output, MANIFEST_FOLDER "/" METRICS_LINES));
    TRY(mapping_open(&file, path));
    pare_status status = PARE_OK;
    for (size_t at = 0, size; status == PARE_OK && at < file.size; at += size + 1) {
        const uint8_t *end = memchr(file.data + at, '\n', file.size - at);
        size = end ? (size_t)(end - file.data) - at : file.size - at;
        json_t *record = json_loadb((const char *)file.data + at, size, 0, NULL);
        status = record ? json_push(*history, record)
                        : fail(PARE_BAD_INPUT, "%s: line %zu is not JSON", path,
                               json_array_size(*history) + 1);
    }
    mapping_close(&file);
    return status;
}

pare_status outcome_write_history(const char *output, const json_t *history) {
    char path[PATH_MAX];
    struct metrics *metrics = NULL;
    TRY(path_join(path, output, MANIFEST_FILE));
    TRY(folder_make_parents(path));
    path_to_parent(path);
    pare_status status = metrics_open(&metrics, path, history);
    return metrics_close(metrics, status);
}
