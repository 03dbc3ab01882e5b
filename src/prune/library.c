#include "prune/library.h"

#include <math.h>

#include "model/uneven.h"
#include "prune/imitation.h"
#include "store/folder.h"

#define MEASURED_RUNGS 3
#define FEW_RUNGS 6        /* where three axes multiply */
#define BLOCKS_OF_A_RANK 2 /* in a round: neighbours, whose kinds and work often differ */
#define MOST_TRIED (MAX_AXES * MEASURED_RUNGS + 1)

static const struct rung *rung_of(const struct variants *variants, size_t variant, size_t axis) {
    const struct ladder *ladder = variants->ladders;
    for (; ladder < variants->ladders + axis; ladder++)
        variant /= size_max(ladder->count, 1);
    return &ladder->rungs[variant % size_max(ladder->count, 1)];
}

static pare_status open_variants(struct variants *variants, const struct search_task *task,
                                 size_t index, size_t width) {
    struct study *study = task->study;
    const struct block *block = study->model->blocks[index];
    size_t kept = 1;
    for (size_t i = 0; i < block->axis_count; i++) {
        TRY(ladder_open(&variants->ladders[i], &study->arena, study->options,
                        dimension_of_axis(task->dimensions, block, i), block->axes[i].size,
                        block->axis_count > 2 ? FEW_RUNGS : MOST_RUNGS));
        ladder_pick(&variants->ladders[i], MEASURED_RUNGS);
        kept *= variants->ladders[i].count;
    }
    variants->count = kept + 1;
    TRY(ARENA_ALLOC(&study->arena, variants->cuts, variants->count));
    TRY(ARENA_ALLOC(&study->arena, variants->costs, variants->count));
    TRY(ARENA_ALLOC(&study->arena, variants->rises, variants->count));
    for (size_t i = 0; i < variants->count; i++) {
        variants->cuts[i].is_gone = i == kept;
        for (size_t axis = 0; axis < block->axis_count; axis++)
            variants->cuts[i].sizes[axis] = rung_of(variants, i, axis)->size;
        TRY(cut_costs(&variants->costs[i], study, index, &variants->cuts[i], width));
    }
    return PARE_OK;
}

pare_status library_open(struct library *library, const struct search_task *task, size_t width) {
    struct study *study = task->study;
    size_t count = study->model->block_count;
    double share =
        task->dimensions->items[DEPTH].is_kept ? 0 : study->options->max_depth_pruning.value;
    *library =
        (struct library){.most_drops = size_min((size_t)(share * (double)count + 1e-9), count - 1)};
    TRY(shape_copy(&library->base, &task->whole, &study->arena));
    library->base.width = width;
    TRY(ends_costs(&library->ends, study, width));
    TRY(ARENA_ALLOC(&study->arena, library->blocks, count));
    for (size_t i = 0; i < count; i++)
        TRY(open_variants(&library->blocks[i], task, i, width));
    return PARE_OK;
}

/* The variants of one block that are judged. */
struct trials {
    size_t block, count;
    struct shape shapes[MOST_TRIED];
    double *kls, *rises[MOST_TRIED];
};

/* Blocks are scored in rounds, in which each rank takes some by itself. */
struct scorer {
    struct library *library;
    const struct search_task *task;
    struct trials *round;
    double *kls;         /* [blocks of a round, MOST_TRIED] */
    const char *scratch; /* this rank's folder */
    /* For distilling: the base's stream of the calibration rows, before a block and after it. */
    struct meter meter;
    struct course course;
    struct activations before, after;
    size_t passed;
    struct carving carving;
    struct ends ends;
};

static pare_status try_cut(const struct scorer *s, struct trials *t, struct cut cut, double *rise) {
    struct study *study = s->task->study;
    if (study->options->distill_blocks && !cut.is_gone &&
        !study->model->blocks[t->block]->part_count)
        TRY(ARENA_PRINTF(&study->arena, cut.parcel, "%s/distilled/%zu", s->scratch, t->count));
    TRY(shape_copy(&t->shapes[t->count], &s->library->base, &study->arena));
    t->shapes[t->count].cuts[t->block] = cut;
    t->rises[t->count++] = rise;
    return PARE_OK;
}

