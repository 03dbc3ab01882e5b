#include "train/job.h"

#include <math.h>
#include <stdlib.h>

#include "base/report.h"
#include "checkpoint/manifest.h"
#include "train/data.h"

#define LEAST_BATCH_TOKENS ((size_t)512)
#define SHORT_RUN_TOKENS 1e5
#define MICRO_BATCH_TOKENS ((size_t)512)
#define EXPERT_MICRO_BATCH_TOKENS ((size_t)2048)
#define DEFAULT_EVALUATIONS ((size_t)4)

static bool trains_adapters(const struct job *job) {
    return job->options.lora.rank || model_has_adapter(job->model);
}

const char *job_method(const struct job *job) {
    bool distills = job_distills(job);
    if (model_is_quantized(job->model))
        return trains_adapters(job) ? "qlora" : distills ? "qad" : "qat";
    return trains_adapters(job) ? "lora" : distills ? "kd" : "sft";
}

static pare_status check_covered(const struct job *job, const struct corpus *corpus,
                                 const char *file) {
    size_t missing;
    TRY(logit_cache_count_missing(job->cache, corpus, &missing));
    if (!missing)
        return PARE_OK;
    const pare_data_options *made = &logit_cache_info(job->cache)->data;
    return fail(
        PARE_BAD_INPUT,
        "%s lacks %zu of the sequences of %s; it was made from %s, in rows of %zu. Give the "
        "data options that it was made with, or none",
        job->options.logits, missing, file, made->data ? made->data : "the teacher's text",
        made->seq_length);
}

static pare_status read_rows(struct corpora *corpora, struct unwritten *unwritten,
                             size_t batch_rows, const struct job *job, const char *folder) {
    const pare_train_options *options = &job->options;
    if (job->cache && !options->data.data)
        return logit_cache_corpora(job->cache, corpora);
    if (!job->teacher && !options->data.data) { /* it only merges */
        TRY(corpus_open(&corpora->training));
        return corpus_open(&corpora->held_out);
    }
    size_t steps = options->steps.given ? size_max(options->steps.value, 1) : 0;
    TRY(training_data(corpora,
                      &(struct data_request){
                          .options = options->data,
                          .model = job->model,
                          .tokenizer = job->tokenizer,
                          .teacher = job->teacher,
                          .default_rows = steps ? steps * batch_rows : DEFAULT_WRITTEN_ROWS,
                          .folder = folder,
                          .seed = options->seed,
                          .reporter = job->reporter,
                          .unwritten = options->dry_run ? unwritten : NULL,
                      }));
    if (!job->cache)
        return PARE_OK;
    TRY(check_covered(job, corpora->training, options->data.data));
    return check_covered(job, corpora->held_out,
                         options->data.eval_data ? options->data.eval_data : options->data.data);
}

pare_status job_rows(struct corpora *corpora, struct course *course, const struct job *job,
                     const char *folder) {
    const pare_data_options *data = &job->options.data;
    struct unwritten unwritten = {0};
    TRY(read_rows(corpora, &unwritten, course->batch_rows, job, folder));
    course->rows = corpus_size(corpora->training).rows + unwritten.rows;
    course->held_out_rows =
        data->no_eval ? 0 : corpus_size(corpora->held_out).rows + unwritten.held_out_rows;
    if (!job->cache || data->data)
        return PARE_OK;
    if (data->samples > course->rows)
        report(job->reporter, PARE_WARNING,
               "%s is short: it holds %zu rows, and %zu were asked for", job->options.logits,
               course->rows, data->samples);
    course->rows = data->samples ? size_min(course->rows, data->samples) : course->rows;
    course->held_out_rows = data->eval_samples ? size_min(course->held_out_rows, data->eval_samples)
                                               : course->held_out_rows;
    return PARE_OK;
}

static int by_size(const void *left, const void *right) {
    return (*(const double *)left > *(const double *)right) -
           (*(const double *)left < *(const double *)right);
}

static pare_status root_mean_square(double *result, const struct stored_linear *linear) {
    const struct weights *weights = &linear->weights;
    size_t rows = size_min(weights->rows, 32);
    double squares = 0;
    float *values;
    TRY(ALLOC(values, weights->columns));
    pare_status status = PARE_OK;
    for (size_t i = 0; status == PARE_OK && i < rows; i++) {
        status = stored_linear_decode(values, linear, i * weights->rows / rows, 1);
        for (size_t j = 0; j < weights->columns; j++)
            squares += isfinite(values[j]) ? (double)values[j] * values[j] : 0;
    }
    mem_free(values);
    *result = sqrt(squares / (double)(rows * weights->columns));
    return status;
}

/* The median over the linear layers. It differs tenfold between well-known models. */
static pare_status typical_weight(double *size, const struct model *model) {
    double *sizes;
    TRY(ALLOC(sizes, model->linear_count));
    pare_status status = PARE_OK;
    for (size_t i = 0; status == PARE_OK && i < model->linear_count; i++)
        status = root_mean_square(&sizes[i], &model->linears[i]->stored);
    qsort(sizes, model->linear_count, sizeof *sizes, by_size);
    *size = sizes[model->linear_count / 2];
    mem_free(sizes);
    return status;
}

static double two_digits(double value) {
    double unit = pow(10, 1 - floor(log10(value)));
    return round(value * unit) / unit;
}

/* AdamW moves every weight by about the rate, so that is set as a share of a typical weight.
 * Plain rounding leaves much to repair. A fitted model has a balance of errors to lose. */
