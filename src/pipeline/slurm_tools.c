#include "pipeline/slurm_tools.h"

#include <stdio.h>

#include "base/utf8.h"
#include "pipeline/node.h"
#include "shell/process.h"

struct answer {
    struct buffer *output;
    char complaint[512]; /* the first error, or else the last line of stderr */
};

static pare_status take_line(void *user, enum stream stream, struct span line) {
    struct answer *answer = user;
    if (stream == STREAM_OUT)
        return answer->output ? buffer_append(answer->output, line) : PARE_OK;
    line.size = span_find(line, SPAN("\n"));
    if (line.size && !strstr(answer->complaint, "error"))
        snprintf(answer->complaint, sizeof answer->complaint, "%.*s", (int)line.size, line.text);
    return PARE_OK;
}

/* Stopped halfway, sbatch might leave a job whose number nobody knows. */
static int never(void *user) {
    (void)user;
    return 0;
}

pare_status slurm_call(struct buffer *output, const struct words *arguments) {
    const char *program = arguments->items[0];
    struct answer answer = {.output = output};
    int wait_status;
    if (!process_is_on_path(program))
        return fail(PARE_NOT_FOUND, "there is no %s on the PATH; run this where Slurm is", program);
    TRY(process_run(&wait_status, &(struct process_request){.arguments = arguments,
                                                            .environment = &(struct words){0},
                                                            .leads_group = true,
                                                            .on_line = take_line,
                                                            .interruption = never,
                                                            .user = &answer}));
    utf8_make_printable(answer.complaint);
    if (wait_status != 0 && *answer.complaint)
        return fail(PARE_IO_ERROR, "%s", answer.complaint);
    if (wait_status != 0)
        return fail(PARE_IO_ERROR, "%s failed, and gave no reason", program);
    return output ? buffer_append(output, (struct span){"", 1}) : PARE_OK;
}

/* "ID|STATE|NAME|REASON" */
static pare_status add_job(json_t *queue, char *line, const char *tag) {
    const char *id = strsep(&line, "|"), *state = strsep(&line, "|"), *name = strsep(&line, "|");
    const char *dot = name ? strrchr(name, '.') : NULL;
    if (!line || !dot || strcmp(dot + 1, tag) != 0)
        return PARE_OK;
    return json_put(queue, id, json_pack("[oo]", json_printable(state), json_printable(line)));
}

pare_status queue_read(json_t **queue, size_t user, const char *tag) {
    struct buffer output = {0};
    char owner[32];
    snprintf(owner, sizeof owner, "--user=%zu", user);
    *queue = json_object();
    pare_status status = slurm_call(&output, WORDS("squeue", "--noheader", "--all", "--array",
                                                   "--states=all", owner, "--format=%i|%T|%j|%r"));
    for (char *rest = output.text; status == PARE_OK && rest;)
        status = add_job(*queue, strsep(&rest, "\n"), tag);
    buffer_free(&output);
    return status;
}

struct job queue_find(const json_t *queue, const char *id) {
    static const char *const ended[] = {"BOOT_FAIL", "CANCELLED",     "COMPLETED", "DEADLINE",
                                        "FAILED",    "NODE_FAIL",     "PREEMPTED", "REVOKED",
                                        "TIMEOUT",   "OUT_OF_MEMORY", NULL};
    static const char *const waiting[] = {"PENDING",      "REQUEUED",      "REQUEUE_FED",
                                          "REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT",
                                          "CONFIGURING",  "SUSPENDED",     NULL};
    const json_t *found = json_object_get(queue, id);
    const char *state = json_text(json_array_get(found, 0));
    const char *reason = json_text(json_array_get(found, 1));
    if (!state || !reason)
        return (struct job){JOB_ENDED, "", ""};
    enum job_phase phase = key_is_among(state, ended)         ? JOB_ENDED
                           : key_is_among(state, waiting)     ? JOB_WAITING
                           : strcmp(state, "COMPLETING") == 0 ? JOB_ENDING
                                                              : JOB_AT_WORK;
    return (struct job){phase, state, reason};
}
