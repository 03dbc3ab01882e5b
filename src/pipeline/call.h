/* From a task's keys to the process that does it. */
#ifndef PARE_PIPELINE_CALL_H
#define PARE_PIPELINE_CALL_H

#include "pipeline/reference.h"

/* Makes task->call anew, and gives the task the edges that its references and `needs` ask for. */
pare_status call_make(struct plan *plan, struct task *task, bool has_results);

/* The parts of call_make for each kind of task. */
pare_status call_make_command(struct scope *scope);
pare_status call_make_script(struct scope *scope);

/* Fills in the input's path. */
pare_status call_add_input(struct scope *scope, struct input input);

/* Adds a setting to a command line, with `value` in place of its own. */
pare_status setting_add_word(struct words *words, struct arena *arena,
                             const struct setting *setting, const char *value);

#endif
