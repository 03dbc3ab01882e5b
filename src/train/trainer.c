#include "train/trainer.h"

#include <xxhash.h>

#include "base/report.h"
#include "comm/ranks.h"
#include "model/mesh_rules.h"
#include "store/destination.h"
#include "store/identity.h"
#include "store/workplace.h"
#include "train/data_identity.h"
#include "train/loop.h"
#include "train/sharing.h"
#include "train/shipping.h"

#define MB(bytes) divide_up(bytes, 1000000)

struct trainer {
    const struct job *job;
    struct lessons *lessons;
    struct outcome *outcome;
    json_t *identity, *progress_identity;
    struct workplace *workplace; /* only the leader has it, and the shipment */
    char folder[PATH_MAX];
    struct mesh mesh;
    struct parameters whole, part;
    struct parameters *parameters; /* those that run here: on one rank, the whole ones */
    struct model *teacher;         /* likewise */
    struct sharing sharing;
    struct shipment shipment;
    struct course course;
    struct loop loop;
    struct model *written;
};

/* NULL unless `command` made the folder. */
static json_t *read_summary(const char *output, const char *command) {
    char path[PATH_MAX];
    json_t *manifest = NULL;
    if (path_join(path, output, MANIFEST_FILE) != PARE_OK || !path_is_file(path) ||
        json_read_object(&manifest, path, CONFIG_MAX_BYTES) != PARE_OK)
        return NULL;
    if (json_is_text(json_field(manifest, "command"), command))
        return manifest;
    json_decref(manifest);
    return NULL;
}

bool is_training_output(const char *output, const char *command) {
    json_t *summary = read_summary(output, command);
    json_decref(summary);
    return summary;
}

/* A run may be killed after its output has appeared, so repeating it is no error. */
static pare_status recall(struct trainer *trainer) {
    struct outcome *outcome = trainer->outcome;
    const char *output = trainer->job->options.output;
    struct difference difference;
    if (results_differ(&difference, json_field(outcome->summary, "job"), trainer->identity))
        return fail(
            PARE_BAD_OPTION,
            "%s holds the result of another job: %s; choose another output, or pass --overwrite",
            output, difference.text);
    if (!data_identity_is_complete(trainer->identity))
        return fail(PARE_BAD_OPTION,
                    "%s was trained on a pipe, which may now hold other data; choose another "
                    "output, or pass --overwrite",
                    output);
    TRY(error_within(model_open(&trainer->written, output, trainer->job->model->backend, NULL),
                     "the result of this job is damaged (--overwrite trains again)"));
    TRY(outcome_read_history(&outcome->history, output));
    for (size_t i = 0; i < json_array_size(outcome->history); i++)
        outcome->resumed_from += json_field(json_array_get(outcome->history, i), "loss") != NULL;
    report(trainer->job->reporter, PARE_NOTE, "%s holds the result of this job already", output);
    if (comm_leads(trainer->job->comm) && !trainer->job->options.dry_run)
        workplace_sweep(output, "options", trainer->progress_identity);
    return PARE_OK;
}

static bool trains_codes(const struct parameters *parameters) {
    for (size_t i = 0; i < parameters->count; i++)
        if (parameter_is_quantized(&parameters->items[i]))
            return true;
    return false;
}

static pare_status select_parameters(struct trainer *trainer) {
    const pare_train_options *options = &trainer->job->options;
    const pare_lora_options *lora = &options->lora;
    struct parameters *parameters = &trainer->whole;
    TRY(parameters_select(
        parameters, trainer->job->model,
        &(struct selection){
            options->trainable,
            options->frozen,
            options->learn_scales,
            /* Rounding left them as they were, and AdamW shakes the rows of rare tokens. */
            model_is_quantized(trainer->job->model) && job_distills(trainer->job),
            {lora->rank, lora->alpha.given ? lora->alpha.value : (double)lora->rank, false},
            lora->targets,
            options->balance_weight.given,
            &trainer->mesh}));
    if (lora->merge && !parameters->lora.rank)
        return fail(PARE_BAD_OPTION, "there is no adapter to merge; give a --lora-rank");
    if (parameters->lora.rank && !lora->merge &&
        (options->trainable.count || options->learn_scales))
        return fail(
            PARE_BAD_OPTION,
            "an adapter's files cannot hold other trained tensors; add merge, or leave out %s",
            options->learn_scales ? "learn-scales" : "trainable");
    if (options->keep_latents && (!trains_codes(parameters) || parameters->lora.rank))
        return fail(PARE_BAD_OPTION,
                    "keep-latents needs quantized weights that are trained, and no adapter");
    return PARE_OK;
}

