/* This program's commands and their option tables, in the form that recipes need. */
#ifndef PARE_CLI_RUN_PROGRAM_H
#define PARE_CLI_RUN_PROGRAM_H

#include "command.h"

/* Tasks take --threads, --seed, --device and --precision from `call` unless they set their own.
 * Prints the error and returns false on failure. It is to be closed in either case. */
bool program_open(pare_recipe_program *program, const struct invocation *call);
void program_close(pare_recipe_program *program);

/* Those four options again, for a batch job. */
pare_names program_job_arguments(const struct invocation *call);

#endif
