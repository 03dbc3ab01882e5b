/* probe_reward: answers each line of stdin, a JSON object, with one of its own.
 *   name, seconds   the reward, which is checked and hashed
 *   attempts        optional; objects with the keys that a reward command reads
 *   cancel_if       optional; a path whose existence cancels the grading */
#include <stdio.h>
#include <stdlib.h>

#include "../support/must.h"
#include "base/file.h"
#include "rl/reward.h"

struct listener {
    const char *cancel_if;
    json_t *warnings;
};

static bool on_progress(void *user, const pare_progress *progress) {
    const struct listener *listener = user;
    (void)progress;
    return !listener->cancel_if || !path_is_file(listener->cancel_if);
}

static void on_message(void *user, pare_severity severity, const char *text) {
    const struct listener *listener = user;
    if (severity == PARE_WARNING)
        must(json_push(listener->warnings, json_string(text)));
}

static pare_status grade(json_t *reply, const struct reward *reward, const json_t *list) {
    size_t count = json_array_size(list), timeouts = 0;
    struct attempt *attempts;
    double *values;
    must(ALLOC(attempts, count));
    must(ALLOC(values, count));
    for (size_t i = 0; i < count; i++) {
        const json_t *item = json_array_get(list, i), *text = json_field(item, "completion");
        attempts[i] = (struct attempt){
            .completion = {json_string_value(text), json_string_length(text)},
            .finished = json_is_true(json_field(item, "finished")),
            .prompt = json_field(item, "prompt"),
            .answer = json_field(item, "answer"),
            .row = json_field(item, "row"),
        };
        values[i] = -99;
    }
    pare_status status = reward_grade(values, &timeouts, reward, attempts, count);
    must(json_put(reply, "timeouts", json_integer((json_int_t)timeouts)));
    must(json_put(reply, "values", json_array()));
    for (size_t i = 0; i < count; i++)
        must(json_push(json_field(reply, "values"), json_real(values[i])));
    mem_free(attempts);
    mem_free(values);
    return status;
}

static pare_status serve(json_t *reply, const json_t *request) {
    struct listener listener = {json_text(json_field(request, "cancel_if")), json_array()};
    struct reward reward = {json_text(json_field(request, "name")),
                            json_number_value(json_field(request, "seconds")),
                            &(pare_reporter){on_progress, on_message, &listener}};
    uint64_t hash;
    must(json_put(reply, "warnings", listener.warnings));
    TRY(reward_check(&reward));
    TRY(reward_hash(&hash, &reward));
    must(json_put(reply, "hash", json_integer((json_int_t)hash)));
    return grade(reply, &reward, json_field(request, "attempts"));
}

int main(void) {
    char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, stdin) > 0;) {
        json_t *request = json_loads(line, JSON_ALLOW_NUL, NULL), *reply = json_object();
        pare_status status = serve(reply, request);
        must(json_put(reply, "cancelled", json_boolean(status == PARE_CANCELLED)));
        must(json_put(reply, "error", json_printable(status ? pare_error_message() : NULL)));
        json_dumpf(reply, stdout, 0);
        putchar('\n');
        fflush(stdout);
        json_decref(request);
        json_decref(reply);
    }
    free(line);
    return 0;
}