static pare_status list_trials(const struct scorer *s, struct trials *t) {
    const struct study *study = s->task->study;
    size_t index = t->block;
    const struct variants *variants = &s->library->blocks[index];
    for (size_t axis = 0; axis < study->model->blocks[index]->axis_count; axis++) {
        const struct ladder *ladder = &variants->ladders[axis];
        for (struct rung *rung = ladder->rungs; rung < ladder->rungs + ladder->count; rung++) {
            struct cut cut = variants->cuts[0];
            cut.sizes[axis] = rung->size;
            rung->foreseen = study->survey->blocks[index]
                                 .axes[s->library->base.is_solved][axis]
                                 .losses[rung->size];
            if (rung->is_measured)
                TRY(try_cut(s, t, cut, &rung->kl));
        }
    }
    size_t last = variants->count - 1;
    variants->rises[last] = INFINITY;
    return s->library->most_drops ? try_cut(s, t, variants->cuts[last], &variants->rises[last])
                                  : PARE_OK;
}

static pare_status pass_base(struct scorer *s) {
    TRY(course_copy(&s->course, &s->before, &s->after, all_of(&s->after)));
    TRY(carving_open(&s->carving, s->task->study, &s->library->base, s->passed++));
    return course_run(&s->course, &s->after, s->carving.block);
}

static pare_status approach(struct scorer *s, size_t index) {
    struct study *study = s->task->study;
    if (!s->course.walk.model) {
        s->meter = (struct meter){study->reporter, "distilling blocks", study->rows->tokens.count,
                                  walk_work(study->model, study->rows->tokens.count), 0};
        TRY(course_open(&s->course, study->model, study->rows, study->rows->count,
                        study->options->calibration.batch_size, &s->meter, NULL));
        TRY(ends_open(&s->ends, study, &s->library->base));
        TRY(course_map(&s->course, &s->after, &s->course.source, s->ends.embedding_map,
                       s->ends.width));
        activations_close(&s->course.source);
    }
    while (s->passed <= index)
        TRY(carving_close(&s->carving, pass_base(s)));
    return PARE_OK;
}

/* The variant gets the base's input, and learns the base's output. */
static pare_status distill(struct scorer *s, const struct shape *shape, size_t index) {
    struct study *study = s->task->study;
    const char *path = shape->cuts[index].parcel;
    TRY(approach(s, index));
    shape->cuts[index].parcel = NULL;
    TRY(carving_open_values(&s->carving, study, shape, index));
    shape->cuts[index].parcel = path;
    TRY(tune_carving(
        &(struct imitation){study, &s->carving, &s->course, &s->before, &s->after, index}, 1));
    TRY(folder_make_parents(path));
    return carving_save(&s->carving, path);
}

static bool awaits_distilling(const struct trials *t, size_t i) {
    return isnan(t->kls[i]) && t->shapes[i].cuts[t->block].parcel;
}

/* No KL is below 0, so that stands for those that another rank will find. */
static pare_status recall_block(const struct scorer *s, struct trials *t, bool is_own) {
    struct study *study = s->task->study;
    TRY(list_trials(s, t));
    TRY(jury_recall(s->task->quick, t->shapes, t->count, t->kls));
    for (size_t i = 0; i < t->count; i++) {
        if (awaits_distilling(t, i))
            TRY(study_need_fisher(study));
        study->scored_variants += isnan(t->kls[i]) != 0;
        t->kls[i] = is_own ? t->kls[i] : 0;
    }
    return PARE_OK;
}

static pare_status try_block(struct scorer *s, const struct trials *t) {
    for (size_t i = 0; i < t->count; i++)
        if (awaits_distilling(t, i))
            TRY(carving_close(&s->carving, distill(s, &t->shapes[i], t->block)));
    return jury_try(s->task->quick, t->shapes, t->count, t->block, t->kls);
}

static pare_status conclude_block(const struct scorer *s, const struct trials *t) {
    const struct variants *variants = &s->library->blocks[t->block];
    size_t axes = s->library->base.model->blocks[t->block]->axis_count;
    TRY(jury_note(s->task->quick, t->shapes, t->count, t->kls));
    for (size_t i = 0; i < t->count; i++)
        *t->rises[i] = fmax(t->kls[i] - s->library->base_kl, 0);
    for (size_t axis = 0; axis < axes; axis++) {
        ladder_interpolate(&variants->ladders[axis]);
        for (size_t i = 0; i + 1 < variants->count; i++)
            variants->rises[i] += rung_of(variants, i, axis)->kl;
    }
    return PARE_OK;
}

