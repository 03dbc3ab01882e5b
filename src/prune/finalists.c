#include <math.h>
#include <stdlib.h>

#include "checkpoint/manifest.h"
#include "eval/grading.h"
#include "prune/notation.h"
#include "prune/output.h"
#include "prune/search.h"
#include "store/folder.h"

pare_status finalists_open(struct finalists *finalists, struct arena *arena, size_t capacity) {
    *finalists = (struct finalists){.capacity = capacity};
    return ARENA_ALLOC(arena, finalists->items, capacity);
}

bool finalists_would_take(const struct finalists *finalists, double predicted_kl) {
    return finalists->count < finalists->capacity ||
           predicted_kl < finalists->items[finalists->count - 1].predicted_kl;
}

pare_status finalists_offer(struct finalists *finalists, struct arena *arena,
                            const struct shape *shape, double predicted_kl) {
    size_t blocks = shape->model->block_count;
    for (size_t i = 0; i < finalists->count; i++)
        if (shape_hash(&finalists->items[i].shape, blocks) == shape_hash(shape, blocks))
            return PARE_OK;
    if (!finalists_would_take(finalists, predicted_kl))
        return PARE_OK;
    finalists->count = size_min(finalists->count + 1, finalists->capacity);
    struct finalist *at = finalists->items + finalists->count - 1;
    for (; at > finalists->items && at[-1].predicted_kl > predicted_kl; at--)
        *at = at[-1];
    at->predicted_kl = predicted_kl;
    return shape_copy(&at->shape, shape, arena);
}

static pare_status write_finalist(const char *folder, const struct study *study,
                                  const struct shape *shape) {
    char path[PATH_MAX];
    TRY(path_join(path, folder, "config.json"));
    TRY(folder_remove(folder));
    TRY(folder_make_parents(path));
    return write_pruned(folder, study, shape);
}

/* A task takes a whole model, so the shape is written out for a while. */
static pare_status sit_exam(double *accuracy, const struct study *study, const struct shape *shape,
                            const struct exam *exam) {
    char folder[PATH_MAX];
    struct model *model = NULL;
    struct grades grades = {0};
    TRY(path_join(folder, study->workplace, "finalist"));
    TRY(ON_LEADER(study->comm, write_finalist(folder, study, shape)));
    pare_status status = model_open(&model, folder, study->model->backend, NULL);
    if (status == PARE_OK)
        status = grade_exam(&grades, exam, model, study->comm, study->reporter);
    *accuracy = grades.result.accuracy.value;
    grades_free(&grades);
    model_close(model);
    TRY(status);
    TRY(comm_barrier(study->comm));
    return ON_LEADER(study->comm, folder_remove(folder));
}

static json_t *exam_identity(const struct exam *exam) {
    json_t *answers = json_array();
    for (size_t i = 0; i < exam->questions.count; i++) {
        const struct question *question = &exam->questions.items[i];
        struct span right = question->choices[question->answer];
        json_array_append_new(answers, manifest_hash(right.text, right.size));
    }
    char *text = json_dumps(answers, 0);
    json_t *identity = json_pack("{ss so so so}", "task", exam->task->name, "prompts",
                                 rows_identity(&exam->prompts, exam->prompts.count), "endings",
                                 rows_identity(&exam->endings, exam->endings.count), "answers",
                                 text ? manifest_hash(text, strlen(text)) : NULL);
    free(text);
    json_decref(answers);
    return identity;
}

static pare_status grade(double *accuracy, struct shelf *shelf, const struct study *study,
                         const struct shape *shape, const struct exam *exam) {
    TRY(study_open_shelf(study, shelf, study->cache, "task", exam_identity(exam)));
    const json_t *noted = json_field(shelf->notes, key_of(shape).text);
    *accuracy = json_is_number(noted) ? json_number_value(noted) : NAN;
    TRY(comm_broadcast(study->comm, accuracy, sizeof *accuracy, 0));
    if (!isnan(*accuracy))
        return PARE_OK;
    TRY(sit_exam(accuracy, study, shape, exam));
    TRY(json_put(shelf->notes, key_of(shape).text, json_real(*accuracy)));
    return ON_LEADER(study->comm, shelf_save(shelf));
}

static double merit_of(const json_t *entry) {
    const json_t *accuracy = json_field(entry, "accuracy");
    return accuracy ? json_number_value(accuracy) : -json_number_value(json_field(entry, "kl"));
}

/* Moves the last entry up past those of less merit, and gives its place. */
static pare_status promote_last(size_t *place, json_t *list) {
    size_t last = json_array_size(list) - 1;
    json_t *entry = json_array_get(list, last);
    for (*place = 0; merit_of(json_array_get(list, *place)) >= merit_of(entry) && *place < last;)
        ++*place;
    if (json_array_insert(list, *place, entry) != 0 || json_array_remove(list, last + 1) != 0)
        return fail(PARE_NO_MEMORY, "out of memory while listing the finalists");
    return PARE_OK;
}

static pare_status describe(json_t *list, struct study *study, const struct finalist *finalist,
                            double kl, double accuracy) {
    struct costs costs;
    TRY(shape_costs(&costs, study, &finalist->shape));
    json_t *entry = describe_costs(&costs);
    TRY(json_push(list, entry));
    TRY(json_put(entry, "predicted_kl", json_real(finalist->predicted_kl)));
    TRY(json_put(entry, "kl", json_real(kl)));
    if (!isnan(accuracy))
        TRY(json_put(entry, "accuracy", json_real(accuracy)));
    return json_put(entry, "shape", shape_describe(&finalist->shape));
}

pare_status finalists_judge(struct shape *best, json_t *list, const struct finalists *finalists,
                            const struct search_task *task, const struct exam *exam) {
    struct study *study = task->study;
    struct shape *shapes;
    double *kls;
    if (!finalists->count)
        return fail(PARE_BAD_INPUT,
                    "no shape meets all of the targets together; raise one of them");
    TRY(ARENA_ALLOC(&study->arena, shapes, finalists->count));
    TRY(ARENA_ALLOC(&study->arena, kls, finalists->count));
    for (size_t i = 0; i < finalists->count; i++)
        shapes[i] = finalists->items[i].shape;
    jury_begin(task->full, study->cache, "finalists", "judging finalists", finalists->count);
    TRY(jury_judge(task->full, shapes, finalists->count, 0, kls));
    TRY(jury_end(task->full));
    for (size_t i = 0; i < finalists->count; i++) {
        struct shelf shelf;
        double accuracy = NAN;
        if (exam)
            TRY(shelf_close(&shelf, grade(&accuracy, &shelf, study, &shapes[i], exam)));
        TRY(describe(list, study, &finalists->items[i], kls[i], accuracy));
        size_t place;
        TRY(promote_last(&place, list));
        if (!place)
            *best = shapes[i];
    }
    return PARE_OK;
}
