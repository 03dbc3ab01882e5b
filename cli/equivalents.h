/* Options and commands of other tools that pare spells otherwise. */
#ifndef PARE_CLI_EQUIVALENTS_H
#define PARE_CLI_EQUIVALENTS_H

#include <stddef.h>

/* What to do in place of the option `name`, which has no leading dashes; NULL if it is unknown.
 * Commands count as options of "pare". */
const char *peer_equivalent(const char *command, const char *name, size_t length);

#endif
