#include "checkpoint/manifest.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/tensor_writer.h"
#include "prune/carving.h"
#include "prune/output.h"
#include "store/folder.h"

#define IMPORTANCE_FOLDER MANIFEST_FOLDER "/importance"

struct listing {
    struct arena arena;
    struct tensor *tensors;
    size_t count;
    struct tensor_writer *writer;
};

/* Of four-byte values. NULL adds nothing. */
static pare_status add(struct listing *l, const char *stem, const char *part, enum dtype dtype,
                       const void *data, size_t count) {
    if (!data)
        return PARE_OK;
    struct tensor *tensor = &l->tensors[l->count++];
    *tensor = (struct tensor){
        .dtype = dtype, .rank = 1, .shape = {count}, .bytes = 4 * count, .data = data};
    TRY(ARENA_PRINTF(&l->arena, tensor->name, "%s.%s", stem, part));
    return tensor_writer_declare(l->writer, tensor);
}

static pare_status write_listing(struct listing *l, const char *folder, const struct study *study,
                                 const struct shape *shape) {
    const struct model *model = study->model;
    const struct survey *survey = study->survey;
    struct selection kept = stream_selection(study, shape);
    TRY(ARENA_ALLOC(&l->arena, l->tensors, 3 * model->block_count + 3));
    TRY(tensor_writer_open(&l->writer, UINT64_MAX));
    TRY(add(l, "layers", "scores", DTYPE_F32, survey->layer_scores, model->layers));
    TRY(add(l, "hidden", "scores", DTYPE_F32, survey->stream_scores, model->width));
    TRY(add(l, "hidden", "kept", DTYPE_I32, kept.places, kept.count));
    for (size_t i = 0; i < model->block_count; i++) {
        const struct block *block = model->blocks[i];
        const struct findings *findings = &survey->blocks[i];
        TRY(add(l, block->name, "scores", DTYPE_F32, findings->scores, block_inner(block)));
        if (block->part_count)
            TRY(add(l, block->name, "expert_scores", DTYPE_F32, findings->part_scores,
                    axis_units(block, 0)));
        TRY(inner_selection(&kept, study, shape, i, &l->arena));
        TRY(add(l, block->name, "kept", DTYPE_I32, shape->cuts[i].is_gone ? NULL : kept.places,
                kept.count));
    }
    TRY(tensor_writer_start(l->writer, folder));
    for (size_t i = 0; i < l->count; i++)
        TRY(tensor_writer_append(l->writer, l->tensors[i].name, l->tensors[i].data,
                                 l->tensors[i].bytes));
    return tensor_writer_finish(l->writer);
}

pare_status write_importance(const char *folder, const struct study *study,
                             const struct shape *shape) {
    char own[PATH_MAX], file[PATH_MAX];
    TRY(path_join(own, folder, IMPORTANCE_FOLDER));
    TRY(path_join(file, own, SAFETENSORS_FILE));
    TRY(folder_make_parents(file));
    struct listing listing = {0};
    pare_status status = write_listing(&listing, own, study, shape);
    tensor_writer_close(listing.writer);
    arena_free(&listing.arena);
    return status;
}
