#ifndef PARE_CHECKPOINT_COMPANIONS_H
#define PARE_CHECKPOINT_COMPANIONS_H

#include "base/error.h"

/* Copies the files that is_companion names from one model folder to another. */
pare_status copy_companions(const char *to, const char *from);

#endif
