/* What the text of a reward command tells before it runs. */
#ifndef PARE_RL_REWARD_COMMAND_H
#define PARE_RL_REWARD_COMMAND_H

#include "base/error.h"

/* Refuses bad syntax, and a first program that cannot be found. */
pare_status reward_command_check(const char *command);

/* Mixes the files that its words name into *hash, but for those that it writes with >. */
pare_status reward_command_hash_files(uint64_t *hash, const char *command);

#endif
