#include "rl/reward_command.h"

#include <stdlib.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/file.h"
#include "pare/spelling.h"
#include "shell/process.h"
#include "store/fingerprint.h"

#define BLANKS " \t\n"
#define OPERATORS ";&|()<>"

struct word {
    char text[PATH_MAX]; /* without its quotes; empty if longer than any path */
    bool expands;        /* so that only the shell knows what it stands for */
    bool is_redirected, is_output;
};

static bool take_word(struct word *word, const char **rest) {
    size_t gap = strspn(*rest, BLANKS OPERATORS), size = 0;
    const char *at = *rest + gap, *home = getenv("HOME");
    if (!*at)
        return false;
    word->is_output = memchr(*rest, '>', gap);
    word->is_redirected = word->is_output || memchr(*rest, '<', gap);
    if (strncmp(at, "~/", 2) == 0 && home && strlen(home) < PATH_MAX) {
        size = (size_t)(stpcpy(word->text, home) - word->text);
        at++;
    }
    word->expands = *at == '~';
    for (char quote = 0; *at && (quote || !strchr(BLANKS OPERATORS, *at)); at++) {
        if (quote ? *at == quote : *at == '"' || *at == '\'') {
            quote = (char)(quote ? 0 : *at);
            continue;
        }
        word->expands |= quote != '\'' && strchr(quote ? "$`" : "$`*?[#", *at);
        at += *at == '\\' && at[1] && quote != '\'' && (!quote || strchr("$`\"\\", at[1]));
        if (size < PATH_MAX)
            word->text[size++] = *at;
    }
    word->text[size < PATH_MAX ? size : 0] = 0;
    *rest = at;
    return true;
}

struct reply {
    bool succeeded;
    char complaint[256];
};

static pare_status keep_complaint(void *user, enum stream stream, struct span line) {
    struct reply *reply = user;
    if (stream == STREAM_ERROR && !*reply->complaint)
        memcpy(reply->complaint, line.text, size_min(line.size, sizeof reply->complaint - 1));
    reply->complaint[strcspn(reply->complaint, "\r\n")] = 0;
    return PARE_OK;
}

static int never_interrupt(void *user) {
    (void)user;
    return 0;
}

static pare_status ask_shell(struct reply *reply, const char *flags, const char *script,
                             const char *argument) {
    const char *items[] = {"/bin/sh", flags, "--", script, "sh", argument, NULL};
    int wait_status;
    *reply = (struct reply){0};
    TRY(process_run(&wait_status, &(struct process_request){
                                      .arguments = &(struct words){items, COUNT_OF(items) - 1},
                                      .environment = &(struct words){0},
                                      .on_line = keep_complaint,
                                      .interruption = never_interrupt,
                                      .user = reply,
                                  }));
    reply->succeeded = wait_status == 0;
    return PARE_OK;
}

static pare_status check_program(const char *name) {
    if (strchr(name, '/')) {
        if (!path_is_file(name))
            return fail(PARE_BAD_OPTION, "--reward: there is no program %s", name);
        if (access(name, X_OK) != 0)
            return fail(PARE_BAD_OPTION,
                        "--reward: %s is not executable; use chmod +x, or name its interpreter",
                        name);
        return PARE_OK;
    }
    /* The shell knows its own keywords and built-ins, besides the PATH. */
    struct reply reply;
    TRY(ask_shell(&reply, "-c", "command -v -- \"$1\"", name));
    if (reply.succeeded)
        return PARE_OK;
    if (path_is_file(name))
        return fail(PARE_BAD_OPTION,
                    "--reward: %s is not on the PATH; write ./%s, or name its interpreter", name,
                    name);
    pare_guess guess = {.word = name, .length = strlen(name)};
    pare_guess_consider(&guess, "math");
    pare_guess_consider(&guess, "exact");
    if (guess.name)
        return fail(PARE_BAD_OPTION,
                    "--reward: there is no reward or program '%s'; did you mean %s?", name,
                    guess.name);
    return fail(PARE_BAD_OPTION, "--reward: '%s' is not math, exact, or a program on the PATH",
                name);
}

pare_status reward_command_check(const char *command) {
    struct reply reply;
    TRY(ask_shell(&reply, "-nc", command, ""));
    if (!reply.succeeded)
        return fail(PARE_BAD_OPTION, "--reward: the shell cannot read the command: %s",
                    reply.complaint);
    struct word word;
    while (take_word(&word, &command)) {
        bool defines_function = command[strspn(command, BLANKS)] == '(';
        if (word.expands || defines_function || strncmp(word.text, "PATH=", strlen("PATH=")) == 0)
            return PARE_OK;
        bool assigns = word.text[strcspn(word.text, "=/")] == '=';
        if (!assigns && !word.is_redirected && *command != '>')
            return check_program(word.text);
    }
    return fail(PARE_BAD_OPTION, "--reward names no program; give math, exact, or a command");
}

pare_status reward_command_hash_files(uint64_t *hash, const char *command) {
    struct word word;
    while (take_word(&word, &command)) {
        const char *path = word.text, *equals = strchr(path, '=');
        if (equals && !path_is_file(path))
            path = equals + 1;
        if (word.is_output || !path_is_file(path) || access(path, R_OK) != 0)
            continue;
        uint64_t contents;
        TRY(fingerprint_file(&contents, path));
        *hash = XXH3_64bits_withSeed(&contents, sizeof contents, *hash);
    }
    return PARE_OK;
}