static pare_status take_place(struct trainer *trainer) {
    const struct job *job = trainer->job;
    struct parameters *own = trainer->parameters =
        job->comm->size > 1 ? &trainer->part : &trainer->whole;
    if (job->comm->size > 1)
        TRY(parameters_divide(own, &trainer->whole, &trainer->mesh, job->sharding));
    if (job->teacher)
        TRY(model_divide(&trainer->teacher, job->teacher, &trainer->mesh));
    struct fp8_settings fp8 = job->fp8;
    fp8.is_transient = own->sharding == SHARD_EVERYTHING;
    fp8.alone |= fp8.is_transient;
    trainer->sharing = sharing_for(own);
    trainer->course.learner =
        (struct learner_plan){own->model,
                              {.teacher = trainer->teacher},
                              .keeper = sharing_keeper(&trainer->sharing),
                              .teacher_keeper = fp8.is_transient ? file_keeper() : NULL};
    return fp8_open(&own->fp8, own->model, &fp8);
}

/* An input that no option names. */
static pare_status protect_latents(const struct job *job) {
    struct latents latents = {.model = job->model};
    char output[PATH_MAX];
    TRY(destination_resolve(output, job->options.output));
    if (!path_is_folder(output))
        return PARE_OK;
    pare_status status = latents_search(&latents);
    if (status == PARE_OK && latents.source_count)
        status = destination_check_inputs(output, &(const char *){latents.sources[0].folder}, 1);
    latents_close(&latents);
    return status;
}

static pare_status open_places(struct trainer *trainer) {
    const struct job *job = trainer->job;
    const struct model *teacher = job->teacher;
    const char *inputs[] = {job->model->checkpoint.location.folder,
                            *job->model->peft.folder ? job->model->peft.folder : NULL,
                            teacher ? teacher->checkpoint.location.folder : NULL,
                            teacher && *teacher->peft.folder ? teacher->peft.folder : NULL,
                            job->options.logits,
                            job->options.data.data,
                            job->options.data.eval_data};
    if (trains_codes(&trainer->whole))
        TRY(protect_latents(job));
    TRY(workplace_check_inputs(job->options.output, inputs, COUNT_OF(inputs)));
    if (job->options.dry_run)
        return PARE_OK;
    TRY(workplace_open(&trainer->workplace, job->options.output, job->options.overwrite,
                       job->reporter));
    TRY(shipment_open(&trainer->shipment, (struct courier){&trainer->whole, trainer->parameters},
                      &job->options, inputs, COUNT_OF(inputs)));
    return workplace_bind(trainer->workplace, "options", trainer->progress_identity);
}

struct parameters *trainer_parameters(const struct trainer *trainer) {
    return trainer->parameters;
}

const char *trainer_folder(const struct trainer *trainer) {
    return trainer->folder;
}

pare_status trainer_check_room(struct trainer *trainer, size_t work_bytes) {
    const struct job *job = trainer->job;
    const struct course *course = &trainer->course;
    const struct parameters *parameters = trainer->parameters;
    size_t weights = parameters_bytes(parameters),
           moments = optimizer_bytes(parameters, &course->optimizer);
    size_t teacher = !job->teacher                    ? 0
                     : course->learner.teacher_keeper ? kept_model_bytes(trainer->teacher)
                                                      : model_bytes(trainer->teacher);
    struct backend *backend = job->model->backend;
    size_t available =
        backend->ops->available(backend) / (backend->is_remote ? 1 : job->comm->on_machine);
    /* The merged model is measured when the moments are gone. */
    if (job->options.lora.merge)
        weights += size_max(model_bytes(parameters->model), moments) - moments;
    size_t need = trainer->outcome->memory_bytes = weights + moments + teacher + work_bytes;
    size_t values = trainer->whole.trained * sizeof(float),
           state = optimizer_state_bytes(&trainer->whole, &course->optimizer);
    /* An old and a new one of both the state and the best values. */
    size_t disk = 4 * values + (course->optimizer.offload ? 3 : 2) * state;
    report(
        job->reporter, PARE_NOTE,
        "expect about %zu MB of memory (weights and gradients %zu, optimizer %zu, activations %zu, "
        "teacher %zu), and up to %zu MB of disk for saved states",
        MB(need), MB(weights), MB(moments), MB(work_bytes), MB(teacher), MB(disk));
    if (need <= available)
        return PARE_OK;
    backend->fell_short = true;
    return fail(PARE_NO_MEMORY,
                "training needs about %zu MB of memory, and %zu MB are free%s; lower it with "
                "--offload-optimizer, --optimizer adamw8bit, --recompute, %s or --lora-rank",
                MB(need), MB(available), backend->is_remote ? " on the GPU" : "",
                trainer->lessons->savings);
}

