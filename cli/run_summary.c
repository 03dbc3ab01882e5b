#include "run_summary.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <string.h>

#include "command.h"

#define MOST_FIGURES 3

/* The keys of results that make a headline, the weightiest first. */
static const struct figure {
    const char *key, *format;
    const char *unit; /* of an amount, which `format` takes as text */
} figures[] = {
    {"accuracy", "accuracy %.4f", NULL},
    {"perplexity", "perplexity %.2f", NULL},
    {"reference_perplexity", "reference %.2f", NULL},
    {"kl", "KL %.4f", NULL},
    {"bits_per_weight", "%.2f bits per weight", NULL},
    {"count", "%.0f questions", NULL},
    {"tokens", "%s tokens", ""},
    {"bytes", "%s", "B"},
};

static void print_printable(const char *text) {
    for (; *text; text++)
        putchar(iscntrl((unsigned char)*text) && !isspace((unsigned char)*text) ? '?' : *text);
}

static void separate(size_t *shown) {
    fputs((*shown)++ ? ", " : "  ", stdout);
}

/* Training's: where it began, and where the step that it kept stands. */
static void print_recovery(size_t *shown, const json_t *result) {
    const json_t *scores = json_object_get(result, "held_out"), *first = json_array_get(scores, 0);
    bool has_kl = json_is_number(json_object_get(first, "kl"));
    const char *key = has_kl ? "kl" : json_object_get(first, "reward") ? "reward" : "loss";
    for (size_t i = 0; i < json_array_size(scores); i++) {
        const json_t *score = json_array_get(scores, i);
        if (!json_equal(json_object_get(score, "step"), json_object_get(result, "kept_step")))
            continue;
        separate(shown);
        printf("held-out %s %.4f -> %.4f", has_kl ? "KL" : key,
               json_number_value(json_object_get(first, key)),
               json_number_value(json_object_get(score, key)));
        if (i == 0 && json_array_size(scores) > 1)
            fputs(" (no step did better, so the start was kept)", stdout);
    }
}

static void print_known_figures(size_t *shown, const json_t *result) {
    for (size_t i = 0; i < sizeof figures / sizeof *figures && *shown < MOST_FIGURES; i++) {
        const json_t *value = json_object_get(result, figures[i].key);
        if (!json_is_number(value))
            continue;
        separate(shown);
        if (figures[i].unit)
            printf(figures[i].format,
                   format_amount(json_number_value(value), figures[i].unit).text);
        else
            printf(figures[i].format, json_number_value(value));
    }
}

/* A script's keys are its own. */
static void print_first_figures(size_t *shown, json_t *result) {
    const char *key;
    json_t *value;
    json_object_foreach(result, key, value) {
        if (!json_is_number(value) || *shown == MOST_FIGURES)
            continue;
        separate(shown);
        print_printable(key);
        printf(" %g", json_number_value(value));
    }
}

static bool print_headline(const pare_stage *stage) {
    json_t *result = stage->result ? json_loads(stage->result, 0, NULL) : NULL;
    if (stage->result && !result)
        return false;
    size_t shown = 0;
    if (stage->command) {
        print_recovery(&shown, result);
        print_known_figures(&shown, result);
    } else {
        print_first_figures(&shown, result);
    }
    json_decref(result);
    return true;
}

static int name_width(const pare_run_result *result) {
    size_t width = strlen("stage");
    for (size_t i = 0; i < result->stage_count; i++)
        if (strlen(result->stages[i].name) > width)
            width = strlen(result->stages[i].name);
    return (int)width;
}

static int job_width(const pare_run_result *result) {
    size_t width = 0;
    for (size_t i = 0; i < result->stage_count; i++)
        if (result->stages[i].job && strlen(result->stages[i].job) > width)
            width = strlen(result->stages[i].job);
    return width ? (int)(width < strlen("job") ? strlen("job") : width) + 2 : 0;
}

static void print_folder(const pare_run_result *result) {
    fputs("\nOutputs and logs: ", stdout);
    print_printable(result->folder);
    putchar('\n');
    if (!result->report)
        return;
    fputs("Report: ", stdout);
    print_printable(result->report);
    putchar('\n');
}

bool print_stages(const pare_run_result *result) {
    bool is_whole = true;
    int width = name_width(result), jobs = job_width(result);
    printf("%-*s  %-*s%-11s %11s  result\n", width, "stage", jobs, jobs ? "job" : "", "state",
           "time");
    for (size_t i = 0; i < result->stage_count; i++) {
        const pare_stage *stage = &result->stages[i];
        printf("%-*s  %-*s%-11s %11s", width, stage->name, jobs, stage->job ? stage->job : "",
               pare_stage_state_name(stage->state),
               stage->seconds > 0 ? format_duration(stage->seconds).text : "-");
        if (stage->state == PARE_STAGE_DONE || stage->state == PARE_STAGE_CACHED)
            is_whole &= print_headline(stage);
        else if (stage->reason)
            printf("  %s", stage->reason);
        putchar('\n');
    }
    print_folder(result);
    return is_whole;
}

void print_plan(const pare_run_result *result) {
    for (size_t i = 0; i < result->stage_count; i++) {
        const pare_stage *stage = &result->stages[i];
        bool would_run = stage->state == PARE_STAGE_PENDING;
        printf("%s: %s%s%s\n", stage->name,
               would_run ? "to run" : pare_stage_state_name(stage->state),
               stage->reason ? ", as " : "", stage->reason ? stage->reason : "");
        if (would_run && stage->line) {
            fputs("    ", stdout);
            print_printable(stage->line);
            putchar('\n');
        }
        if (stage->script) {
            putchar('\n');
            print_printable(stage->script);
            putchar('\n');
        }
    }
    print_folder(result);
}

/* One that is empty, or not there yet, is left out. */
static bool print_log(const char *path) {
    FILE *file = path ? fopen(path, "re") : NULL;
    if (!file && (!path || errno == ENOENT))
        return true;
    char chunk[BUFSIZ];
    for (size_t size, chunks = 0; file && (size = fread(chunk, 1, sizeof chunk, file)); chunks++) {
        if (!chunks)
            printf("==> %s <==\n", path);
        fwrite(chunk, 1, size, stdout);
    }
    bool whole = file && !ferror(file);
    if (!whole)
        print_error("cannot read %s: %s", path, strerror(errno));
    if (file)
        fclose(file);
    return whole;
}

static bool is_named(const pare_stage *stage, const char *name) {
    size_t length = strlen(name);
    return strncmp(stage->name, name, length) == 0 &&
           (!stage->name[length] || stage->name[length] == '.');
}

bool print_logs(const pare_run_result *result, const char *name) {
    bool found = false;
    for (size_t i = 0; i < result->stage_count; i++) {
        const pare_stage *stage = &result->stages[i];
        if (name && !is_named(stage, name))
            continue;
        found = true;
        char own[PATH_MAX]; /* stage->log may be the job's, or a failed part's */
        snprintf(own, sizeof own, "%s/logs/%s.log", result->folder, stage->name);
        if (!print_log(stage->log ? own : NULL) || !print_log(stage->job_log))
            return false;
    }
    if (!found && name)
        print_error("the run has no task '%s'; --status lists them", name);
    return found || !name;
}
