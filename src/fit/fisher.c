/* The file, and what is read from it. */
#include "fit/fisher_file.h"

#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "comm/ranks.h"
#include "store/seal.h"

#define FILE_NAME "fisher.bin"
#define SHARE_FILE "the temporary file of sensitivities"

/* The outputs of a layer that widens the stream are gated one by one, and hardly correlated. An
 * expert sees too few tokens for a square, and a layer of them would not fit in memory. */
bool fisher_has_square(const struct model *model, const struct linear *linear) {
    return linear->stored.weights.rows <= 2 * model->width && !is_expert(&linear->stored);
}

static size_t output_floats(const struct model *model, const struct linear *linear) {
    size_t size = linear->stored.weights.rows;
    return fisher_has_square(model, linear) ? size * size : size;
}

/* A group's first linear also has two squared norms for each token, its gradient's and its input's,
 * then a cost for each input channel, and then any costs of removing them. */
static uint64_t part_floats(const struct model *model, const struct linear *linear, size_t tokens,
                            bool has_removals) {
    size_t shared = 2 * tokens + (has_removals ? 3 : 1) * linear->stored.weights.columns;
    return output_floats(model, linear) + (linear->group == linear->index ? shared : 0);
}

static struct linear stand_in(const struct model *model, size_t block) {
    size_t index = model->linear_count - 1 + block;
    return (struct linear){.stored = {.module = model->blocks[block]->name,
                                      .weights = {.rows = model->width, .columns = model->width}},
                           .index = index,
                           .group = index};
}

static uint64_t stand_in_floats(const struct model *model, size_t block, size_t tokens,
                                bool has_removals) {
    struct linear linear = stand_in(model, block);
    return has_removals && !block_writes_plainly(model->blocks[block])
               ? part_floats(model, &linear, tokens, true)
               : 0;
}

const struct linear *fisher_stream(const struct fisher *fisher, size_t block) {
    const struct block *own = fisher->model->blocks[block];
    return block_writes_plainly(own) ? block_writer(own) : &fisher->stand_ins[block];
}

uint64_t fisher_file_bytes(const struct model *model, size_t tokens, bool has_removals) {
    uint64_t floats = 0;
    for (size_t i = 0; i + 1 < model->linear_count; i++)
        floats += part_floats(model, model->linears[i], tokens, has_removals);
    for (size_t i = 0; i < model->block_count; i++)
        floats += stand_in_floats(model, i, tokens, has_removals);
    return floats * sizeof(float);
}

uint64_t fisher_norms_at(const struct fisher *fisher, const struct linear *first, size_t token) {
    return fisher->offsets[first->index] + output_floats(fisher->model, first) + 2 * token;
}

uint64_t fisher_input_costs_at(const struct fisher *fisher, const struct linear *first) {
    return fisher_norms_at(fisher, first, fisher->tokens);
}

uint64_t fisher_removal_costs_at(const struct fisher *fisher, const struct linear *first) {
    return fisher_input_costs_at(fisher, first) + first->stored.weights.columns;
}

uint64_t fisher_bytes(const struct fisher *fisher) {
    return fisher_file_bytes(fisher->model, fisher->tokens, fisher->has_removals);
}

pare_status fisher_read(const struct fisher *fisher, float *host, size_t count, uint64_t at) {
    return file_read_at(fisher->file, host, count * sizeof *host, at * sizeof *host, fisher->path);
}

pare_status fisher_write(const struct fisher *fisher, const float *host, size_t count,
                         uint64_t at) {
    return file_write_at(fisher->file, host, count * sizeof *host, at * sizeof *host, fisher->path);
}

pare_status fisher_transfer_square(const struct fisher *fisher, const struct linear *linear,
                                   float *square, bool writing) {
    struct backend *backend = fisher->model->backend;
    float run[16 * KIB];
    size_t total = output_floats(fisher->model, linear);
    for (size_t first = 0; first < total; first += COUNT_OF(run)) {
        size_t count = size_min(COUNT_OF(run), total - first);
        uint64_t at = fisher->offsets[linear->index] + first;
        TRY(writing ? RUN(backend, download, run, square + first, count * sizeof *run)
                    : fisher_read(fisher, run, count, at));
        TRY(writing ? fisher_write(fisher, run, count, at)
                    : RUN(backend, upload, square + first, run, count * sizeof *run));
    }
    return PARE_OK;
}

pare_status fisher_outputs(const struct fisher *fisher, const struct linear *linear,
                           struct room *room, struct metric *outputs) {
    size_t size = linear->stored.weights.rows;
    *outputs = (struct metric){0};
    TRY(ON_HOST(room, outputs->diagonal, size));
    if (!fisher_has_square(fisher->model, linear))
        return fisher_read(fisher, outputs->diagonal, size, fisher->offsets[linear->index]);
    TRY(ON_DEVICE(room, outputs->square, size * size));
    TRY(fisher_transfer_square(fisher, linear, outputs->square, false));
    return read_diagonal(room->backend, outputs->diagonal, outputs->square, size);
}

pare_status fisher_input_costs(const struct fisher *fisher, const struct linear *first,
                               struct room *room, float **costs) {
    size_t count = first->stored.weights.columns;
    TRY(ON_HOST(room, *costs, count));
    return fisher_read(fisher, *costs, count, fisher_input_costs_at(fisher, first));
}

