#include "rl/advantage.h"

#include <math.h>

#define DEVIATION_FLOOR 1e-6

void find_advantages(double *advantages, const double *rewards, size_t count,
                     struct advantage_rule rule) {
    /* If all rewards but one are equal, this is their value. Their deviation is then exactly 0. */
    double center = count < 3 || rewards[0] == rewards[1] ? rewards[0] : rewards[2];
    double sum = 0, squares = 0, bound = sqrt((double)count);
    for (size_t i = 0; i < count; i++) {
        sum += rewards[i] - center;
        squares += (rewards[i] - center) * (rewards[i] - center);
    }
    for (size_t i = 0; i < count; i++) {
        double own = rewards[i] - center, left_out = rule.counts_itself ? 0 : own;
        double peers = (double)(count - !rule.counts_itself);
        double mean = peers > 0 ? (sum - left_out) / peers : 0;
        double variance =
            peers > 1 ? (squares - left_out * left_out - peers * mean * mean) / (peers - 1) : 0;
        double scaled = (own - mean) / (variance > 0 ? sqrt(variance) + DEVIATION_FLOOR : 1);
        advantages[i] = rule.unscaled ? own - mean : fmax(-bound, fmin(scaled, bound));
    }
}
