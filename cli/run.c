#include "command.h"
#include "run_program.h"
#include "run_summary.h"

static pare_run_options settings;

#define FIELD(name) offsetof(pare_run_options, name)

static const struct option options[] = {
    {"output", "FOLDER", FIELD(folder), OPTION_OUTPUT, false, 'o',
     .help = "for outputs, manifests and logs (default: runs/JOB_NAME)"},
    {"dry-run", NULL, FIELD(dry_run), OPTION_FLAG,
     .help = "check the recipe, and show what would run and why"},
    {0},
};

static const struct operands operands = {
    "RECIPE",
    "a YAML file",
    "RECIPE.yaml [KEY=VALUE ...]",
    "KEY is a variable of the recipe, such as data, or a key of one task, such as train.lr. A "
    "task\n"
    "runs only if its options, inputs or outputs have changed, or if it did not finish.",
    &settings.overrides,
};

static enum exit_status conclude(const pare_run_result *result, bool json) {
    terminal_finish();
    if (json)
        puts(result->json);
    else if (settings.dry_run)
        print_plan(result);
    else
        print_stages(result);
    fflush(stdout);
    for (size_t i = 0; i < result->stage_count; i++) {
        const pare_stage *stage = &result->stages[i];
        if (stage->state == PARE_STAGE_FAILED && !stage->allowed_to_fail)
            print_error("%s failed: %s%s%s%s", stage->name, stage->reason,
                        stage->log ? " (its log is " : "", stage->log ? stage->log : "",
                        stage->log ? ")" : "");
    }
    if (result->interrupted)
        print_error("the run was stopped; the same command goes on from here");
    return result->failures || result->interrupted ? EXIT_FAILED : EXIT_DONE;
}

static enum exit_status run_recipe(struct invocation *call) {
    pare_run_result *result;
    settings.recipe = call->model_name;
    settings.overwrite = call->overwrite;
    settings.interruption = signal_for_children;
    catch_interrupts_for_children();
    CHECK(pare_run(call->context, &settings, &result));
    enum exit_status status = conclude(result, call->json);
    pare_run_result_free(result);
    return status;
}

static enum exit_status run(struct invocation *call) {
    enum exit_status status =
        program_open(&settings.program, call) ? run_recipe(call) : EXIT_FAILED;
    program_close(&settings.program);
    return status;
}

const struct command run_command = {
    "run",
    "Run the tasks of a YAML recipe, and later only those that changed",
    "pare run recipes/offline_kd_qad.yaml data=c4_sample.jsonl samples=200",
    options,
    &settings,
    .run = run,
    .operands = &operands,
};
