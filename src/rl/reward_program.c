#include "rl/reward_program.h"

#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>

#include "base/report.h"
#include "shell/process.h"

#define MAX_REPLY_BYTES MIB
#define HOPELESS_TIMEOUTS 3

/* One process, and the attempts that it was given. */
struct run {
    const struct reward *reward;
    double *values;
    size_t count, answered;
    double deadline;
    bool timed_out;
    pare_status status; /* the first failure, after which the process is killed */
    struct buffer input, reply;
    char last_words[400];
};

static double seconds_now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static int append_json(const char *text, size_t size, void *input) {
    return buffer_append(input, (struct span){text, size}) == PARE_OK ? 0 : -1;
}

static pare_status put_ids(json_t *line, const struct tokens *tokens) {
    json_t *ids = json_array();
    TRY(json_put(line, "completion_ids", ids));
    for (size_t i = 0; i < tokens->count; i++)
        TRY(json_push(ids, json_integer(tokens->ids[i])));
    return PARE_OK;
}

/* In ASCII, which no locale misreads, and no reader cuts at U+2028. */
static pare_status append_attempt(struct buffer *input, const struct attempt *attempt) {
    struct span completion = attempt->completion.size ? attempt->completion : SPAN("");
    json_t *line = json_pack("{s:O? s:s% s:O? s:b s:O?}", "prompt", attempt->prompt, "completion",
                             completion.text, completion.size, "answer", attempt->answer,
                             "finished", attempt->finished, "row", attempt->row);
    bool written = line && (!attempt->ids || put_ids(line, attempt->ids) == PARE_OK) &&
                   json_dump_callback(line, append_json, input, JSON_ENSURE_ASCII) == 0;
    json_decref(line);
    if (!written)
        return fail(PARE_NO_MEMORY, "out of memory while writing to the reward command");
    return buffer_append(input, SPAN("\n"));
}

static bool is_blank(char character) {
    return character == ' ' || character == '\t' || character == '\r' || character == '\n';
}

/* A program's output need not be UTF-8. */
static struct span without_blanks(struct span text) {
    while (text.size && is_blank(*text.text))
        text = span_slice(text, 1, text.size);
    while (text.size && is_blank(text.text[text.size - 1]))
        text.size--;
    return text;
}

/* What JSON lacks: Python prints True, and bc prints .5. */
static double plain_value(struct span line) {
    char text[128] = {0}, *end;
    if (span_equals(line, SPAN("True")) || span_equals(line, SPAN("False")))
        return *line.text == 'T';
    memcpy(text, line.text, size_min(line.size, sizeof text - 1));
    double value = strtod(text, &end);
    return (size_t)(end - text) == line.size ? value : NAN;
}

/* NAN if there is none. */
static double value_of(struct span line) {
    json_t *parsed = json_loadb(line.text, line.size,
                                JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, NULL);
    if (!parsed)
        return plain_value(line);
    const json_t *held = json_is_object(parsed) ? json_object_get(parsed, "reward") : parsed;
    double value = NAN;
    if (json_is_number(held))
        value = json_number_value(held);
    else if (json_is_boolean(held))
        value = json_is_true(held);
    json_decref(parsed);
    return value;
}

static pare_status end_reply(struct run *run) {
    struct span line = without_blanks(buffer_span(&run->reply));
    run->reply.size = 0;
    if (!line.size)
        return PARE_OK;
    double value = value_of(line);
    if (!isfinite(value))
        return fail(PARE_BAD_INPUT,
                    "the reward command printed '%.*s', which is not a finite number, true, false, "
                    "or an object with a number \"reward\"",
                    SPAN_QUOTED(line));
    if (run->answered == run->count)
        return fail(PARE_BAD_INPUT,
                    "the reward command printed too many lines for %zu completion%s",
                    COUNTED(run->count));
    run->values[run->answered++] = value;
    run->deadline = seconds_now() + run->reward->seconds;
    return PARE_OK;
}

static pare_status extend_reply(struct run *run, struct span piece) {
    if (piece.size > MAX_REPLY_BYTES - run->reply.size)
        return fail(PARE_BAD_INPUT, "the reward command printed a line of more than 1 MiB");
    TRY(buffer_append(&run->reply, piece));
    return piece.text[piece.size - 1] == '\n' ? end_reply(run) : PARE_OK;
}

/* Keeps a failure to itself, so as to go on hearing the last words. */
static pare_status on_line(void *user, enum stream stream, struct span line) {
    struct run *run = user;
    struct span words = without_blanks(line);
    if (stream == STREAM_ERROR && words.size)
        snprintf(run->last_words, sizeof run->last_words, "%.*s", (int)words.size, words.text);
    else if (stream == STREAM_OUT && run->status == PARE_OK)
        run->status = extend_reply(run, line);
    return PARE_OK;
}

