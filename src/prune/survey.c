#include "prune/survey.h"

#include "model/parcel.h"
#include "prune/observation.h"

static struct block *block_or_head(const struct model *model, size_t index) {
    return index < model->block_count ? model->blocks[index] : model->head;
}

struct record {
    const struct block *block;
    struct findings *findings;
    char path[PATH_MAX];
};

static pare_status record_contents(struct parcel *parcel, void *user) {
    const struct block *block = ((struct record *)user)->block;
    struct findings *findings = ((struct record *)user)->findings;
    if (block->kind) {
        TRY(parcel_host(parcel, findings->stream_scores, block->width * sizeof(float)));
        TRY(parcel_host(parcel, findings->scores, block_inner(block) * sizeof(float)));
        TRY(parcel_host(parcel, findings->part_scores, block->part_count * sizeof(float)));
    }
    for (size_t i = 0; i < block->axis_count; i++) {
        const struct ranking *ranking = &findings->axes[1][i];
        TRY(parcel_host(parcel, ranking->order, ranking->runs * ranking->size * sizeof(uint32_t)));
        TRY(parcel_host(parcel, ranking->losses, (ranking->size + 1) * sizeof(float)));
    }
    TRY(parcel_host(parcel, &findings->distance, sizeof(float)));
    TRY(parcel_host(parcel, findings->shares, block->width * sizeof(float)));
    return parcel_host(parcel, findings->stream_losses, block->width * sizeof(float));
}

static pare_status open_record(struct record *record, struct study *study, size_t index) {
    const struct block *block = record->block = block_or_head(study->model, index);
    struct findings *findings = record->findings = &study->survey->blocks[index];
    struct arena *arena = &study->arena;
    TRY(ARENA_ALLOC(arena, findings->stream_scores, block->width));
    TRY(ARENA_ALLOC(arena, findings->scores, block_inner(block)));
    TRY(ARENA_ALLOC(arena, findings->part_scores, block->part_count));
    for (size_t i = 0; i < 2 * block->axis_count; i++)
        TRY(ranking_open(&findings->axes[i % 2][i / 2], arena, block->axes[i / 2].runs,
                         block->axes[i / 2].size, axis_span(block, i / 2)));
    TRY(ARENA_ALLOC(arena, findings->shares, block->width));
    TRY(ARENA_ALLOC(arena, findings->stream_losses, block->width));
    return path_format(record->path, "%s/findings-%zu", study->survey->folder, index);
}

struct surveyor {
    struct study *study;
    struct meter meter;
    struct course course;
    struct activations layer_input;
    size_t layer_start; /* the block that it is the input of */
};

static pare_status open_course(struct surveyor *s) {
    struct study *study = s->study;
    if (!study->options->no_refit)
        TRY(study_need_fisher(study));
    size_t tokens = study->rows->tokens.count;
    s->meter =
        (struct meter){study->reporter, "surveying", tokens, walk_work(study->model, tokens), 0};
    s->layer_start = SIZE_MAX;
    return course_open(&s->course, study->model, study->rows, study->rows->count,
                       study->options->calibration.batch_size, &s->meter, study->comm);
}

/* Brings the stream to a block, and keeps it as it entered that block's layer. */
static pare_status approach(struct surveyor *s, size_t index) {
    const struct model *model = s->study->model;
    size_t start = index;
    while (start && index < model->block_count &&
           model->blocks[start - 1]->layer == model->blocks[index]->layer)
        start--;
    if (!s->course.walk.model)
        TRY(open_course(s));
    if (start != s->layer_start) {
        TRY(course_advance(&s->course, s->layer_start = start));
        TRY(course_copy(&s->course, &s->layer_input, &s->course.source, all_of(&s->course.source)));
    }
    return course_advance(&s->course, index);
}

static pare_status observe(struct surveyor *s, struct observation *o) {
    const struct model *model = s->study->model;
    struct block *block = block_or_head(model, o->index);
    TRY(approach(s, o->index));
    if (block == model->head) {
        TRY(vector_load(block->vectors, model->backend));
        return observe_head(o);
    }
    if (o->index + 1 == model->block_count || model->blocks[o->index + 1]->layer != block->layer)
        o->layer_input = &s->layer_input;
    TRY(block_load(block, model->backend));
    return observe_block(o);
}

