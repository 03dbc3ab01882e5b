/* Deals tasks to threads. Each works through its own equal run of them, which keeps its data in its
 * cache, and then helps threads that run on slower or busier cores. */
#ifndef PARE_BACKEND_CPU_TASKS_H
#define PARE_BACKEND_CPU_TASKS_H

#include <stdatomic.h>

#include "backend/cpu/level.h"

/* How many of one thread's tasks have been begun. */
struct run {
    _Alignas(LINE) atomic_size_t taken;
};

static inline void runs_start(struct run *runs, size_t count) {
    for (size_t i = 0; i < count; i++)
        atomic_init(&runs[i].taken, 0);
}

/* One thread's view. */
struct dealer {
    struct run *runs; /* [threads] */
    size_t tasks, threads, thread;
    size_t turn; /* starts at 0 */
};

/* False when none is left. */
static inline bool take_task(struct dealer *dealer, size_t *task) {
    for (; dealer->turn < dealer->threads; dealer->turn++) {
        size_t owner = (dealer->thread + dealer->turn) % dealer->threads;
        size_t first = owner * dealer->tasks / dealer->threads;
        size_t end = (owner + 1) * dealer->tasks / dealer->threads;
        atomic_size_t *taken = &dealer->runs[owner].taken;
        if (first + *taken < end && (*task = first + (*taken)++) < end)
            return true;
    }
    return false;
}

#endif
