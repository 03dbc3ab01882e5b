/* A chapter on disk, so that a run that resumes need not write it again. docs/data.md describes the
 * format. */
#ifndef PARE_MODEL_CHAPTER_FILE_H
#define PARE_MODEL_CHAPTER_FILE_H

#include "model/author.h"

/* The file appears whole or not at all. `identity` stands for all that the chapter depends on. */
pare_status chapter_save(const struct chapter *chapter, const char *path, uint64_t identity);

/* Replaces `chapter`. Leaves it empty if the file is absent or damaged, is of another version or
 * identity, or has ids of `vocabulary` or above: the chapter can always be written again. */
pare_status chapter_load(struct chapter *chapter, const char *path, uint64_t identity,
                         size_t vocabulary);

#endif