static int interruption(void *user) {
    struct run *run = user;
    /* Without a total, it leaves the caller's own progress on the screen. */
    if (run->status == PARE_OK)
        run->status = report_progress(run->reward->reporter, "grading", "completions", 0, 0);
    run->timed_out |= seconds_now() > run->deadline;
    return run->status != PARE_OK || run->timed_out ? SIGKILL : 0;
}

static pare_status judge(struct run *run, int wait_status) {
    TRY(run->status);
    /* It may have ended of itself, just before the signal. */
    run->timed_out &= WIFSIGNALED(wait_status) && WTERMSIG(wait_status) == SIGKILL;
    /* A line without its end may be half of a number. */
    if (run->timed_out)
        return PARE_OK;
    if (WIFSIGNALED(wait_status))
        return fail(PARE_BAD_INPUT, "the reward command died of signal %d (%s)",
                    WTERMSIG(wait_status), strsignal(WTERMSIG(wait_status)));
    if (WEXITSTATUS(wait_status))
        return fail(PARE_BAD_INPUT, "the reward command exited with status %d",
                    WEXITSTATUS(wait_status));
    TRY(end_reply(run));
    if (run->answered < run->count)
        return fail(PARE_BAD_INPUT,
                    "the reward command printed %zu line%s for %zu completion%s; it must read JSON "
                    "lines from stdin, and print a number for each",
                    COUNTED(run->answered), COUNTED(run->count));
    return PARE_OK;
}

static pare_status with_last_words(pare_status status, const struct run *run) {
    if (status != PARE_BAD_INPUT || !*run->last_words)
        return status;
    return fail(status, "%s; it last said: %s", pare_error_message(), run->last_words);
}

static pare_status converse(struct run *run, const struct attempt *attempts) {
    for (size_t i = 0; i < run->count; i++)
        TRY(append_attempt(&run->input, &attempts[i]));
    const char *items[] = {"/bin/sh", "-c", run->reward->name, NULL};
    int wait_status;
    run->deadline = seconds_now() + run->reward->seconds;
    TRY(process_run(&wait_status, &(struct process_request){
                                      .arguments = &(struct words){items, COUNT_OF(items) - 1},
                                      .environment = &(struct words){0},
                                      .input = buffer_span(&run->input),
                                      .leads_group = true,
                                      .ends_group = true,
                                      .on_line = on_line,
                                      .interruption = interruption,
                                      .user = run,
                                  }));
    return with_last_words(judge(run, wait_status), run);
}

/* On success, fewer than `count` are answered only if time ran out. */
static pare_status run_program(struct run *run, double *values, const struct reward *reward,
                               const struct attempt *attempts, size_t count) {
    *run = (struct run){.reward = reward, .values = values, .count = count};
    pare_status status = converse(run, attempts);
    buffer_free(&run->input);
    buffer_free(&run->reply);
    return status;
}

/* Begins with the first, the last and the middle one. Neighbours share a prompt, so that their
 * timeouts say less about the program. */
static size_t spread(size_t turn, size_t count) {
    if (turn < 2)
        return turn ? count - 1 : 0;
    size_t inner = count - 2;
    return 1 + (turn - 2 + inner / 2) % inner;
}

static pare_status grade_singly(double *values, size_t *late, const struct reward *reward,
                                const struct attempt *attempts, size_t count, bool has_answered) {
    for (size_t turn = 0; turn < count; turn++) {
        size_t i = spread(turn, count);
        struct run run;
        values[i] = 0;
        TRY(run_program(&run, &values[i], reward, &attempts[i], 1));
        has_answered |= run.answered;
        *late += !run.answered;
        if (!has_answered && *late == HOPELESS_TIMEOUTS)
            return with_last_words(
                fail(
                    PARE_BAD_INPUT,
                    "the reward command gave no answer within %g s, even for single completions; "
                    "raise --reward-timeout, or see that it reads stdin and prints a line for each",
                    reward->seconds),
                &run);
    }
    return PARE_OK;
}

pare_status reward_program_grade(double *values, size_t *timeouts, const struct reward *reward,
                                 const struct attempt *attempts, size_t count) {
    if (!count)
        return PARE_OK;
    struct run run;
    *values = 0;
    TRY(run_program(&run, values, reward, attempts, count));
    if (!run.timed_out)
        return PARE_OK;
    size_t done = run.answered, late = count == 1 && !done;
    if (count > 1)
        TRY(grade_singly(values + done, &late, reward, attempts + done, count - done, done > 0));
    *timeouts += late;
    if (late)
        report(reward->reporter, PARE_WARNING,
               "%zu of %zu completion%s got 0 for passing the --reward-timeout of %g s", late,
               COUNTED(count), reward->seconds);
    else if (done == count)
        report(reward->reporter, PARE_WARNING,
               "the reward command had not ended %g s after its last line, and was killed",
               reward->seconds);
    else
        report(reward->reporter, PARE_WARNING,
               "the reward command was silent for %g s, so %zu completion%s took a process each; "
               "flush each line, or raise --reward-timeout",
               reward->seconds, COUNTED(count - done));
    return PARE_OK;
}
