#include <stdlib.h>

#include "api/handles.h"
#include "pipeline/record.h"
#include "pipeline/runner.h"

/* The result points into the plan. */
struct run {
    pare_run_result result;
    struct plan plan;
    char *json;
};

static pare_status summarize(struct run *run) {
    struct plan *plan = &run->plan;
    pare_run_result *result = &run->result;
    pare_stage *stages;
    TRY(ARENA_ALLOC(&plan->arena, stages, plan->task_count));
    for (size_t i = 0; i < plan->task_count; i++) {
        stages[i] = plan->order[i]->stage;
        result->failures += stages[i].state == PARE_STAGE_FAILED && !stages[i].allowed_to_fail;
    }
    result->job_name = plan->job_name;
    result->folder = plan->folder;
    result->stages = stages;
    result->stage_count = plan->task_count;
    json_t *description = record_describe_run(plan);
    result->json = run->json = json_dumps(description, JSON_REAL_PRECISION(15));
    json_decref(description);
    return run->json ? PARE_OK : fail(PARE_NO_MEMORY, "out of memory while describing the run");
}

static pare_status execute(struct run *run, pare_context *context,
                           const pare_run_options *options) {
    const pare_recipe_program *program = &options->program;
    if (!options->recipe)
        return fail(PARE_BAD_OPTION, "no recipe was named");
    if (program->command_count && (!program->path || !program->check))
        return fail(PARE_BAD_OPTION, "commands need a program's path, and its check");
    TRY(plan_make(&run->plan, options, &context->reporter));
    TRY(plan_check(&run->plan));
    TRY(run_locally(&run->plan, &run->result.interrupted));
    return summarize(run);
}

pare_status pare_run(pare_context *context, const pare_run_options *options,
                     pare_run_result **result) {
    struct run *run;
    *result = NULL;
    TRY(ALLOC(run, 1));
    pare_status status = execute(run, context, options);
    if (status == PARE_OK)
        *result = &run->result;
    else
        pare_run_result_free(&run->result);
    return status;
}

void pare_run_result_free(pare_run_result *result) {
    struct run *run = (struct run *)result;
    if (!run)
        return;
    plan_close(&run->plan);
    free(run->json);
    mem_free(run);
}