static pare_status score_round(struct scorer *s, size_t first, size_t count) {
    struct comm *comm = s->task->study->comm;
    struct range own = rank_share(comm, count);
    for (size_t i = 0; i < count; i++) {
        s->round[i] = (struct trials){first + i, .kls = s->kls + i * MOST_TRIED};
        TRY(recall_block(s, &s->round[i], share_holds(own, i)));
    }
    for (size_t i = own.first; i < share_end(own); i++)
        TRY(try_block(s, &s->round[i]));
    TRY(comm_reduce(comm, s->kls, count * MOST_TRIED, REDUCE_MAX));
    for (size_t i = 0; i < count; i++)
        TRY(conclude_block(s, &s->round[i]));
    return PARE_OK;
}

static pare_status score_blocks(struct scorer *s) {
    struct study *study = s->task->study;
    struct library *library = s->library;
    size_t count = study->model->block_count, most = BLOCKS_OF_A_RANK * study->comm->size;
    TRY(ARENA_ALLOC(&study->arena, s->round, most));
    TRY(ARENA_ALLOC(&study->arena, s->kls, most * MOST_TRIED));
    if (!comm_leads(study->comm))
        TRY(ARENA_PRINTF(&study->arena, s->scratch, "%s/rank-%zu", study->workplace,
                         study->comm->rank));
    if (!shape_is_whole(&library->base))
        TRY(jury_judge(s->task->quick, &library->base, 1, 0, &library->base_kl));
    for (size_t first = 0; first < count; first += most)
        TRY(score_round(s, first, size_min(most, count - first)));
    return PARE_OK;
}

static size_t count_trials(const struct library *library) {
    size_t count = 0;
    for (size_t i = 0; i < library->base.model->block_count; i++) {
        count += library->most_drops > 0;
        for (size_t axis = 0; axis < library->base.model->blocks[i]->axis_count; axis++)
            count += size_min(library->blocks[i].ladders[axis].count - 1, MEASURED_RUNGS);
    }
    return count;
}

pare_status library_score(struct library *library, const struct search_task *task) {
    struct scorer s = {library, task, .scratch = task->study->workplace,
                       .ends.room.backend = task->study->model->backend};
    jury_begin(task->quick, task->study->cache, "library", "scoring the library",
               count_trials(library));
    pare_status status = score_blocks(&s);
    room_leave(&s.ends.room, PARE_OK);
    activations_close(&s.before);
    activations_close(&s.after);
    course_close(&s.course);
    TRY(status);
    return jury_end(task->quick);
}

static json_t *describe_variant(const struct library *library, size_t index, size_t variant) {
    const struct variants *variants = &library->blocks[index];
    struct arena arena = {0};
    struct block *block;
    json_t *entry = NULL;
    if (cut_outline(&block, library->base.model->blocks[index], &variants->cuts[variant],
                    library->base.width, &arena) == PARE_OK)
        entry = json_pack("{so so so}", "sizes", uneven_describe(block), "costs",
                          describe_costs(&variants->costs[variant]), "kl",
                          isfinite(variants->rises[variant]) ? json_real(variants->rises[variant])
                                                             : json_null());
    arena_free(&arena);
    return entry;
}

json_t *library_describe(const struct library *library) {
    const struct model *model = library->base.model;
    json_t *blocks = json_object();
    pare_status status = PARE_OK;
    for (size_t i = 0; status == PARE_OK && i < model->block_count; i++) {
        json_t *list = json_array();
        status = json_put(blocks, model->blocks[i]->name, list);
        for (size_t j = 0; status == PARE_OK && j < library->blocks[i].count; j++)
            status = json_push(list, describe_variant(library, i, j));
    }
    json_t *described =
        json_pack("{so sf so sI sO}", "hidden_size", json_count(library->base.width), "kl",
                  library->base_kl, "ends", describe_costs(&library->ends), "most_drops",
                  (json_int_t)library->most_drops, "blocks", status == PARE_OK ? blocks : NULL);
    json_decref(blocks);
    return described;
}
