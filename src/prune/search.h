/* The two searches for a shape within the targets. */
#ifndef PARE_PRUNE_SEARCH_H
#define PARE_PRUNE_SEARCH_H

#include "eval/exam.h"
#include "prune/costs.h"
#include "prune/dimensions.h"
#include "prune/jury.h"

struct search_task {
    struct study *study;
    const struct dimensions *dimensions;
    struct shape whole;
    struct costs source, limits;
    struct jury *quick, *full; /* on some of the held-out rows, and on all */
    const struct exam *exam;   /* NULL unless it chooses among the finalists */
    json_t *report;            /* takes the finalists and the sweep */
    json_t *workings;          /* takes the scores that led to them */
};

/* Each cost's least, over the shapes that the search may choose. Needs no statistics. */
pare_status minitron_least(struct costs *least, const struct search_task *task);
pare_status puzzle_least(struct costs *least, const struct search_task *task);

pare_status minitron_search(struct shape *best, const struct search_task *task);
pare_status puzzle_search(struct shape *best, const struct search_task *task);

/* The first half of Puzzle's search, which needs no target: it only fills the cache, and describes
 * the libraries among the workings. The check needs no statistics. */
pare_status puzzle_check_widths(const struct search_task *task);
pare_status puzzle_score(const struct search_task *task);

struct finalist {
    struct shape shape;
    double predicted_kl;
};

/* The best so many by their prediction, the best first, and none twice. */
struct finalists {
    struct finalist *items;
    size_t count, capacity;
};

pare_status finalists_open(struct finalists *finalists, struct arena *arena, size_t capacity);
bool finalists_would_take(const struct finalists *finalists, double predicted_kl);

/* Copies the shape, if it takes it. */
pare_status finalists_offer(struct finalists *finalists, struct arena *arena,
                            const struct shape *shape, double predicted_kl);

/* Judges them all, and adds a description of each to `list`. The first wins a tie. */
pare_status finalists_judge(struct shape *best, json_t *list, const struct finalists *finalists,
                            const struct search_task *task, const struct exam *exam);

#endif
