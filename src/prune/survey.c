#include "prune/survey.h"

#include "model/parcel.h"
#include "prune/observation.h"

static struct block *block_or_head(const struct model *model, size_t index) {
    return index < model->block_count ? model->blocks[index] : model->head;
}

/* The head has no junctions, but one Gram matrix. */
static size_t gram_count(const struct block *block) {
    return size_max(block->junction_count, 1);
}

static size_t gram_size(const struct block *block, size_t junction) {
    return block->junction_count ? junction_width(&block->junctions[junction]) : block->width;
}

uint64_t survey_bytes(const struct model *model) {
    uint64_t floats = 0;
    for (size_t i = 0; i <= model->block_count; i++)
        for (size_t j = 0; j < gram_count(block_or_head(model, i)); j++) {
            size_t size = gram_size(block_or_head(model, i), j);
            floats += size * (size + 1) / 2;
        }
    return floats * sizeof(float);
}

struct gram {
    float *square;
    size_t size;
    char path[PATH_MAX];
};

static pare_status gram_contents(struct parcel *parcel, void *user) {
    const struct gram *gram = user;
    return parcel_triangle(parcel, gram->square, gram->size);
}

static pare_status locate_gram(struct gram *gram, const struct study *study, size_t block,
                               size_t junction) {
    gram->size = gram_size(block_or_head(study->model, block), junction);
    return path_format(gram->path, "%s/gram-%zu-%zu", study->survey->folder, block, junction);
}

pare_status survey_gram(float **square, const struct study *study, struct room *room, size_t block,
                        size_t junction) {
    struct gram gram;
    TRY(locate_gram(&gram, study, block, junction));
    TRY(ON_DEVICE(room, gram.square, gram.size * gram.size));
    *square = gram.square;
    return parcel_read(gram.path, room->backend, gram_contents, &gram);
}

struct record {
    const struct block *block;
    struct findings *findings;
    char path[PATH_MAX];
};

static pare_status record_contents(struct parcel *parcel, void *user) {
    const struct block *block = ((struct record *)user)->block;
    struct findings *findings = ((struct record *)user)->findings;
    for (size_t i = 0; i < block->junction_count; i++)
        TRY(parcel_host(parcel, findings->scores[i], gram_size(block, i) * sizeof(float)));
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
    for (size_t i = 0; i < block->junction_count; i++)
        TRY(ARENA_ALLOC(arena, findings->scores[i], gram_size(block, i)));
    for (size_t i = 0; i < 2 * block->axis_count; i++)
        TRY(ranking_open(&findings->axes[i % 2][i / 2], arena,
                         axis_units(block, i / 2) / block->axes[i / 2].size,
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
                       study->options->calibration.batch_size, &s->meter);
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

static pare_status observe(struct surveyor *s, struct observation *o, size_t index) {
    const struct model *model = s->study->model;
    struct block *block = block_or_head(model, index);
    TRY(approach(s, index));
    if (block == model->head) {
        TRY(vector_load(block->vectors, model->backend));
        TRY(observe_head(o));
    } else {
        if (index + 1 == model->block_count || model->blocks[index + 1]->layer != block->layer)
            o->layer_input = &s->layer_input;
        TRY(block_load(block, model->backend));
        TRY(observe_block(o));
    }
    for (size_t i = 0; i < gram_count(block) && o->inputs[i].gram; i++) {
        struct gram gram = {.square = o->inputs[i].gram};
        TRY(locate_gram(&gram, s->study, index, i));
        TRY(parcel_write(gram.path, model->backend, gram_contents, &gram));
    }
    return PARE_OK;
}

static pare_status survey_block(struct surveyor *s, size_t index) {
    struct backend *backend = s->study->model->backend;
    struct record record;
    TRY(open_record(&record, s->study, index));
    if (path_is_file(record.path))
        return parcel_read(record.path, backend, record_contents, &record);
    struct observation o = {s->study, &s->course, record.block, record.findings,
                            .room = {.backend = backend}};
    pare_status status = room_leave(&o.room, observe(s, &o, index));
    block_unload(block_or_head(s->study->model, index), backend);
    TRY(status);
    return parcel_write(record.path, backend, record_contents, &record);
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
        for (size_t c = 0; findings->stream_losses && c < model->width; c++)
            losses[c] += findings->stream_losses[c];
        for (size_t j = 0; j < block->junction_count; j++)
            for (size_t c = 0; block->junctions[j].gains && c < model->width; c++)
                survey->stream_scores[c] += findings->scores[j][c];
        for (size_t j = 0; j < block->axis_count; j++)
            TRY(rank_by_scores(&findings->axes[0][j], findings->scores[block->junction_count - 1],
                               arena));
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
