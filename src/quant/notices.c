/* What a run says before it begins. */
#include "model/opaque.h"
#include "quant/quantize_run.h"

static const char *other_formats(const pare_quantize_options *options) {
    if (has_budget(options))
        return " or wider";
    return options->layer_qformats.count ? " or their own formats" : "";
}

static void announce(const struct run *run) {
    const pare_quantize_result *result = run->result;
    report(
        run->request->reporter, PARE_NOTE,
        "%zu layers go to %s%s, by %s; expect about %zu MB of memory, %zu MB of disk (%zu MB for "
        "the output), and %s",
        result->quantized_layers, result->qformat, other_formats(&run->request->options),
        result->algorithm, divide_up(result->expected_memory_bytes, 1000000),
        divide_up(result->expected_disk_bytes, 1000000),
        divide_up(result->expected_output_bytes, 1000000),
        rough_duration(result->expected_seconds).text);
}

/* Of what the source keeps the run from doing as it was asked. */
static void warn_of_source(const struct run *run) {
    const struct quantize_request *request = run->request;
    const pare_quantize_options *options = &request->options;
    const struct model *model = request->model;
    size_t twice = 0, kept = 0;
    for (size_t i = 0; !options->no_rounding && i < model->linear_count; i++) {
        const struct layer_fate *fate = &run->plan.fates[i];
        twice += fate->selected && !fate->kept && is_quantized(&model->linears[i]->stored);
        kept += fate->kept;
    }
    if (twice)
        report(request->reporter, PARE_WARNING,
               "%zu layers were already quantized and are now rounded twice; the dense source "
               "would give a better model",
               twice);
    if (kept && (request->method.search || method_needs_data(&request->method)))
        report(request->reporter, PARE_WARNING,
               "%zu layers are in this format already and keep their codes; to fit them by %s, "
               "give the dense source",
               kept, options->algorithm);
    if (model_can_run(model))
        model_check_context(model, options->calibration.seq_length, request->reporter);
    else if (options->effort || options->calibration.data)
        report(request->reporter, PARE_WARNING,
               "pare cannot run this model, so effort and calib-data have no effect");
    opaque_report_passed(model, request->reporter);
}

static void warn_of_dropped_rounding(const struct run *run) {
    const struct quantize_request *request = run->request;
    if (run->layout != LAYOUT_GGUF || !method_needs_data(&request->method))
        return;
    for (size_t i = 0; i + 1 < request->model->linear_count; i++) {
        const struct scheme *scheme = run->plan.fates[i].scheme;
        if (!scheme || format_is_dense(scheme->input.format))
            continue;
        report(request->reporter, PARE_WARNING,
               "the weights are fitted to the rounded inputs of %s; a weight-only qformat, such as "
               "w4a16_nvfp4, gives a more accurate GGUF file",
               scheme->name);
        return;
    }
}

void quantize_announce(const struct run *run) {
    warn_of_source(run);
    warn_of_dropped_rounding(run);
    layout_check_name(run->layout, run->request->options.output, run->request->reporter);
    announce(run);
}
