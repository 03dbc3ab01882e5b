/* What travels with the weights. A place is a model's folder, or its GGUF file. */
#ifndef PARE_CHECKPOINT_COMPANIONS_H
#define PARE_CHECKPOINT_COMPANIONS_H

#include "text/tokenizer.h"

/* Copies the files that is_companion names from a place to a folder, or makes them from GGUF. */
pare_status copy_companions(const char *to, const char *from);

/* The same from GGUF to GGUF, where only a tokenizer that replaces the file's needs copying. */
pare_status copy_replaced_tokenizer(const char *to, const char *from);

pare_status open_model_tokenizer(struct tokenizer **tokenizer, const char *place, int threads);

#endif