pare_status fisher_removal_costs(const struct fisher *fisher, const struct linear *first,
                                 struct room *room, float **costs) {
    size_t count = 2 * first->stored.weights.columns;
    TRY(ON_HOST(room, *costs, count));
    return fisher_read(fisher, *costs, count, fisher_removal_costs_at(fisher, first));
}

static pare_status read_norms(const struct fisher *fisher, const struct linear *first,
                              struct room *room, float **pairs) {
    TRY(ON_HOST(room, *pairs, 2 * fisher->tokens));
    return fisher_read(fisher, *pairs, 2 * fisher->tokens, fisher_norms_at(fisher, first, 0));
}

pare_status fisher_token_gradients(const struct fisher *fisher, const struct linear *first,
                                   struct room *room, float **norms) {
    TRY(read_norms(fisher, first, room, norms));
    for (size_t i = 0; i < fisher->tokens; i++)
        (*norms)[i] = sqrtf((*norms)[2 * i]);
    return PARE_OK;
}

/* A token's true share of the Gram matrix is the product of its two squared norms. That is so
 * heavy-tailed that its root does better on other text. */
pare_status fisher_token_weights(const struct fisher *fisher, const struct linear *first,
                                 struct room *room, float **weights) {
    size_t tokens = fisher->tokens;
    double trace = 0;
    TRY(read_norms(fisher, first, room, weights));
    for (size_t i = 0; i < tokens; i++) {
        float gradient = (*weights)[2 * i], input = (*weights)[2 * i + 1];
        (*weights)[i] = sqrtf(gradient) / sqrtf(input + 1e-20F);
        trace += (double)(*weights)[i] * input;
    }
    double scale = trace > 0 ? FISHER_DRAWS / (2 * (double)tokens * trace) : 0;
    for (size_t i = 0; i < tokens; i++)
        (*weights)[i] = (float)((*weights)[i] * scale);
    return PARE_OK;
}

/* It is open, and empty. */
static pare_status fill_file(struct fisher *fisher, const char *name,
                             const pare_reporter *reporter) {
    if (fisher->file < 0 || ftruncate(fisher->file, (off_t)fisher_bytes(fisher)) != 0)
        return fail_errno("cannot create %s", name);
    return fisher_measure(fisher, reporter);
}

static pare_status make_file(struct fisher *fisher, const pare_reporter *reporter) {
    char draft[PATH_MAX];
    TRY(file_name_draft(draft, fisher->path));
    fisher->file = open(draft, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    pare_status status = fill_file(fisher, draft, reporter);
    if (status == PARE_OK)
        status = seal_make(fisher->path, draft);
    if (status == PARE_OK && fsync(fisher->file) != 0)
        status = fail_errno("cannot write %s", fisher->path);
    TRY(file_publish(draft, status, fisher->path));
    return comm_barrier(fisher->comm);
}

/* Works on a copy, with a file of its own. Returns once the leader's is there. */
static pare_status help_with_file(struct fisher own, const pare_reporter *reporter) {
    TRY(path_format(own.path, SHARE_FILE));
    TRY(file_create_nameless(&own.file, SHARE_FILE));
    pare_status status = fill_file(&own, SHARE_FILE, reporter);
    close(own.file);
    TRY(status);
    return comm_barrier(own.comm);
}

pare_status fisher_open(struct fisher *fisher, const char *folder, const pare_reporter *reporter) {
    const struct model *model = fisher->model;
    fisher->tokens = fisher->rows->tokens.count;
    fisher->file = -1;
    TRY(ALLOC(fisher->offsets, model->linear_count + model->block_count));
    TRY(ALLOC(fisher->stand_ins, model->block_count));
    for (size_t i = 0; i + 1 < model->linear_count; i++)
        fisher->offsets[i + 1] =
            fisher->offsets[i] +
            part_floats(model, model->linears[i], fisher->tokens, fisher->has_removals);
    for (size_t i = 0; i < model->block_count; i++) {
        fisher->stand_ins[i] = stand_in(model, i);
        uint64_t *own = &fisher->offsets[fisher->stand_ins[i].index];
        own[1] = *own + stand_in_floats(model, i, fisher->tokens, fisher->has_removals);
    }
    TRY(path_join(fisher->path, folder, FILE_NAME));
    bool found;
    TRY(leader_finds(fisher->comm, &found, path_is_file, fisher->path));
    if (!found && comm_leads(fisher->comm))
        return make_file(fisher, reporter);
    if (!found)
        TRY(help_with_file(*fisher, reporter));
    struct stat info;
    fisher->file = open(fisher->path, O_RDONLY | O_CLOEXEC);
    if (fisher->file < 0 || fstat(fisher->file, &info) != 0)
        return fail_errno("cannot read %s", fisher->path);
    if ((uint64_t)info.st_size != fisher_bytes(fisher))
        return fail(PARE_BAD_INPUT, "%s is damaged; remove it to go on", fisher->path);
    return error_within(seal_check(fisher->path), "%s is damaged; remove it to go on",
                        fisher->path);
}

void fisher_close(struct fisher *fisher) {
    if (fisher->model && fisher->file >= 0)
        close(fisher->file);
    mem_free(fisher->offsets);
    mem_free(fisher->stand_ins);
    *fisher = (struct fisher){0};
}
