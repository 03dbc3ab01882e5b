#include "eval/block_errors.h"
#include "quant/assignment.h"
#include "quant/estimate.h"
#include "quant/quantize_run.h"
#include "quant/splits.h"
#include "store/folder.h"
#include "train/latents.h"

/* Four times what plain NVFP4 does to the smallest, most fragile models. */
#define COLLAPSE_DIVERGENCE 1.5

static bool verifies(const struct quantize_request *request) {
    return !request->options.no_verify && model_can_run(request->model);
}

static struct rewrite_request rewrite_of(const struct run *run) {
    const pare_quantize_options *options = &run->request->options;
    return (struct rewrite_request){
        .model = run->request->model,
        .path = options->output,
        .overwrite = options->overwrite,
        .inputs = &options->calibration.data,
        .input_count = 1,
        .layout = run->layout,
        .layers = run->plan.layers,
        .unties = run->plan.unties,
        .shard_bytes = options->max_shard_bytes,
    };
}

static pare_status choose_layout(struct run *run) {
    const pare_quantize_options *options = &run->request->options;
    const struct model *model = run->request->model;
    if (!options->no_rounding)
        TRY(layout_choose(&run->layout,
                          (struct layout_wish){options->to, options->runtime, !model_can_run(model),
                                               model->is_uneven, model->has_odd_heads},
                          run->plan.layers, model_layer_count(model), run->request->reporter));
    return PARE_OK;
}

/* Also makes every refusal that the writer makes. */
static pare_status size_output(struct run *run) {
    const pare_quantize_options *options = &run->request->options;
    const struct model *model = run->request->model;
    TRY(splits_check(&run->plan, options->tensor_parallel));
    run->result->layout = layout_name(run->layout);
    run->result->quantized_layers = 0;
    for (size_t i = 0; !options->no_rounding && i < model->linear_count; i++)
        run->result->quantized_layers += run->plan.fates[i].selected;
    struct rewrite trial = {0};
    struct rewrite_request request = rewrite_of(run);
    pare_status status = rewrite_plan(&trial, &request);
    if (status == PARE_OK)
        run->result->expected_output_bytes = trial.writer->bytes + trial.writer->header_bytes;
    rewrite_close(&trial);
    return status;
}

/* Any group may get any candidate, so what would refuse one does so now, before the work. */
static pare_status check_candidates(struct run *run) {
    for (size_t choice = run->budget.choices - 1; choice-- > 0;) {
        budget_assume(&run->budget, choice);
        TRY(size_output(run));
    }
    return budget_price(&run->budget, run->layout, &run->result->expected_output_bytes,
                        run->request->reporter);
}

static uint64_t latent_bytes(const struct plan *plan) {
    uint64_t bytes = 0;
    for (size_t i = 0; plan->options->keep_latents && i < plan->model->linear_count; i++)
        bytes +=
            plan->fates[i].selected * linear_weight_count(plan->model->linears[i]) * sizeof(float);
    return bytes;
}

static pare_status expect_costs(struct run *run) {
    const struct quantize_request *request = run->request;
    pare_quantize_result *result = run->result;
    struct estimate estimate;
    TRY(estimate_run(&estimate, &run->plan, has_budget(&request->options)));
    result->expected_memory_bytes = estimate.memory_bytes;
    run->disk_bytes = result->expected_output_bytes + latent_bytes(&run->plan) +
                      estimate.work_bytes + run->budget.growth_bytes;
    result->expected_disk_bytes = run->disk_bytes + estimate.spilled_bytes;
    result->expected_seconds = estimate.seconds;
    return PARE_OK;
}

static pare_status gather_rows(struct run *run) {
    const struct quantize_request *request = run->request;
    const pare_quantize_options *options = &request->options;
    bool calibrates = has_budget(options) || plan_needs_data(&run->plan);
    if (!model_can_run(request->model)) {
        report(request->reporter, PARE_NOTE,
               "calibration and verification: none, as pare cannot run this model");
        return PARE_OK;
    }
    if (!calibrates)
        report(request->reporter, PARE_NOTE, "calibration: none, as no input needs a new scale");
    TRY(calibration_rows(&run->rows, &(struct calibration_request){
                                         .model = request->model,
                                         .tokenizer = request->tokenizer,
                                         .options = &options->calibration,
                                         .augments = request->method.augments,
                                         .seed = options->seed,
                                         .shelves = run->folder,
                                         .wants_calibration = calibrates,
                                         .wants_held_out = verifies(request),
                                         .reporter = request->reporter,
                                         .comm = request->comm,
                                     }));
    run->result->calibration_rows = run->rows.calibration.count;
    run->result->calibration_tokens = run->rows.calibration.tokens.count;
    return PARE_OK;
}

