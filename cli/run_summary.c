#include "run_summary.h"

#include <ctype.h>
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

static void print_headline(const pare_stage *stage) {
    json_t *result = stage->result ? json_loads(stage->result, 0, NULL) : NULL;
    size_t shown = 0;
    if (stage->command) {
        print_recovery(&shown, result);
        print_known_figures(&shown, result);
    } else {
        print_first_figures(&shown, result);
    }
    json_decref(result);
}

static int name_width(const pare_run_result *result) {
    size_t width = strlen("stage");
    for (size_t i = 0; i < result->stage_count; i++)
        if (strlen(result->stages[i].name) > width)
            width = strlen(result->stages[i].name);
    return (int)width;
}

static void print_folder(const pare_run_result *result) {
    fputs("\nOutputs and logs: ", stdout);
    print_printable(result->folder);
    putchar('\n');
}

void print_stages(const pare_run_result *result) {
    int width = name_width(result);
    printf("%-*s  %-11s %11s  result\n", width, "stage", "state", "time");
    for (size_t i = 0; i < result->stage_count; i++) {
        const pare_stage *stage = &result->stages[i];
        printf("%-*s  %-11s %11s", width, stage->name, pare_stage_state_name(stage->state),
               stage->seconds > 0 ? format_duration(stage->seconds).text : "-");
        if (stage->state == PARE_STAGE_DONE || stage->state == PARE_STAGE_CACHED)
            print_headline(stage);
        else if (stage->reason)
            printf("  %s", stage->reason);
        putchar('\n');
    }
    print_folder(result);
}

void print_plan(const pare_run_result *result) {
    for (size_t i = 0; i < result->stage_count; i++) {
        const pare_stage *stage = &result->stages[i];
        bool would_run = stage->state == PARE_STAGE_PENDING;
        printf("%s: %s%s%s\n", stage->name,
               would_run ? "to run" : pare_stage_state_name(stage->state),
               stage->reason ? ", as " : "", stage->reason ? stage->reason : "");
        if (!would_run)
            continue;
        fputs("    ", stdout);
        print_printable(stage->line);
        putchar('\n');
    }
    print_folder(result);
}
