/* The answers in worked solutions, by the harness's rules for GSM8K. Each is empty if there is
 * none. */
#ifndef PARE_EVAL_TASKS_NUMBERS_H
#define PARE_EVAL_TASKS_NUMBERS_H

#include "text/buffer.h"

/* Of a reference solution: all that follows its last "#### ", if that is a number. */
struct span final_number(struct span solution);

/* "strict-match": the first number that follows "#### ". */
struct span marked_number(struct span text);

/* "flexible-extract": the last thing that looks like a number. */
struct span last_number(struct span text);

/* Equal as text, but for commas, dollar signs and a final period. */
bool same_number(struct span a, struct span b);

#endif
