/* The KL of shapes from the source, on held-out rows. Every verdict is noted in its stage's
 * manifest, so a search that is killed, or repeated for another target, replays itself at no cost.
 * Ranks divide the shapes, so a verdict does not depend on their number.
 */
#ifndef PARE_PRUNE_JURY_H
#define PARE_PRUNE_JURY_H

#include "prune/course.h"
#include "prune/shape.h"
#include "prune/study.h"

/* It comes with the first two fields and the rest zeroed. */
struct jury {
    struct study *study;
    size_t row_count;

    const char *root, *stage, *task;
    size_t done, total;   /* shapes, for the progress */
    struct course course; /* once it is needed, at the source's last stream */
    struct activations embedded;
    /* The stream that the last shapes began with, from which the next may go on. */
    struct activations prefix;
    size_t prefix_blocks;
    uint64_t prefix_hash;
};

/* The stage's folder goes in `root`. `total` may be a guess. */
void jury_begin(struct jury *jury, const char *root, const char *stage, const char *task,
                size_t total);
pare_status jury_end(const struct jury *jury);

/* The shapes must be alike in their stream and their first `shared` blocks, unless that is 0. */
pare_status jury_judge(struct jury *jury, const struct shape *shapes, size_t count, size_t shared,
                       double *kls);

/* Its three steps: the KLs from the notes, with NaN for those that are not there; finding those;
 * and noting them. Only the second is one rank's own. */
pare_status jury_recall(const struct jury *jury, const struct shape *shapes, size_t count,
                        double *kls);
pare_status jury_try(struct jury *jury, const struct shape *shapes, size_t count, size_t shared,
                     double *kls);
pare_status jury_note(struct jury *jury, const struct shape *shapes, size_t count,
                      const double *kls);

void jury_close(struct jury *jury);

struct shape_key {
    char text[17];
};

struct shape_key key_of(const struct shape *shape);

#endif
