/* What a command is, and what it is given. Commands use only the public API. */
#ifndef PARE_CLI_COMMAND_H
#define PARE_CLI_COMMAND_H

#include <jansson.h>
#include <stdio.h>

#include "options.h"
#include "terminal.h"

enum exit_status {
    EXIT_DONE,
    EXIT_FAILED,
    EXIT_BAD_USAGE,
};

struct invocation {
    const char *model_name; /* or whatever else the first operand is */
    pare_context_options context_options;
    uint64_t seed;
    bool json, quiet, overwrite;
    /* Closed when the command returns. */
    pare_context *context;
    pare_model *model, *reference;
};

/* The arguments that are no options. */
struct operands {
    const char *name, *help; /* of the first */
    const char *usage, *explanation;
    pare_names *more; /* takes the others; NULL if there may be none */
};

struct command {
    const char *name, *summary, *example;
    const struct option *options;
    void *settings; /* what the options fill */
    enum exit_status (*run)(struct invocation *);
    /* The library's early refusals, for `settings` as parsed. May be NULL. */
    pare_status (*check)(struct invocation *);
    /* Prints what the parsed options ask about, if they do, in place of a run. May be NULL. */
    bool (*answer)(const struct invocation *, enum exit_status *);
    const struct operands *operands; /* NULL for one MODEL */
    bool shares_work;                /* among the ranks of mpirun or srun */
    bool runs_no_model;              /* so it leaves a GPU alone */
    bool takes_recipe;               /* help and completion then list those that ship */
};

extern const struct command eval_command, export_command, generate_command, grpo_command,
    inspect_command, logits_command, prune_command, quantize_command, report_command, run_command,
    tokenize_command, train_command;

/* All of them, up to a NULL. */
extern const struct command *const commands[];

/* NULL if there is none of that name. */
const struct command *find_command(const char *name);

/* They fill a struct invocation. */
extern const struct option common_options[];

const struct operands *operands_of(const struct command *command);
struct parser parser_for(const struct command *command, struct invocation *call);

/* Prints the library's error, if `status` is one. */
enum exit_status exit_status_of(pare_status status);

/* From now on, a failure for a limit of this context's GPU is only a warning. NULL ends that. */
void excuse_gpu_of(const pare_context *context);

/* Returns from a command if a library call fails. */
#define CHECK(call)                                                                                \
    do {                                                                                           \
        pare_status check_status = (call);                                                         \
        if (check_status != PARE_OK)                                                               \
            return exit_status_of(check_status);                                                   \
    } while (0)

/* For a context that runs no model. A name that is wrong stays, to be refused. */
pare_context_options without_gpu(pare_context_options options);

/* Sets call->model. */
pare_status open_model(struct invocation *call);

/* Prints the error, if memory ran out. */
enum exit_status exit_status_of_printing(bool had_memory);

/* Prints a result and frees it. NULL stands for a failed allocation. */
enum exit_status print_json(json_t *result);

/* Both take over their JSON arguments, and give NULL if one of them is. */
json_t *merged(json_t *object, json_t *more);
json_t *appended(json_t *array, json_t *item);

/* A string for a path, which need not be UTF-8. */
json_t *json_path(const char *path);
json_t *json_tokens(pare_tokens tokens);

/* One line of a summary for people. */
__attribute__((format(printf, 2, 3))) void print_field(const char *label, const char *format, ...);

/* The options of every command that writes a model, for a struct with these fields. */
#define OUTPUT_OPTION(type)                                                                        \
    {                                                                                              \
        "output", "OUT", offsetof(type, output), OPTION_OUTPUT, true, 'o',                         \
            .help = "the folder to write"                                                          \
    }
#define SHARD_OPTION(type)                                                                         \
    {                                                                                              \
        "max-shard-size", "SIZE", offsetof(type, max_shard_bytes), OPTION_BYTES,                   \
            .help = "of a safetensors file (default 5GB)"                                          \
    }

void print_layout(const char *layout);

#endif
