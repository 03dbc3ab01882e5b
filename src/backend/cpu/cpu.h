/* The CPU back end: the threads and the memory around one level's kernels. */
#ifndef PARE_BACKEND_CPU_CPU_H
#define PARE_BACKEND_CPU_CPU_H

#include "backend/cpu/level.h"
#include "backend/cpu/slab.h"

struct cpu {
    struct backend backend;
    const struct cpu_level *level;
    size_t cache_bytes; /* of one core's second level */
    struct slab *slab;  /* where the next matrix goes */
    void *scratch;
    size_t scratch_bytes;
};

static inline struct cpu *cpu_of(struct backend *backend) {
    return (struct cpu *)backend;
}

pare_status cpu_open(struct backend **backend, const struct backend_settings *settings);
pare_status cpu_open_at(struct backend **backend, const struct backend_settings *settings,
                        const struct cpu_level *level);

/* Aligned memory for one operation. NULL, with the error message set, when memory is short. */
void *cpu_scratch(struct cpu *cpu, size_t bytes);

/* All of the threads, or one where `elements` are too few to pay for waking the others. */
int cpu_threads_for(const struct backend *backend, size_t elements);

/* The processors that the process may use, within its container's quota. */
int cpu_default_threads(void);

pare_status cpu_load_matrix(struct backend *, struct matrix **, const struct weights *);
void cpu_release_matrix(struct backend *, struct matrix *);
pare_status cpu_multiply(struct backend *, const struct multiplication *);
pare_status cpu_attend(struct backend *, const struct attention *);

#endif
