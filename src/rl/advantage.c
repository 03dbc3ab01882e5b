#include "rl/advantage.h"

#include <math.h>

#define DEVIATION_FLOOR 1e-6

void find_advantages(double *advantages, const double *rewards, size_t count,
                     struct advantage_rule rule) {
    /* If all rewards but one are equal, this is their value. So counting tells whether a deviation
     * is 0, which rounded sums could not. */
    double center = count < 3 || rewards[0] == rewards[1] ? rewards[0] : rewards[2];
    double sum = 0, squares = 0, bound = sqrt((double)count);
    size_t unusual = 0;
    for (size_t i = 0; i < count; i++) {
        unusual += rewards[i] != center;
        sum += rewards[i] - center;
        squares += (rewards[i] - center) * (rewards[i] - center);
    }
    for (size_t i = 0; i < count; i++) {
        double own = rewards[i] - center, left_out = rule.counts_itself ? 0 : own;
        double peers = (double)(count - !rule.counts_itself);
        double mean = peers > 0 ? (sum - left_out) / peers : 0;
        double scaled = own - mean, spread = squares - left_out * left_out - peers * mean * mean;
        if (peers > 1 && unusual > (left_out != 0))
            scaled /= sqrt(fmax(spread, 0) / (peers - 1)) + DEVIATION_FLOOR;
        advantages[i] = rule.unscaled ? own - mean : fmax(-bound, fmin(scaled, bound));
    }
}
