#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "command.h"
#include "completion.h"
#include "equivalents.h"
#include "manual.h"
#include "shipped_recipes.h"
#include "spinning.h"

const struct command *const commands[] = {&quantize_command,
                                          &prune_command,
                                          &logits_command,
                                          &train_command,
                                          &grpo_command,
                                          &eval_command,
                                          &generate_command,
                                          &inspect_command,
                                          &tokenize_command,
                                          &export_command,
                                          &run_command,
                                          &report_command,
                                          NULL};

static void print_overview(void) {
    puts("pare makes a language model smaller.\n\nUsage: pare COMMAND MODEL [OPTIONS]\n"
         "       pare run RECIPE.yaml [KEY=VALUE ...]\n       pare report RUN_DIR\n\n"
         "MODEL is a folder or a Hugging Face id (org/name).\n\nCommands:");
    for (const struct command *const *command = commands; *command; command++)
        printf("  %-10s %s\n", (*command)->name, (*command)->summary);
    printf("\nExample:\n  %s\n\npare COMMAND --help lists a command's options, and pare --version "
           "names the release.\n",
           quantize_command.example);
}

static void print_help(const struct command *command) {
    const struct operands *operands = operands_of(command);
    printf("%s.\n\nUsage: pare %s %s [OPTIONS]\n\n%s\n\n", command->summary, command->name,
           operands->usage, operands->explanation);
    if (command->options->name) {
        puts("Options:");
        print_options(command->options);
        putchar('\n');
    }
    puts("Options of every command:");
    print_options(common_options);
    printf("  %-24s show this text\n\nExample:\n  %s\n", "-h, --help", command->example);
    if (command->takes_recipe)
        print_shipped_recipes();
}

/* For errors that come before there is a context to ask. */
static size_t launched_rank(void) {
    const char *text = getenv("PMIX_RANK");
    return text ? strtoul(text, NULL, 10) : 0;
}

/* It may follow an option's "=", precede a "#FIELD", or be a part of a blend. */
static bool names_pipe(const char *argument) {
    for (const char *word = argument; *word;) {
        size_t length = strcspn(word, "=# ");
        char path[PATH_MAX];
        struct stat info;
        snprintf(path, sizeof path, "%.*s", (int)length, word);
        if (stat(path, &info) == 0 ? S_ISFIFO(info.st_mode)
                                   : stat(word, &info) == 0 && S_ISFIFO(info.st_mode))
            return true;
        word += length + (word[length] != '\0');
    }
    return false;
}

/* A pipe can be read only once. */
static bool can_repeat(char **arguments) {
    while (*arguments && !names_pipe(*arguments))
        arguments++;
    return !*arguments;
}

/* `goes_to_cpu` is NULL if there can be no second attempt. */
static enum exit_status run_once(const struct command *command, struct invocation *call,
                                 pare_context_options options, bool *goes_to_cpu) {
    terminal_hold_notes(true);
    enum exit_status status = exit_status_of(pare_context_open(&call->context, &options));
    terminal_hold_notes(false);
    if (status != EXIT_DONE)
        return status;
    const pare_context_info info = pare_context_describe(call->context);
    const bool may_move =
        goes_to_cpu && info.ranks == 1 && (!options.device || strcmp(options.device, "auto") == 0);
    terminal_follow(info.rank);
    excuse_gpu_of(may_move ? call->context : NULL);
    status = command->run(call);
    if (may_move)
        *goes_to_cpu = status != EXIT_DONE && pare_context_outgrew_gpu(call->context);
    excuse_gpu_of(NULL);
    terminal_finish();
    if (status == EXIT_DONE)
        terminal_release_note();
    if (status != EXIT_DONE)
        pare_context_abort(call->context, (int)status);
    pare_model_close(call->reference);
    pare_model_close(call->model);
    pare_context_close(call->context);
    call->model = call->reference = NULL;
    return status;
}

static enum exit_status run_somewhere(const struct command *command, struct invocation *call,
                                      bool may_repeat) {
    bool goes_to_cpu = false;
    call->context_options.reporter = terminal_reporter(call->quiet);
    call->context_options.joins_ranks = command->shares_work;
    const pare_context_options on_cpu = without_gpu(call->context_options);
    enum exit_status status =
        run_once(command, call, command->runs_no_model ? on_cpu : call->context_options,
                 may_repeat ? &goes_to_cpu : NULL);
    return goes_to_cpu ? run_once(command, call, on_cpu, NULL) : status;
}

static enum exit_status invoke(const struct command *command, char **arguments) {
    if (asks_for_help(arguments)) {
        print_help(command);
        return EXIT_DONE;
    }
    if (command->shares_work)
        terminal_follow(launched_rank());
    struct invocation call = {0};
    struct parser parser = parser_for(command, &call);
    enum exit_status status = EXIT_BAD_USAGE;
    bool is_parsed = parse_options(&parser, (const char *const *)arguments);
    bool is_answered = is_parsed && command->answer && command->answer(&call, &status);
    if (!is_answered && is_parsed && check_required(&parser))
        status = run_somewhere(command, &call, can_repeat(arguments));
    else if (!is_answered)
        print_error("%s", parser.error);
    clear_options(&parser);
    return parser.lacks_memory ? EXIT_FAILED : status;
}

const struct command *find_command(const char *name) {
    const struct command *const *command = commands;
    while (*command && strcmp(name, (*command)->name) != 0)
        command++;
    return *command;
}

static void refuse_command(const char *word) {
    pare_guess guess = {.word = word, .length = strlen(word)};
    for (const struct command *const *command = commands; *command; command++)
        pare_guess_consider(&guess, (*command)->name);
    const char *equivalent = peer_equivalent("pare", word, guess.length);
    if (equivalent)
        print_error("there is no command '%s'; %s", word, equivalent);
    else if (guess.name)
        print_error("there is no command '%s'; did you mean %s?", word, guess.name);
    else
        print_error("there is no command '%s'; see pare --help", word);
}

static enum exit_status show_manual(const char *topic) {
    if (topic && !find_command(topic)) {
        refuse_command(topic);
        return EXIT_BAD_USAGE;
    }
    print_manual(topic ? find_command(topic) : NULL);
    return EXIT_DONE;
}

static enum exit_status dispatch(char **arguments) {
    const char *word = *arguments;
    if (!word) {
        print_error("no command was given; see pare --help");
        return EXIT_BAD_USAGE;
    }
    if (find_command(word))
        return invoke(find_command(word), arguments + 1);
    if (strcmp(word, "help") == 0 || strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0) {
        const struct command *topic = arguments[1] ? find_command(arguments[1]) : NULL;
        if (topic)
            print_help(topic);
        else
            print_overview();
    } else if (strcmp(word, "--version") == 0) {
        printf("pare %s\n", pare_version());
    } else if (strcmp(word, "--complete") == 0) {
        print_completions_of(arguments + 1);
    } else if (strcmp(word, "--manual") == 0) {
        return show_manual(arguments[1]);
    } else {
        refuse_command(word);
        return EXIT_BAD_USAGE;
    }
    return EXIT_DONE;
}

int main(int count, char **arguments) {
    limit_spinning(arguments);
    enum exit_status status = dispatch(arguments + (count > 0));
    if ((fflush(stdout) != 0 || ferror(stdout)) && status == EXIT_DONE) {
        print_error("cannot write to stdout: %s", strerror(errno));
        status = EXIT_FAILED;
    }
    /* Shells and schedulers want to see the signal itself. */
    if (interrupting_signal() && status != EXIT_DONE) {
        signal(interrupting_signal(), SIG_DFL);
        raise(interrupting_signal());
    }
    return status;
}