/* For a model that cannot be run. */
static pare_status size_tensors(const struct run *run) {
    pare_quantize_result *result = run->result;
    struct tensor_set *written = NULL;
    TRY(tensor_set_open(&written, output_folder(run->rewrite.output)));
    result->bytes = tensor_set_file_bytes(written);
    tensor_set_close(written);
    result->bits_per_weight = 8 * (double)run->rewrite.writer->bytes / (double)result->parameters;
    return PARE_OK;
}

static pare_status verify(struct run *run) {
    const struct quantize_request *request = run->request;
    struct comm *comm = request->comm;
    pare_quantize_result *result = run->result;
    if (!model_can_run(request->model)) {
        result->parameters = request->model->parameters;
        TRY(ON_LEADER(comm, size_tensors(run)));
        TRY(comm_broadcast(comm, &result->bytes, sizeof result->bytes, 0));
        return comm_broadcast(comm, &result->bits_per_weight, sizeof result->bits_per_weight, 0);
    }
    TRY(rewrite_read_back(&run->written, &run->rewrite, request->model, request->options.output,
                          comm));
    result->bytes = tensor_set_file_bytes(run->written->checkpoint.tensors);
    result->parameters = run->written->parameters;
    result->bits_per_weight = model_bits_per_weight(run->written);
    if (request->options.no_verify)
        return PARE_OK;

    TRY(score_rows(&run->scores,
                   &(struct scoring_request){run->written, request->model, &run->rows.held_out,
                                             "verifying", request->reporter, comm}));
    TRY(ON_LEADER(comm, measure_block_errors(&run->block_errors, run->written, request->model,
                                             &run->rows.held_out)));
    result->verified_tokens = run->scores.predictions;
    result->kl = run->scores.divergence;
    result->top1_agreement = run->scores.top_agreement;
    result->collapsed = result->kl > COLLAPSE_DIVERGENCE;
    if (result->collapsed)
        report(request->reporter, PARE_WARNING,
               "the model has collapsed: its KL from the source is %.2f; try a wider qformat, or "
               "exclude the layers that matter most",
               result->kl);
    return PARE_OK;
}

static pare_status check_dry_run(const struct run *run) {
    struct rewrite_request rewrite = rewrite_of(run);
    TRY(rewrite_check_inputs(&rewrite));
    return calibration_peek(&run->request->options.calibration);
}

static pare_status open_workplace(struct run *run) {
    struct rewrite_request rewrite = rewrite_of(run);
    TRY(rewrite_open_workplace(&run->workplace, &rewrite, run->disk_bytes, run->request->reporter));
    return workplace_reserve(run->workplace, "quantize");
}

static pare_status choose_formats(struct run *run, struct sweep sweep) {
    pare_status status = budget_choose(&run->budget, &sweep, run->folder);
    sweep_close(&sweep);
    TRY(status);
    if (run->layout != LAYOUT_GGUF &&
        !any_quantized(run->plan.layers, model_layer_count(run->plan.model)))
        run->layout = LAYOUT_DENSE;
    return size_output(run);
}

static pare_status fill_ledger(struct run *run) {
    const struct quantize_request *request = run->request;
    const char *folder = run->folder;
    const struct rows *rows = &run->rows.calibration;
    if (rows->count && (request->method.fisher || has_budget(&request->options))) {
        run->fisher = (struct fisher){request->model, rows, .seed = request->options.seed,
                                      .comm = request->comm};
        TRY(fisher_open(&run->fisher, folder, request->reporter));
    }
    struct sweep sweep = {
        .plan = &run->plan, .rows = rows, .fisher = &run->fisher, .reporter = request->reporter};
    if (has_budget(&request->options))
        TRY(choose_formats(run, sweep));
    TRY(ledger_open(&run->ledger, &run->plan, folder));
    pare_status status = sweep_open(&sweep, "calibrating");
    if (status == PARE_OK)
        status = sweep_quantize(&sweep, &run->ledger);
    sweep_close(&sweep);
    if ((run->result->resumed_blocks = sweep.resumed_blocks))
        report(request->reporter, PARE_NOTE, "resumed after %zu finished block%s in %s",
               COUNTED(sweep.resumed_blocks), folder);
    return status;
}

static pare_status calibrate(struct run *run) {
    struct backend *backend = run->request->model->backend;
    enum precision usual = backend->precision;
    backend->precision = calibration_precision(run->request);
    pare_status status = fill_ledger(run);
    backend->precision = usual;
    return status;
}

