#include "train/learner.h"

/* In floats. */
struct sizes {
    size_t streams, kept, scratch, gradient, teacher_stream;
};

static struct sizes measure(const struct learner_plan *plan) {
    const struct model *model = plan->model, *teacher = plan->objective.teacher;
    size_t tokens = plan->most_tokens, stream = tokens * model->width;
    struct sizes sizes = {.streams = stream, .scratch = model_scratch_floats(model, tokens)};
    if (teacher) {
        sizes.teacher_stream = tokens * teacher->width;
        sizes.scratch = size_max(sizes.scratch, model_scratch_floats(teacher, tokens));
    }
    for (size_t i = 0; plan->memory != MEASURE_ONLY && i < model->block_count; i++) {
        const struct block *block = model->blocks[i];
        size_t kept = block->kind->kept_floats(block, tokens);
        sizes.kept = plan->memory == KEEP_ALL ? sizes.kept + kept : size_max(sizes.kept, kept);
        sizes.scratch = size_max(sizes.scratch, block->kind->backward_floats(block, tokens));
        sizes.streams += stream;
        sizes.gradient = stream;
    }
    return sizes;
}

size_t learner_bytes(const struct learner_plan *plan) {
    struct sizes s = measure(plan);
    /* The back end packs about as much as the scratch holds. */
    return (s.streams + s.kept + 2 * s.scratch + s.gradient + s.teacher_stream) * sizeof(float) +
           head_loss_bytes(plan->model, &plan->objective, plan->most_tokens);
}

pare_status learner_open(struct learner *learner, const struct learner_plan *plan) {
    struct backend *backend = plan->model->backend;
    struct sizes sizes = measure(plan);
    *learner = (struct learner){.plan = *plan};
    TRY(ALLOC(learner->positions, plan->most_tokens));
    TRY(ALLOC(learner->segments, plan->most_tokens));
    TRY(DEVICE_ALLOC(backend, learner->streams, sizes.streams));
    TRY(DEVICE_ALLOC(backend, learner->kept, sizes.kept));
    TRY(DEVICE_ALLOC(backend, learner->scratch, sizes.scratch));
    TRY(DEVICE_ALLOC(backend, learner->gradient, sizes.gradient));
    TRY(DEVICE_ALLOC(backend, learner->teacher_stream, sizes.teacher_stream));
    /* Linux only promises memory. Taken now, any lack of it shows before the work begins. */
    if (sizes.kept)
        TRY(RUN(backend, clear, learner->kept, sizes.kept * sizeof(float)));
    return head_loss_open(&learner->head, plan->model, &plan->objective, plan->most_tokens);
}

void learner_close(struct learner *learner) {
    float *buffers[] = {learner->streams, learner->kept, learner->scratch, learner->gradient,
                        learner->teacher_stream};
    for (size_t i = 0; learner->plan.model && i < COUNT_OF(buffers); i++)
        RUN(learner->plan.model->backend, release, buffers[i]);
    head_loss_close(&learner->head);
    mem_free(learner->positions);
    mem_free(learner->segments);
    *learner = (struct learner){0};
}

/* Each sequence counts its positions from 0, and attends to itself alone. */
static struct pass make_pass(const struct learner *learner, const struct rows *rows) {
    lay_out_rows(learner->segments, learner->positions, rows, 0, rows->count);
    return (struct pass){
        .backend = learner->plan.model->backend,
        .observer = learner->plan.observer,
        .residual = learner->streams,
        .tokens = rows->tokens.count,
        .positions = learner->positions,
        .segments = learner->segments,
        .segment_count = rows->count,
        .scratch = learner->scratch,
    };
}

static pare_status open_block(struct keeper *keeper, const struct model *model, size_t block) {
    return keeper ? keeper->open(keeper, model, block) : PARE_OK;
}

static void close_block(struct keeper *keeper, const struct model *model, size_t block) {
    if (keeper)
        keeper->close(keeper, model, block);
}

static pare_status pass_on(struct keeper *keeper, size_t block) {
    return keeper ? keeper->pass_on(keeper, block) : PARE_OK;
}

static pare_status run_block(const struct model *model, struct keeper *keeper, size_t index,
                             const struct pass *pass) {
    TRY(open_block(keeper, model, index));
    if (pass->tokens)
        TRY(model->blocks[index]->kind->forward(model->blocks[index], pass));
    close_block(keeper, model, index);
    return PARE_OK;
}

static pare_status run_in_place(const struct model *model, struct keeper *keeper,
                                const struct pass *pass, const int32_t *ids) {
    TRY(model_embed(model, pass->residual, ids, pass->tokens));
    for (size_t i = 0; i < model->block_count; i++)
        TRY(run_block(model, keeper, i, pass));
    return PARE_OK;
}

static pare_status run_teacher(const struct learner *learner, struct pass pass,
                               const int32_t *ids) {
    const struct model *teacher = learner->plan.objective.teacher;
    pass.observer = NULL;
    pass.residual = learner->teacher_stream;
    return teacher ? run_in_place(teacher, learner->plan.teacher_keeper, &pass, ids) : PARE_OK;
}

