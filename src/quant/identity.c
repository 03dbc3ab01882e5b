/* What tells one run from another: in its manifest, among ranks, and in its workplace. */
#include "checkpoint/manifest.h"
#include "quant/quantize_run.h"

/* The options that decide the result, but for the layout. */
static json_t *describe_options(const struct run *run) {
    const pare_quantize_options *options = &run->request->options;
    return json_pack(
        "{ss ss so so sI so* ss* ss* ss* so* so* so* so* so* so* so*}", "qformat",
        run->result->qformat, "algorithm", run->result->algorithm, "include",
        json_names(options->include), "exclude", json_names(options->exclude), "seed",
        (json_int_t)options->seed, "group_size",
        options->group_size ? json_count(options->group_size) : NULL, "head_qformat",
        options->head_qformat, "embedding_qformat", options->embedding_qformat, "kv_cache_qformat",
        options->kv_cache_qformat, "layer_qformats",
        options->layer_qformats.count ? json_names(options->layer_qformats) : NULL, "target_bits",
        options->target_bits > 0 ? json_real(options->target_bits) : NULL, "target_size",
        options->target_bytes ? json_count(options->target_bytes) : NULL, "candidates",
        options->candidates.count ? json_names(options->candidates) : NULL, "keep_latents",
        options->keep_latents ? json_true() : NULL, "no_rounding",
        options->no_rounding ? json_true() : NULL, "calib_answers_only",
        options->calibration.answers_only ? json_true() : NULL);
}

static json_t *with(json_t *object, json_t *more) {
    if (json_object_update_new(object, more) == 0)
        return object;
    json_decref(object);
    return NULL;
}

json_t *quantize_describe(const struct run *run) {
    return with(
        describe_options(run),
        json_pack("{so so sO*}", "calibration",
                  calibration_describe(&run->request->options.calibration, &run->rows.calibration,
                                       calibration_precision(run->request)),
                  "verification", scores_describe(&run->scores), "block_errors",
                  run->block_errors));
}

/* Those of the rows count only on the leader. */
pare_status quantize_check_ranks(const struct run *run) {
    const pare_quantize_options *options = &run->request->options;
    return ranks_check_job(run->request->comm,
                           json_pack("[o s I b b]", describe_options(run), run->result->layout,
                                     (json_int_t)options->calibration.batch_size,
                                     options->no_verify, options->dry_run),
                           "options");
}

pare_status quantize_bind(struct run *run) {
    const struct rows *rows = &run->rows.calibration;
    uint64_t hash;
    TRY(model_hash(run->request->model, &hash));
    json_t *identity = with(
        describe_options(run),
        json_pack(
            "{si so so so ss ss}", "version", LEDGER_VERSION, "model", json_hash(hash),
            "calibration_tokens",
            manifest_hash(rows->tokens.ids, rows->tokens.count * sizeof *rows->tokens.ids),
            "calibration_rows", manifest_hash(rows->ends, rows->count * sizeof *rows->ends),
            "layout", run->result->layout, "precision",
            recorded_precision(run->request->model->backend, calibration_precision(run->request))));
    pare_status status = identity ? workplace_take_over(run->workplace, "quantize", identity)
                                  : fail(PARE_NO_MEMORY, "out of memory while describing the job");
    json_decref(identity);
    run->owns_progress = status == PARE_OK;
    return status;
}
