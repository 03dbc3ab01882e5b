/* The observer that gathers what the algorithms need to know of a block's inputs. Tokens are taken
 * in chunks of a fixed size, so that batches do not change the order of any sum. Ranks take
 * whole chunks, and add up at the end. */
#ifndef PARE_QUANT_STATISTICS_H
#define PARE_QUANT_STATISTICS_H

#include "model/walker.h"
#include "quant/workbench.h"

/* Of one group's input. Sums are over tokens, each with its weight. */
struct input_statistics {
    /* What is wanted, besides `amax`: */
    bool wants_channels, wants_square;
    size_t sample_stride;    /* every so many tokens go into the sample; 0 for none */
    struct rounding rounded; /* of the inputs that `gram` is to be of; then `noise` comes too */

    float amax;
    float *channel_amax; /* host */
    struct metric gram;
    float *noise;          /* host: each channel's squared rounding error */
    float *sample;         /* [sample_rows, columns] */
    float *sample_weights; /* host */
    size_t sample_rows;

    size_t columns, waiting;
    size_t shown, tokens; /* the next that will be seen, and the next that a chunk takes */
    const float *token_weights;
    float *chunk, *other;
};

/* Comes zeroed, and lasts as long as the room. */
struct statistics {
    struct observer observer;
    const struct workbench *bench;
    struct input_statistics *inputs; /* for each of the block's linears; a group's first counts */
    float *cache_amax;               /* the same */
    const bool *is_context;
    size_t all_tokens, own_end; /* the second is that of this rank's chunks */
    float *norms, *gains;
};

pare_status statistics_open(struct statistics *statistics, struct room *room,
                            const struct workbench *bench);

/* Once the wishes are in and the block is ready: gathers them on a leg, whose observer this sets.
 */
pare_status statistics_take(struct statistics *statistics, struct room *room,
                            const struct walker *walker, struct leg leg);

/* The same, for a caller that shows the tokens itself. The ranks share the first `count` rows, and
 * this one is shown its `own` tokens, and then any that its last chunk lacks. */
pare_status statistics_begin(struct statistics *statistics, struct room *room,
                             const struct rows *rows, size_t count, struct range own);
pare_status statistics_end(struct statistics *statistics);

#endif
