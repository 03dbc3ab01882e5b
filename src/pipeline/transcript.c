#include "pipeline/transcript.h"

#include <ctype.h>
#include <inttypes.h>
#include <omp.h>
#include <signal.h>
#include <stdarg.h>

#include "base/report.h"
#include "base/utf8.h"
#include "pipeline/fingerprint.h"
#include "pipeline/record.h"

#define MAX_RESULT_BYTES (32 * MIB)
#define LOGGED_PROGRESS_SECONDS 10
#define OPEN_MPI_RULE 74 /* the dashes around its messages */

enum rank {
    RANK_OUTPUT = 1,
    RANK_COMPLAINT, /* anything on stderr */
    RANK_ERROR,
};

pare_status transcript_open(struct transcript *transcript, struct task *task, bool appends) {
    struct plan *plan = transcript->plan;
    const char *path;
    TRY(ARENA_PRINTF(&plan->arena, path, "%s/" LOG_FOLDER "/%s.log", plan->folder, task->name));
    if (!(transcript->log = fopen(path, appends ? "ae" : "we")))
        return fail_errno("cannot write %s", path);
    task->stage.log = path;
    return PARE_OK;
}

void transcript_remark(struct transcript *transcript, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vfprintf(transcript->log, format, arguments);
    va_end(arguments);
    fputc('\n', transcript->log);
    fflush(transcript->log);
}

/* Moves *text past `prefix`, if it begins with that. */
static bool take_prefix(char **text, const char *prefix) {
    bool found = strncmp(*text, prefix, strlen(prefix)) == 0;
    *text += found ? strlen(prefix) : 0;
    return found;
}

/* "DONE/TOTAL UNIT: TASK" */
static bool relay_progress(struct transcript *transcript, char *text) {
    uint64_t done = strtoumax(text, &text, 10);
    uint64_t total = take_prefix(&text, "/") ? strtoumax(text, &text, 10) : 0;
    char *colon = strstr(text, ": "), title[128];
    if (!colon || !take_prefix(&text, " ") || done > total)
        return false;
    *colon = 0;
    snprintf(title, sizeof title, "[%s] %s", transcript->task->name, colon + 2);
    if (report_progress(transcript->plan->reporter, title, text, done, total) != PARE_OK)
        transcript->asked_to_stop = true;
    if (done == total || omp_get_wtime() - transcript->progress_time >= LOGGED_PROGRESS_SECONDS) {
        transcript->progress_time = omp_get_wtime();
        transcript_remark(transcript, "%s: %" PRIu64 " of %" PRIu64 " %s", colon + 2, done, total,
                          text);
    }
    return true;
}

/* Once a rank has failed, srun and mpirun say much about the others, and that would bury the cause.
 * Their first complaint explains a failure only if the task has said nothing. */
static bool is_from_launcher(struct transcript *transcript, char *text) {
    char *rest = text;
    if (!transcript->has_launcher)
        return false;
    bool is_slurm = take_prefix(&rest, "srun: ") || take_prefix(&rest, "slurmstepd");
    bool complains = is_slurm && strstr(rest, "error: ");
    if (complains && !*transcript->last_words)
        snprintf(transcript->last_words, sizeof transcript->last_words, "%s", text);
    transcript->launcher_complains |= complains || strspn(text, "-") == OPEN_MPI_RULE;
    return is_slurm || transcript->launcher_complains;
}

static void relay_message(struct transcript *transcript, enum stream stream, char *text) {
    int rank = stream == STREAM_OUT ? RANK_OUTPUT : RANK_COMPLAINT;
    if (take_prefix(&text, "pare: error: "))
        rank = RANK_ERROR;
    bool warns = take_prefix(&text, "pare: warning: ");
    /* A command's error is shown once, as the reason of its failure; its notes are no such reason.
     */
    if (rank == RANK_ERROR || (!is_from_launcher(transcript, text) && !transcript->task->command))
        if (rank >= transcript->last_rank) {
            snprintf(transcript->last_words, sizeof transcript->last_words, "%s", text);
            transcript->last_rank = rank;
        }
    if (rank != RANK_ERROR || !transcript->task->command)
        report(transcript->plan->reporter, warns ? PARE_WARNING : PARE_NOTE, "[%s] %s",
               transcript->task->name, text);
}

static pare_status keep_for_result(struct transcript *transcript, struct span line) {
    struct buffer *result = &transcript->result;
    bool begins = !transcript->within_line && line.text[0] == '{';
    transcript->within_line = line.text[line.size - 1] != '\n';
    if (begins || result->size > MAX_RESULT_BYTES)
        result->size = 0;
    return begins || result->size ? buffer_append(result, line) : PARE_OK;
}

pare_status transcript_on_line(void *user, enum stream stream, struct span line) {
    struct transcript *transcript = user;
    char buffer[MAX_SHOWN_BYTES], *text = buffer;
    size_t size = size_min(line.size, sizeof buffer - 1);
    while (size && isspace((unsigned char)line.text[size - 1]))
        size--;
    for (size_t i = 0; i < size; i++)
        text[i] = (char)(line.text[i] == '\t' ? ' ' : line.text[i]);
    text[size] = 0;
    utf8_make_printable(text);
    if (take_prefix(&text, "pare: progress: ") && relay_progress(transcript, text))
        return PARE_OK;
    if (fwrite(line.text, 1, line.size, transcript->log) != line.size ||
        fflush(transcript->log) != 0)
        return fail_errno("cannot write %s", transcript->task->stage.log);
    if (size && (stream == STREAM_ERROR || !transcript->task->command))
        relay_message(transcript, stream, buffer);
    return stream == STREAM_OUT ? keep_for_result(transcript, line) : PARE_OK;
}

int transcript_interruption(void *user) {
    const struct transcript *transcript = user;
    int signal = plan_interruption(transcript->plan);
    return signal || !transcript->asked_to_stop ? signal : SIGTERM;
}

json_t *transcript_result(const struct transcript *transcript) {
    struct span text = buffer_span(&transcript->result);
    return json_loadb(text.text, text.size, JSON_DISABLE_EOF_CHECK, NULL);
}

void transcript_close(struct transcript *transcript) {
    if (transcript->log)
        fclose(transcript->log);
    buffer_free(&transcript->result);
}