static pare_status default_rate(double *rate, const struct job *job) {
    double size;
    TRY(typical_weight(&size, job->model));
    struct provenance made;
    /* A manifest that cannot be read is reported where the latents are sought. */
    pare_status status = manifest_read(&made, job->model->checkpoint.location.folder);
    if (status == PARE_NO_MEMORY)
        return status;
    bool is_fitted = status == PARE_OK && made.is_fitted;
    bool is_plain = model_is_quantized(job->model) && !is_fitted;
    double share = trains_adapters(job) ? 5e-3 : is_plain ? 8e-4 : 2e-4;
    *rate = two_digits(share / fmax(job->rate_cut, 1) * fmax(size, 1e-6));
    return PARE_OK;
}

static double number_or(pare_number number, double otherwise) {
    return number.given ? number.value : otherwise;
}

static pare_status plan_optimizer(struct optimizer_settings *settings, const struct job *job,
                                  size_t steps) {
    const pare_optimizer_options *options = &job->options.optimizer;
    *settings = (struct optimizer_settings){
        .rate = options->lr.value,
        .least_rate = options->min_lr,
        .scale_rate = number_or(job->options.scale_lr, 3e-3),
        .schedule = job->schedule,
        .steps = steps,
        .warmup_steps =
            options->warmup_steps.given ? options->warmup_steps.value : divide_up(steps, 20),
        .decay_steps = options->decay_steps ? options->decay_steps : steps,
        .beta1 = number_or(options->beta1, 0.9),
        .beta2 = number_or(options->beta2, 0.95),
        .epsilon = number_or(options->epsilon, 1e-8),
        .weight_decay = options->weight_decay,
        .clip = number_or(options->clip, 1),
        .narrow = job->narrow_moments,
        .offload = options->offload,
        .scatters = job->fp8.enabled,
    };
    if (options->decay_steps && options->decay_steps < settings->warmup_steps)
        return fail(PARE_BAD_OPTION,
                    "decay-steps counts the %zu steps of warm-up too, and cannot be fewer",
                    settings->warmup_steps);
    if (steps && settings->warmup_steps > steps)
        report(job->reporter, PARE_WARNING, "the run ends before its %zu steps of warm-up do",
               settings->warmup_steps);
    if (!options->lr.given)
        TRY(default_rate(&settings->rate, job));
    if (settings->least_rate > settings->rate)
        return fail(PARE_BAD_OPTION, "min-lr is %g, which is above the lr of %g",
                    settings->least_rate, settings->rate);
    return PARE_OK;
}

/* A pass reads every expert's weights and gradients, for the few tokens that it gets. A default
 * batch is small, and stages of a pipeline need many passes to stay busy. */
static size_t micro_batch_tokens(const struct job *job) {
    bool gains =
        model_has_experts(job->model) && job->options.batch_size && job->mesh.pipeline == 1;
    return gains ? EXPERT_MICRO_BATCH_TOKENS : MICRO_BATCH_TOKENS;
}

void job_shape(struct course *course, const struct job *job) {
    const pare_train_options *options = &job->options;
    size_t length = options->data.seq_length;
    size_t micro = options->micro_batch_size ? options->micro_batch_size
                                             : size_max(micro_batch_tokens(job) / length, 1);
    course->batch_rows =
        options->batch_size ? options->batch_size : divide_up(LEAST_BATCH_TOKENS, length);
    /* The default batch may yet grow. */
    course->micro_batch_rows = options->batch_size ? size_min(micro, course->batch_rows) : micro;
    course->optimizer = (struct optimizer_settings){.narrow = job->narrow_moments,
                                                    .offload = options->optimizer.offload};
    course->learner = (struct learner_plan){
        .model = course->learner.model,
        .keeper = course->learner.keeper,
        .teacher_keeper = course->learner.teacher_keeper,
        .objective = {course->learner.objective.teacher, job->cache, tokenizer_size(job->tokenizer),
                      options->temperature.value, options->ce_weight},
        .most_tokens = course->micro_batch_rows * length,
        .memory = options->recompute ? KEEP_INPUTS : KEEP_ALL,
        .balance_weight = options->balance_weight.given ? options->balance_weight.value : 0,
    };
}

/* A short run needs all the steps that it can get. A long one gains more from less noise, and at a
 * fixed rate the best batch grows as the root of its length. */
static size_t default_batch_rows(const struct course *course, const pare_train_options *options) {
    double tokens = (double)course->rows * (double)size_max(options->epochs, 1) *
                    (double)options->data.seq_length;
    size_t growth = options->steps.given ? 1 : (size_t)fmax(sqrt(tokens / SHORT_RUN_TOKENS), 1);
    return size_max(size_min(growth * course->batch_rows, course->rows), 1);
}

pare_status job_course(struct course *course, const struct job *job) {
    const pare_train_options *options = &job->options;
    if (!options->batch_size)
        course->batch_rows = default_batch_rows(course, options);
    course->micro_batch_rows = size_min(course->micro_batch_rows, course->batch_rows);
    size_t replicas = job->comm->size / mesh_model_ranks(job->mesh);
    if (course->batch_rows < replicas)
        report(
            job->reporter, PARE_WARNING,
            "a step has %zu row%s for %zu copies of the model, so some are idle; raise batch-size",
            COUNTED(course->batch_rows), replicas);
    size_t steps = options->steps.given
                       ? options->steps.value
                       : divide_up(course->rows * size_max(options->epochs, 1), course->batch_rows);
    if (steps > MAX_STEPS)
        return fail(PARE_BAD_OPTION, "that makes %zu steps, and the limit is %zu; raise batch-size",
                    steps, MAX_STEPS);
    course->eval_every = options->eval_every
                             ? options->eval_every
                             : size_min(size_max(divide_up(steps, DEFAULT_EVALUATIONS), 10), 500);
    return plan_optimizer(&course->optimizer, job, steps);
}
