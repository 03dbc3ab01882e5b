#include "checkpoint/manifest.h"
#include "prune/depth.h"
#include "prune/notation.h"
#include "prune/output.h"
#include "prune/prune_run.h"
#include "prune/refit.h"
#include "prune/survey.h"
#include "store/folder.h"

#define SEARCH_FILE MANIFEST_FOLDER "/search.json"
#define SEARCH_VERSION 1
#define TUNING_PASSES 2

static const char *const refit_names[] = {"none", "solved", "fitted", "tuned"};

static struct rewrite_request rewrite_of(const struct run *run) {
    return (struct rewrite_request){run->study.model, run->study.options->output,
                                    run->study.options->overwrite, run->inputs,
                                    .input_count = COUNT_OF(run->inputs)};
}

static pare_status check_dry_run(const struct run *run) {
    const pare_prune_options *options = run->study.options;
    struct rewrite_request rewrite = rewrite_of(run);
    if (options->target_latency_ms.value > 0)
        report(run->request->reporter, PARE_NOTE,
               "a dry run times nothing, so target-latency-ms is not checked");
    if (options->output)
        TRY(rewrite_check_inputs(&rewrite));
    return calibration_peek(&options->calibration);
}

static pare_status open_places(struct run *run) {
    const pare_prune_options *options = run->study.options;
    struct rewrite_request rewrite = rewrite_of(run);
    uint64_t bytes = run->result->expected_disk_bytes - prune_temporary_bytes(run);
    if (options->score_only && options->output)
        TRY(rewrite_begin_output(&run->rewrite, &rewrite, 0));
    if (options->cache) {
        char path[PATH_MAX];
        TRY(path_join(path, options->cache, "stage"));
        TRY(folder_make_parents(path));
        bytes -= prune_statistics_bytes(run);
    }
    if (options->score_only)
        return PARE_OK;
    TRY(rewrite_open_workplace(&run->workplace, &rewrite, bytes, run->request->reporter));
    return workplace_reserve(run->workplace, "prune");
}

static pare_status find_places(struct run *run) {
    struct study *study = &run->study;
    TRY(ON_LEADER(study->comm, open_places(run)));
    if (!study->options->score_only) {
        TRY(workplace_name(run->folder, study->options->output));
        TRY(ranks_check_folder(study->comm, study->workplace = run->folder));
    }
    study->cache = study->options->cache ? study->options->cache : study->workplace;
    return ranks_check_folder(study->comm, study->cache);
}

/* Those of the rows count only on the leader, and the jury compares the shapes that the rest lead
 * to. */
static pare_status check_same_options(const struct run *run) {
    const pare_prune_options *o = run->study.options;
    return ranks_check_job(run->study.comm,
                           json_pack("[i b o I I I I I b b b b b]", run->request->refit,
                                     run->request->is_puzzle, json_printable(o->shape),
                                     (json_int_t)o->seed, (json_int_t)o->calibration.batch_size,
                                     (json_int_t)o->score_size, (json_int_t)o->widths.count,
                                     (json_int_t)o->sweep.count, o->target_latency_ms.value > 0,
                                     o->distill_blocks, o->score_only, o->no_verify, o->dry_run),
                           "options");
}

static pare_status check_cache_space(const struct run *run) {
    uint64_t needed = prune_statistics_bytes(run), held;
    TRY(study_cached_bytes(&held, &run->study));
    return folder_check_space(run->study.cache, needed > held ? needed - held : 0,
                              "the statistics");
}

static pare_status gather_rows(struct run *run) {
    const struct prune_request *request = run->request;
    TRY(calibration_rows(&run->rows, &(struct calibration_request){
                                         .model = request->model,
                                         .tokenizer = request->tokenizer,
                                         .options = &request->options.calibration,
                                         .held_out_rows = 2 * request->options.score_size,
                                         .augments = request->augments,
                                         .garbles = request->refit != REFIT_NONE,
                                         .seed = request->options.seed,
                                         .shelves = run->study.cache,
                                         .wants_calibration = true,
                                         .wants_held_out = true,
                                         .reporter = request->reporter,
                                         .comm = request->comm,
                                     }));
    run->result->calibration_rows = run->rows.calibration.count;
    run->result->calibration_tokens = run->rows.calibration.tokens.count;
    run->study.given_tokens = run->rows.calibration.tokens.count - run->rows.added_tokens;
    run->full.row_count = run->rows.held_out.count;
    run->quick.row_count = size_min(request->options.score_size, run->full.row_count);
    return PARE_OK;
}

/* Plain Minitron keeps the scores that other tools find. */
static enum precision study_precision(const struct run *run) {
    return run->request->refit == REFIT_NONE ? run->study.serving_precision
                                             : run->study.model->backend->rough_precision;
}

