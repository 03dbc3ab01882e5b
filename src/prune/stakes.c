#include "prune/stakes.h"

#include <math.h>

/* Of two lists of numbers. */
struct moments {
    double count, sums[2], squares[2], products;
};

static void add_pair(struct moments *m, double first, double second) {
    m->count++;
    m->sums[0] += first;
    m->sums[1] += second;
    m->squares[0] += first * first;
    m->squares[1] += second * second;
    m->products += first * second;
}

/* The share of the variance that is not noise, when two such lists are pooled. It follows from
 * their correlation by the Spearman-Brown formula. */
static double reliability(const struct moments *m) {
    double shared = m->count * m->products - m->sums[0] * m->sums[1], own = 1;
    for (size_t i = 0; i < 2; i++)
        own *= m->count * m->squares[i] - m->sums[i] * m->sums[i];
    return shared > 0 && own > 0 ? 2 * shared / (sqrt(own) + shared) : 0;
}

/* A few tokens decide each measured cost. So its ratio to the foreseen one counts only as far as
 * two halves of the rows agree on such ratios, which in early layers is little. */
pare_status channel_stakes(float **stakes, const struct fisher *fisher, const struct linear *first,
                           const float *gram, struct room *room) {
    size_t count = first->stored.weights.columns;
    float *halves, *costs, *sizes;
    TRY(fisher_removal_costs(fisher, first, room, &halves));
    TRY(fisher_input_costs(fisher, first, room, &costs));
    TRY(ON_HOST(room, sizes, count));
    TRY(read_diagonal(room->backend, sizes, gram, count));
    TRY(ON_HOST(room, *stakes, count));

    struct moments logs = {0};
    double pooled_logs = 0;
    for (size_t i = 0; i < count; i++) {
        double foreseen = (double)sizes[i] * costs[i];
        if (!(foreseen > 0 && halves[i] > 0 && halves[count + i] > 0))
            continue;
        double even = halves[i] / foreseen, odd = halves[count + i] / foreseen;
        add_pair(&logs, log(even), log(odd));
        pooled_logs += log(even + odd);
    }
    double trust = reliability(&logs), typical = exp(pooled_logs / fmax(logs.count, 1));
    for (size_t i = 0; i < count; i++) {
        double foreseen = typical * sizes[i] * costs[i];
        double measured = (double)halves[i] + halves[count + i];
        (*stakes)[i] = foreseen > 0 && measured > 0 ? (float)pow(measured / foreseen, trust) : 1;
    }
    return PARE_OK;
}
