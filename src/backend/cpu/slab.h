/* Memory for matrices. Most are smaller than a huge page, so they share slabs that are not:
 * decoding then streams them with few TLB misses, and a walk over blocks reuses the same pages. */
#ifndef PARE_BACKEND_CPU_SLAB_H
#define PARE_BACKEND_CPU_SLAB_H

#include <stddef.h>

struct slab;

/* Takes aligned memory from *current, which may be NULL and is replaced when full. On success,
 * *owner must be released once. */
void *slab_take(struct slab **current, struct slab **owner, size_t bytes);

/* Also ends a slab's time as the current one. Accepts NULL. */
void slab_release(struct slab *slab);

#endif