/* Stages go by their own identities, so other targets share a workplace, and its statistics. */
static pare_status bind_job(struct run *run) {
    struct study *study = &run->study;
    uint64_t hash;
    TRY(model_hash(study->model, &hash));
    study->identity = json_pack("{so so sI ss sb}", "model", json_hash(hash), "calibration",
                                rows_identity(study->rows, study->rows->count), "seed",
                                (json_int_t)study->options->seed, "precision",
                                recorded_precision(study->model->backend, study_precision(run)),
                                "refit", !study->options->no_refit);
    if (!study->identity)
        return fail(PARE_NO_MEMORY, "out of memory while describing the job");
    return comm_agree(study->comm,
                      run->workplace ? workplace_take_over(run->workplace, "prune", study->identity)
                                     : PARE_OK);
}

static pare_status drop_unnamed(struct run *run, struct shape *shape) {
    struct shape start;
    size_t *order;
    double *kls;
    /* Layers are ranked without the other cuts, so that any sizes reuse the ranking. */
    TRY(shape_copy(&start, &run->task.whole, &run->study.arena));
    start.is_solved = shape->is_solved;
    for (size_t i = 0; i < shape->model->block_count; i++)
        start.cuts[i].is_gone = shape->cuts[i].is_gone;
    TRY(order_layers(&order, &kls, &run->quick, &start, run->unnamed_drops));
    for (size_t i = 0; i < run->unnamed_drops; i++)
        shape_drop_layer(shape, order[i]);
    return PARE_OK;
}

/* Sets the shape, and plain Minitron's of the same sizes. */
static pare_status choose_shape(struct run *run) {
    struct search_task *task = &run->task;
    if (!run->study.options->shape) {
        task->report = json_pack("{s[]}", "finalists");
        task->workings = json_pack("{si}", "version", SEARCH_VERSION);
        TRY(run->request->is_puzzle ? puzzle_search(&run->shape, task)
                                    : minitron_search(&run->shape, task));
        TRY(prune_keep_json(&run->result->search, run, json_incref(task->report)));
    }
    TRY(shape_copy(&run->plain, &run->shape, &run->study.arena));
    run->plain.is_solved = false;
    TRY(drop_unnamed(run, &run->plain));
    return drop_unnamed(run, &run->shape);
}

/* Least squares can hand little of a dropped block's work to the others. So where one goes, even a
 * refit that ends with fitting makes a pass by gradient. */
static size_t tuning_passes(const struct run *run, enum refit step) {
    if (step == REFIT_TUNED)
        return TUNING_PASSES;
    for (size_t i = 0; step == run->request->refit && i < run->shape.model->block_count; i++)
        if (run->shape.cuts[i].is_gone)
            return 1;
    return 0;
}

static const char *step_name(const struct run *run, enum refit step) {
    return refit_names[step == REFIT_FITTED && tuning_passes(run, step) ? REFIT_TUNED : step];
}

/* Keeps each step of the refit only if the held-out KL is the lower for it. */
static pare_status refit(struct run *run) {
    /* A walk gives two: without the head that it fitted, and with it. */
    static const enum refit steps[] = {REFIT_NONE,   REFIT_SOLVED, REFIT_FITTED,
                                       REFIT_FITTED, REFIT_TUNED,  REFIT_TUNED};
    struct shape shapes[COUNT_OF(steps)] = {run->plain, run->shape};
    double kls[COUNT_OF(steps)];
    size_t count = 2, best = 0;
    if (run->request->refit == REFIT_NONE || shape_is_whole(&run->shape)) {
        run->shape = run->plain;
        return PARE_OK;
    }
    for (; count < COUNT_OF(steps) && steps[count] <= run->request->refit; count += 2) {
        TRY(shape_copy(&shapes[count + 1], &run->shape, &run->study.arena));
        TRY(refit_shape(&shapes[count + 1], &run->study, tuning_passes(run, steps[count])));
        shapes[count] = shapes[count + 1];
        shapes[count].ends = NULL;
    }
    jury_begin(&run->full, run->study.workplace, "checks", "checking the refit", count);
    TRY(jury_judge(&run->full, shapes, count, 0, kls));
    TRY(jury_end(&run->full));
    struct name_list scores = {0};
    for (size_t i = 0; i < count; i++) {
        char score[64];
        snprintf(score, sizeof score, "%.4f %s%s", kls[i], i ? step_name(run, steps[i]) : "plain",
                 shapes[i].ends ? " with its head" : "");
        name_list_add(&scores, score);
        best = kls[i] < kls[best] ? i : best;
    }
    report(run->request->reporter, PARE_NOTE, "held-out KL: %s", scores.text);
    run->result->refit = step_name(run, steps[best]);
    run->shape = shapes[best];
    run->result->plain_kl = kls[0];
    return PARE_OK;
}

static pare_status write_workings(const struct run *run) {
    char path[PATH_MAX];
    TRY(path_join(path, output_folder(run->rewrite.output), SEARCH_FILE));
    TRY(folder_make_parents(path));
    return json_write(path, run->task.workings);
}