/* Tells the writer of the vectors that have changed or, once it has started, gives them. */
static pare_status pass_vectors(const struct run *run, bool started) {
    const struct model *model = run->request->model;
    struct checkpoint_writer *writer = run->rewrite.writer;
    for (size_t i = 0; i < model->block_count; i++) {
        const struct block *block = model->blocks[i];
        for (size_t j = 0; j < block->vector_count + block->linear_count; j++) {
            const struct vector *vector = j < block->vector_count
                                              ? &block->vectors[j]
                                              : &block->linears[j - block->vector_count].bias;
            struct weights stored = ledger_vector(&run->ledger, i, vector);
            if (stored.codes && !started)
                WRITE(writer, expect, vector->module, vector->part);
            if (!stored.codes || !started)
                continue;
            float *values;
            TRY(ALLOC(values, stored.columns));
            weights_decode(values, &stored);
            pare_status status =
                WRITE(writer, put_values, vector->module, vector->part, values, stored.columns);
            mem_free(values);
            TRY(status);
        }
    }
    return PARE_OK;
}

static pare_status write_output(struct run *run) {
    const pare_quantize_options *options = &run->request->options;
    struct rewrite_request request = rewrite_of(run);
    plan_tie(&run->plan);
    TRY(rewrite_open(&run->rewrite, &request));
    const char *folder = output_folder(run->rewrite.output);
    TRY(pass_vectors(run, false));
    TRY(WRITE(run->rewrite.writer, start, folder, run->request->reporter));
    TRY(pass_vectors(run, true));
    TRY(run->rewrite.writer->ops->finish(run->rewrite.writer));
    if (!options->keep_latents)
        return PARE_OK;
    char latents[PATH_MAX], file[PATH_MAX];
    TRY(path_join(latents, folder, LATENTS_FOLDER));
    TRY(path_join(file, latents, SAFETENSORS_FILE));
    TRY(folder_make_parents(file));
    return ledger_copy_latents(&run->ledger, latents,
                               options->max_shard_bytes ? options->max_shard_bytes
                                                        : DEFAULT_SHARD_BYTES);
}

static pare_status publish(struct run *run) {
    TRY(rewrite_publish(&run->rewrite, "quantize", quantize_describe(run)));
    return workplace_remove(run->workplace);
}

static pare_status execute(struct run *run) {
    const struct quantize_request *request = run->request;
    struct comm *comm = request->comm;
    const char *obstacle = request->model->obstacle;
    TRY(plan_layers(&run->plan, request->reporter));
    if (!model_can_run(request->model) &&
        (has_budget(&request->options) || plan_needs_data(&run->plan)))
        return fail(
            PARE_UNSUPPORTED,
            "pare cannot run %s%s%s, and so cannot calibrate it; use a format without input "
            "scales, such as w4a16_nvfp4 or fp8_dynamic, and the algorithm max or mse",
            request->model->checkpoint.name, obstacle ? ", as " : "", obstacle ? obstacle : "");
    if (has_budget(&request->options))
        TRY(budget_open(&run->budget, &run->plan));
    TRY(choose_layout(run));
    TRY(has_budget(&request->options) ? check_candidates(run) : size_output(run));
    TRY(quantize_check_ranks(run));
    TRY(expect_costs(run));
    quantize_announce(run);
    if (request->options.dry_run)
        return check_dry_run(run);
    TRY(ON_LEADER(comm, open_workplace(run)));
    TRY(workplace_name(run->folder, request->options.output));
    TRY(ranks_check_folder(comm, run->folder));
    TRY(gather_rows(run));
    TRY(ON_LEADER(comm, quantize_bind(run)));
    TRY(calibrate(run));
    TRY(ON_LEADER(comm, write_output(run)));
    TRY(verify(run));
    return ON_LEADER(comm, publish(run));
}

pare_status quantize_model(const struct quantize_request *request, pare_quantize_result *result) {
    *result = (pare_quantize_result){
        .qformat = request->formats.preset.name,
        .algorithm = request->options.algorithm,
        .source_bytes = tensor_set_file_bytes(request->model->checkpoint.tensors),
    };
    struct run run = {
        .request = request,
        .result = result,
        .plan = {.model = request->model,
                 .options = &request->options,
                 .formats = &request->formats,
                 .method = &request->method,
                 .comm = request->comm},
    };
    pare_status status = execute(&run);
    workplace_explain_stop(run.workplace, status);
    /* Going on from its progress would only meet the same values again. */
    if (status == PARE_NOT_FINITE && run.owns_progress)
        workplace_remove(run.workplace);
    json_decref(run.block_errors);
    model_close(run.written);
    rewrite_close(&run.rewrite);
    ledger_close(&run.ledger);
    fisher_close(&run.fisher);
    workplace_close(run.workplace);
    row_set_free(&run.rows);
    budget_close(&run.budget);
    plan_free(&run.plan);
    return status;
}
