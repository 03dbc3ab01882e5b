/* The final answers of worked solutions. Text is valid UTF-8. */
#ifndef PARE_RL_MATH_ANSWER_H
#define PARE_RL_MATH_ANSWER_H

#include "text/buffer.h"

/* `reference` is a bare value, or a solution that marks one with \boxed{} or ####. */
pare_status math_answer_check(struct span reference);

pare_status math_answer_matches(bool *matches, struct span completion, struct span reference);

#endif