static pare_status study_and_score(struct run *run) {
    run->task.workings = json_pack("{si}", "version", SEARCH_VERSION);
    TRY(survey_run(&run->study));
    TRY(puzzle_score(&run->task));
    return comm_agree(run->study.comm, run->rewrite.output ? write_workings(run) : PARE_OK);
}

static pare_status write_output(struct run *run) {
    struct rewrite_request rewrite = rewrite_of(run);
    TRY(rewrite_begin_output(&run->rewrite, &rewrite, prune_output_bytes(run)));
    const char *folder = output_folder(run->rewrite.output);
    TRY(write_pruned(folder, &run->study, &run->shape));
    TRY(write_importance(folder, &run->study, &run->shape));
    if (run->study.options->shape)
        return PARE_OK;
    if (json_object_update(run->task.workings, run->task.report) != 0)
        return fail(PARE_NO_MEMORY, "out of memory while describing the search");
    return write_workings(run);
}

static pare_status study_and_write(struct run *run) {
    const pare_prune_options *options = run->study.options;
    if (options->target_latency_ms.value > 0)
        TRY(prune_settle_targets(run));
    TRY(survey_run(&run->study));
    TRY(choose_shape(run));
    TRY(refit(run));
    jury_close(&run->quick);
    jury_close(&run->full);
    TRY(prune_describe_shape(run, &run->shape));
    if (!options->shape)
        prune_report_runtimes(run);
    return ON_LEADER(run->study.comm, write_output(run));
}

static pare_status verify(struct run *run) {
    const struct prune_request *request = run->request;
    pare_prune_result *result = run->result;
    TRY(rewrite_read_back(&run->written, &run->rewrite, request->model, request->options.output,
                          request->comm));
    result->bytes = tensor_set_file_bytes(run->written->checkpoint.tensors);
    if (request->options.no_verify)
        return PARE_OK;
    TRY(score_rows(&run->scores,
                   &(struct scoring_request){run->written, request->model, &run->rows.held_out,
                                             "verifying", request->reporter, request->comm}));
    result->verified_tokens = run->scores.predictions;
    result->kl = run->scores.divergence;
    result->top1_agreement = run->scores.top_agreement;
    return PARE_OK;
}

static json_t *describe_run(const struct run *run) {
    const pare_prune_result *result = run->result;
    const pare_prune_options *options = run->study.options;
    return json_pack(
        "{ss so so ss sI so so}", "method", result->method, "shape",
        options->score_only ? json_null() : shape_describe(&run->shape), "source_shape",
        shape_describe_whole(run->study.model), "refit", result->refit, "seed",
        (json_int_t)options->seed, "calibration",
        calibration_describe(&options->calibration, run->study.rows, study_precision(run)),
        "verification", scores_describe(&run->scores));
}

static pare_status publish(struct run *run) {
    if (run->rewrite.output)
        TRY(rewrite_publish(&run->rewrite, "prune", describe_run(run)));
    return run->workplace ? workplace_remove(run->workplace) : PARE_OK;
}

static pare_status execute(struct run *run) {
    struct backend *backend = run->study.model->backend;
    TRY(check_same_options(run));
    TRY(prune_plan(run));
    if (run->study.options->dry_run)
        return check_dry_run(run);
    TRY(find_places(run));
    TRY(gather_rows(run));
    TRY(bind_job(run));
    TRY(ON_LEADER(run->study.comm, check_cache_space(run)));
    backend->precision = study_precision(run);
    bool only_scores = run->study.options->score_only;
    pare_status status = only_scores ? study_and_score(run) : study_and_write(run);
    backend->precision = run->study.serving_precision;
    TRY(status);
    run->result->scored_variants = run->study.scored_variants;
    if (!only_scores)
        TRY(verify(run));
    return ON_LEADER(run->study.comm, publish(run));
}

pare_status prune_model(const struct prune_request *request, pare_prune_result *result) {
    *result = (pare_prune_result){request->is_puzzle ? "puzzle" : "minitron",
                                  .refit = refit_names[REFIT_NONE]};
    struct run run = {
        request,
        result,
        .inputs = {request->options.calibration.data, request->options.score_data,
                   request->options.cache},
        .study = {request->model, &request->options, request->reporter, request->comm,
                  .rows = &run.rows.calibration, .held_out = &run.rows.held_out,
                  .serving_precision = request->model->backend->precision},
        .task = {&run.study, &run.dimensions, .quick = &run.quick, .full = &run.full,
                 .exam = request->exam},
        .quick = {.study = &run.study},
        .full = {.study = &run.study},
    };
    pare_status status = execute(&run);
    workplace_explain_stop(run.workplace, status);
    model_close(run.written);
    rewrite_close(&run.rewrite);
    jury_close(&run.quick);
    jury_close(&run.full);
    json_decref(run.task.report);
    json_decref(run.task.workings);
    study_close(&run.study);
    workplace_close(run.workplace);
    row_set_free(&run.rows);
    return status;
}
