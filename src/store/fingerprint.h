/* Hashes of a job's inputs, by which it knows its own progress and its own output again. */
#ifndef PARE_STORE_FINGERPRINT_H
#define PARE_STORE_FINGERPRINT_H

#include "base/error.h"

/* Of a regular file's contents. Up to 16 MiB, it is their plain XXH3. */
pare_status fingerprint_file(uint64_t *hash, const char *path);

/* Of a model folder's config, tokenizer, chat template and generation files, or of the GGUF file
 * that holds them. */
pare_status fingerprint_settings(uint64_t *hash, const char *folder);

#endif
