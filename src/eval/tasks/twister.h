/* Python's random.Random, as far as it takes to draw the same shots as the harness. */
#ifndef PARE_EVAL_TASKS_TWISTER_H
#define PARE_EVAL_TASKS_TWISTER_H

#include <stddef.h>

#include "base/error.h"

#define TWISTER_WORDS 624

struct twister {
    uint32_t words[TWISTER_WORDS];
    size_t next;
};

void twister_seed(struct twister *twister, uint64_t seed);

/* random.sample(range(population), count), with count <= population <= UINT32_MAX. */
pare_status twister_sample(struct twister *twister, size_t *chosen, size_t count,
                           size_t population);

#endif