static pare_status survey_block(struct surveyor *s, size_t index) {
    struct backend *backend = s->study->model->backend;
    struct record record;
    TRY(open_record(&record, s->study, index));
    bool found;
    TRY(leader_finds(s->study->comm, &found, path_is_file, record.path));
    if (found)
        return parcel_read(record.path, backend, record_contents, &record);
    struct observation o = {s->study,     &s->course,      index,
                            record.block, record.findings, .room = {.backend = backend}};
    pare_status status = room_leave(&o.room, observe(s, &o));
    block_unload(block_or_head(s->study->model, index), backend);
    TRY(status);
    return ON_LEADER(s->study->comm, parcel_write(record.path, backend, record_contents, &record));
}

/* Minitron gives the channels of all of Mamba's heads one order. */
static pare_status rank_pooled(struct ranking *ranking, const float *scores, struct arena *arena) {
    size_t count = ranking->runs * ranking->size;
    float *squares;
    TRY(ARENA_ALLOC(arena, squares, count));
    for (size_t i = 0; i < count; i++)
        squares[i % ranking->size] += scores[i] * scores[i] / (float)ranking->runs;
    for (size_t i = ranking->size; i < count; i++)
        squares[i] = squares[i % ranking->size];
    return rank_by_losses(ranking, squares);
}

pare_status rank_plainly(struct ranking *ranking, const struct block *block, size_t axis,
                         const struct findings *findings, struct arena *arena) {
    if (block->part_count && !axis) {
        struct ranking experts = *ranking;
        experts.span = 1;
        return rank_by_scores(&experts, findings->part_scores, arena);
    }
    return block->axes[axis].states_run && !block->part_count
               ? rank_pooled(ranking, findings->scores, arena)
               : rank_by_scores(ranking, findings->scores + axis_start(block, axis), arena);
}

static pare_status sum_up(struct study *study) {
    const struct model *model = study->model;
    struct survey *survey = study->survey;
    struct arena *arena = &study->arena;
    float *losses;
    TRY(ARENA_ALLOC(arena, losses, model->width));
    TRY(ARENA_ALLOC(arena, survey->stream_scores, model->width));
    TRY(ARENA_ALLOC(arena, survey->layer_scores, model->layers));
    for (size_t i = 0; i <= model->block_count; i++) {
        const struct block *block = block_or_head(model, i);
        struct findings *findings = &survey->blocks[i];
        for (size_t c = 0; findings->stream_losses && c < model->width; c++) {
            losses[c] += findings->stream_losses[c];
            survey->stream_scores[c] += findings->stream_scores[c];
        }
        for (size_t j = 0; j < block->axis_count; j++)
            TRY(rank_plainly(&findings->axes[0][j], block, j, findings, arena));
        if (block != model->head)
            survey->layer_scores[block->layer] += findings->distance;
    }
    for (size_t i = 0; i < 2; i++)
        TRY(ranking_open(&survey->stream[i], arena, 1, model->width, 1));
    TRY(rank_by_scores(&survey->stream[0], survey->stream_scores, arena));
    return rank_by_losses(&survey->stream[1], losses);
}

static pare_status fill_shelf(struct surveyor *s, struct shelf *shelf) {
    struct study *study = s->study;
    size_t count = study->model->block_count + !study->options->no_refit;
    TRY(study_open_shelf(study, shelf, study->cache, SURVEY_STAGE, json_object()));
    memcpy(study->survey->folder, shelf->folder, sizeof shelf->folder);
    for (size_t i = 0; i < count; i++)
        TRY(survey_block(s, i));
    if (!s->course.walk.model)
        report(study->reporter, PARE_NOTE, "the statistics come from %s", shelf->folder);
    return PARE_OK;
}

pare_status survey_run(struct study *study) {
    TRY(ARENA_ALLOC(&study->arena, study->survey, 1));
    TRY(ARENA_ALLOC(&study->arena, study->survey->blocks, study->model->block_count + 1));
    struct surveyor surveyor = {.study = study};
    struct shelf shelf;
    pare_status status = shelf_close(&shelf, fill_shelf(&surveyor, &shelf));
    activations_close(&surveyor.layer_input);
    course_close(&surveyor.course);
    TRY(status);
    return sum_up(study);
}