/* With the options that change no result, but which collectives are made. */
static pare_status check_same_job(const struct trainer *trainer) {
    const struct job *job = trainer->job;
    const pare_train_options *options = &job->options;
    const size_t layout[] = {
        job->mesh.tensor,    job->mesh.context,  job->mesh.pipeline, job->mesh.experts,
        job->sharding,       options->recompute, options->overwrite, options->micro_batch_size,
        options->save_every, options->dry_run};
    return ranks_check_job(job->comm,
                           json_pack("[O s o]", trainer->identity,
                                     job->model->backend->instructions,
                                     json_hash(XXH3_64bits(layout, sizeof layout))),
                           "options, files, instructions or precision");
}

static pare_status load_teacher(const struct trainer *trainer) {
    const struct model *teacher = trainer->teacher;
    return trainer->course.learner.teacher_keeper ? block_load(teacher->head, teacher->backend)
                                                  : model_load(teacher);
}

static void announce(const struct trainer *trainer) {
    const struct job *job = trainer->job;
    const struct course *course = &trainer->course;
    if (job->fp8.enabled)
        report(job->reporter, PARE_NOTE, "%zu of %zu linear layers train in FP8: %s",
               trainer->parameters->fp8.layer_count, job->model->linear_count, job->fp8.name);
    if (course->optimizer.steps)
        report(job->reporter, PARE_NOTE,
               "%s of %zu parameters: %zu step%s of %zu row%s (%.2f epochs), at an lr of %g",
               trainer->lessons->method, (size_t)trainer->whole.trained,
               COUNTED(course->optimizer.steps), COUNTED(course->batch_rows),
               (double)(course->optimizer.steps * course->batch_rows) / (double)course->rows,
               course->optimizer.rate);
    if (course->expected_seconds > 0)
        report(job->reporter, PARE_NOTE, "expect the run to take about %s",
               rough_duration(course->expected_seconds).text);
    model_check_context(job->model, job->options.data.seq_length, job->reporter);
    if (job->teacher)
        model_check_context(job->teacher, job->options.data.seq_length, job->reporter);
}

static pare_status prepare(struct trainer *trainer) {
    const struct job *job = trainer->job;
    struct lessons *lessons = trainer->lessons;
    json_t *planned;
    TRY(mesh_check((struct mesh_demand){job->mesh, job->comm->size, job->model, job->teacher, "tp",
                                        fp8_block(&job->fp8)}));
    TRY(mesh_open(&trainer->mesh, job->comm, job->model->backend, job->mesh));
    TRY(select_parameters(trainer));
    TRY(take_place(trainer));
    TRY(workplace_name(trainer->folder, job->options.output));
    TRY(ON_LEADER(job->comm, open_places(trainer)));
    if (!job->options.dry_run)
        TRY(ranks_check_folder(job->comm, trainer->folder));
    TRY(lessons->plan(lessons, &trainer->course, &planned, trainer));
    trainer->outcome->summary =
        json_pack("{ss sO so sI}", "method", lessons->method, "job", trainer->identity, "course",
                  planned, "trainable_parameters", (json_int_t)trainer->whole.trained);
    if (!trainer->outcome->summary)
        return fail(PARE_NO_MEMORY, "out of memory while describing the job");
    TRY(ranks_check_job(job->comm, json_incref(planned), "data"));
    TRY(comm_agree(job->comm, trainer->workplace
                                  ? workplace_bind(trainer->workplace, "course", planned)
                                  : PARE_OK));
    trainer->outcome->expected_seconds = trainer->course.expected_seconds;
    announce(trainer);
    return PARE_OK;
}