pare_status learner_measure(struct learner *learner, const struct sequences *sequences,
                            struct loss_sums *sums) {
    struct pass pass = make_pass(learner, &sequences->rows);
    TRY(run_teacher(learner, pass, sequences->rows.tokens.ids));
    TRY(run_in_place(learner->plan.model, learner->plan.keeper, &pass, sequences->rows.tokens.ids));
    return head_loss_run(
        &learner->head,
        &(struct head_input){sequences, pass.residual, learner->teacher_stream, .gradient = NULL},
        sums);
}

/* How far `kept` moves on after a block. */
static size_t kept_step(const struct learner *learner, const struct block *block, size_t tokens) {
    return learner->plan.memory == KEEP_ALL ? block->kind->kept_floats(block, tokens) : 0;
}

/* Leaves `pass` past the last block. */
static pare_status go_forward(const struct learner *learner, struct pass *pass,
                              const int32_t *ids) {
    const struct model *model = learner->plan.model;
    TRY(model_embed(model, pass->residual, ids, pass->tokens));
    pass->kept = learner->kept;
    for (size_t i = 0; i < model->block_count; i++) {
        const struct block *block = model->blocks[i];
        const float *input = take_floats(&pass->residual, pass->tokens * model->width);
        TRY(RUN(pass->backend, copy_rows,
                &(struct row_copy){pass->residual, input, NULL, NULL, pass->tokens, model->width}));
        TRY(run_block(model, learner->plan.keeper, i, pass));
        pass->kept += kept_step(learner, block, pass->tokens);
    }
    return PARE_OK;
}

static pare_status go_back(const struct learner *learner, struct pass pass, const int32_t *ids) {
    const struct model *model = learner->plan.model;
    struct keeper *keeper = learner->plan.keeper;
    size_t lowest = 0;
    while (!model->embedding_gradient && lowest < model->block_count &&
           !block_is_trained(model->blocks[lowest]))
        lowest++;
    pass.observer = NULL;
    pass.replay = true;
    for (size_t i = model->block_count; i-- > lowest;) {
        const struct block *block = model->blocks[i];
        pass.residual -= pass.tokens * model->width;
        pass.kept -= kept_step(learner, block, pass.tokens);
        TRY(open_block(keeper, model, i));
        if (pass.tokens && learner->plan.memory == KEEP_INPUTS)
            TRY(block->kind->forward(block, &pass));
        if (pass.tokens)
            TRY(block->kind->backward(block, &pass, learner->gradient));
        close_block(keeper, model, i);
        TRY(pass_on(keeper, i));
    }
    if (model->embedding_gradient) {
        TRY(model_scale_embedded(model, learner->gradient, pass.tokens));
        TRY(RUN(pass.backend, add_rows, model->embedding_gradient, (const uint32_t *)ids,
                learner->gradient, pass.tokens, model->width));
    }
    return pass_on(keeper, model->block_count);
}

pare_status learner_learn(struct learner *learner, const struct sequences *sequences,
                          size_t step_targets, struct loss_sums *sums) {
    const int32_t *ids = sequences->rows.tokens.ids;
    struct pass pass = make_pass(learner, &sequences->rows);
    TRY(run_teacher(learner, pass, ids));
    TRY(go_forward(learner, &pass, ids));
    pare_status status =
        head_loss_run(&learner->head,
                      &(struct head_input){sequences, pass.residual, learner->teacher_stream,
                                           learner->gradient, 1 / (double)step_targets, NULL},
                      sums);
    if (status != PARE_OK && status != PARE_NOT_FINITE)
        return status;
    pass.tokens = status == PARE_OK ? pass.tokens : 0;
    pass.balance = (float)(learner->plan.balance_weight / (double)step_targets);
    TRY(go_back(learner, pass, ids));
    return status;
}

bool learner_can_branch(const struct model *model) {
    for (size_t i = 0; i < model->block_count; i++)
        if (model->blocks[i]->state_floats)
            return false;
    return true;
}

static void graft(const struct learner *learner, struct branches branches) {
    for (size_t i = 0; i < branches.sequences->rows.count; i++) {
        struct segment *branch = &learner->segments[i];
        const struct segment *trunk = &learner->segments[branches.trunks[i]];
        if (trunk == branch)
            continue;
        branch->first_shared = trunk->first_key;
        branch->shared = trunk->keys;
        branch->keys += trunk->keys;
        for (size_t k = 0; k < branch->queries; k++)
            learner->positions[branch->first_query + k] += (uint32_t)trunk->keys;
    }
}

pare_status learner_criticize(struct learner *learner, struct branches branches,
                              struct critic *critic, bool learns) {
    const int32_t *ids = branches.sequences->rows.tokens.ids;
    struct pass pass = make_pass(learner, &branches.sequences->rows);
    pass.is_invariant = true;
    graft(learner, branches);
    TRY(learns ? go_forward(learner, &pass, ids)
               : run_in_place(learner->plan.model, learner->plan.keeper, &pass, ids));
    TRY(head_loss_run(&learner->head,
                      &(struct head_input){branches.sequences, pass.residual,
                                           .gradient = learns ? learner->gradient : NULL,
                                           .critic = critic},
                      NULL));
    return learns ? go_back(learner, pass, ids) : PARE_OK;
}
