#ifndef PARE_CHECKPOINT_COMPANIONS_H
#define PARE_CHECKPOINT_COMPANIONS_H

#include "base/error.h"

/* Copies the files that travel with the weights unchanged: tokenizer, chat templates, generation
 * and processor settings, the model's own code, and its licence. */
pare_status copy_companions(const char *to, const char *from);

#endif