/* Rounding the merged weights makes another function than the one that was trained. */
static pare_status measure_merge(struct trainer *trainer) {
    const struct job *job = trainer->job;
    if (!trainer->course.held_out_rows) {
        report(job->reporter, PARE_WARNING,
               "no data is held out, so what the merge lost is not measured");
        return PARE_OK;
    }
    char folder[PATH_MAX] = "";
    if (comm_leads(job->comm))
        TRY(path_format(folder, "%s", output_folder(trainer->shipment.rewrite.output)));
    TRY(comm_broadcast(job->comm, folder, sizeof folder, 0));
    TRY(model_open(&trainer->written, folder, job->model->backend, NULL));
    json_t *scores;
    TRY(trainer->lessons->score_merged(trainer->lessons, trainer->written, &scores));
    return json_put(trainer->outcome->summary, "merge", scores);
}

static pare_status finish_output(struct trainer *trainer) {
    const struct outcome *outcome = trainer->outcome;
    TRY(outcome_write_history(output_folder(trainer->shipment.rewrite.output), outcome->history));
    TRY(rewrite_publish(&trainer->shipment.rewrite, trainer->lessons->command,
                        json_incref(outcome->summary)));
    return workplace_remove(trainer->workplace);
}

static pare_status publish(struct trainer *trainer) {
    const struct job *job = trainer->job;
    const struct loop *loop = &trainer->loop;
    struct outcome *outcome = trainer->outcome;
    outcome->history = json_incref(loop->progress.history);
    outcome->resumed_from = loop->resumed_from;
    outcome->tokens = loop->tokens;
    outcome->seconds = loop->seconds;
    TRY(json_put(outcome->summary, "kept_step",
                 json_integer((json_int_t)loop->progress.best_step)));
    outcome->sent_bytes = loop->sent_bytes;
    if (comm_leads(job->comm))
        TRY(shipment_write(&trainer->shipment, job->reporter));
    TRY(comm_leads(job->comm) ? courier_dismiss(trainer->parameters)
                              : courier_serve(trainer->parameters));
    if (job->options.lora.merge)
        TRY(measure_merge(trainer));
    return ON_LEADER(job->comm, finish_output(trainer));
}

static pare_status run(struct trainer *trainer) {
    const struct job *job = trainer->job;
    struct lessons *lessons = trainer->lessons;
    TRY(job_identity(&trainer->identity, job));
    if (lessons->identify)
        TRY(lessons->identify(lessons, trainer->identity));
    TRY(check_same_job(trainer));
    TRY(job_progress_identity(&trainer->progress_identity, trainer->identity));
    if (!job->options.overwrite)
        trainer->outcome->summary = read_summary(job->options.output, lessons->command);
    TRY(comm_check_same(job->comm, trainer->outcome->summary != NULL, "files at the output"));
    if (trainer->outcome->summary)
        return recall(trainer);
    TRY(prepare(trainer));
    if (job->options.dry_run)
        return PARE_OK;
    if (job->teacher)
        TRY(load_teacher(trainer));
    TRY(parameters_load(trainer->parameters, job->options.seed, job->reporter));
    trainer->loop = (struct loop){job, &trainer->course, lessons, trainer->parameters,
                                  .folder = trainer_folder(trainer)};
    TRY(loop_run(&trainer->loop));
    return publish(trainer);
}

pare_status train(struct outcome *outcome, struct lessons *lessons) {
    struct trainer trainer = {lessons->job, lessons, .outcome = outcome};
    pare_status status = run(&trainer);
    if (trainer.written)
        model_unload(trainer.written);
    model_close(trainer.written);
    model_close_part(trainer.teacher);
    shipment_close(&trainer.shipment);
    parameters_close(&trainer.part);
    parameters_close(&trainer.whole);
    mesh_close(&trainer.mesh);
    workplace_close(trainer.workplace);
    json_decref(trainer.loop.progress.history);
    json_decref(trainer.identity);
    json_decref(trainer.progress_identity);
    return status;
}
