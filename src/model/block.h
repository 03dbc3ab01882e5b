/* A residual block. Each has a kind, and sizes of its own. */
#ifndef PARE_MODEL_BLOCK_H
#define PARE_MODEL_BLOCK_H

#include "comm/mesh.h"
#include "model/linear.h"
#include "text/tokens.h"

/* Some sequences' tokens on their way through a block. On a mesh, the segments are those of all
 * ranks, `tokens` is as block_pass_tokens says, and the stream has only the rank's own. */
struct pass {
    struct backend *backend;
    struct observer *observer; /* may be NULL */
    float *residual;           /* [tokens, width] */
    size_t tokens;
    const uint32_t *positions; /* host, [tokens] */
    const struct segment *segments;
    size_t segment_count;
    float *scratch;
    /* When decoding: the block's memory of earlier tokens, and the slot of each token in it.
     * Otherwise `cache` is NULL, and segments find their keys among the pass's own tokens. */
    float *cache;
    size_t cache_slots, lane_slots; /* of all lanes, and of each */
    const uint32_t *slots;          /* host, [tokens] */
    bool is_invariant; /* a token gets the bits that it would in a whole row, where a block can */
    /* When training: where the forward pass leaves what the backward pass needs. */
    float *kept;
    bool replay;    /* it only fills `kept` and serves the observer; the stream stays as it is */
    float balance;  /* the weight of each token in the loss that keeps experts evenly busy */
    bool is_padded; /* the last segment only fills up the ranks' runs */
};

/* A group of linears and the source of its input. Each channel between them can be scaled without
 * changing what the block computes. */
struct junction {
    struct linear *readers;
    size_t reader_count;
    struct vector *gains;  /* the source is a norm, */
    struct linear *source; /* or these outputs */
    /* Those come in runs of `span`, within which they can be reordered. Each run is read `repeats`
     * times in a row. */
    size_t span, repeats;
    /* Multiplies the source's outputs, and so follows their order. Without one, the outputs of a
     * run can also be mixed. */
    struct linear *gate;
};

static inline size_t junction_width(const struct junction *junction) {
    return junction->readers->stored.weights.columns;
}

/* A size that pruning can lower. A block's axes nest, outermost first, and together index its inner
 * channels: the inputs of its last linear, or of each part's in turn. */
struct axis {
    const char *key;   /* of config.json */
    const char *alias; /* Megatron's name for it */
    size_t size, runs; /* it has so many runs of so many units, and all runs keep as many */
    size_t step;       /* of the sizes that a search tries; 0 for channels, which have a divisor */
    size_t least;
    bool states_run; /* the key counts the units of one run, and not of all */
    bool is_apart;   /* it does not nest, and has the last part's channels to itself */
};

enum {
    MAX_JUNCTIONS = 2,
    MAX_AXES = 3,
};

struct narrowing;

/* A kind's own struct starts with this one, and holds the arrays that it points to. The first
 * vector is the norm that it begins with. All linears read that, but for the last, and each part's.
 */
struct block {
    const struct block_kind *kind;
    const char *name;
    size_t layer;
    size_t width;  /* of the residual stream */
    float epsilon; /* of its norms */
    struct linear *linears;
    size_t linear_count;
    struct vector *vectors;
    size_t vector_count;
    struct junction junctions[MAX_JUNCTIONS]; /* in the order of their groups */
    size_t junction_count;
    struct axis axes[MAX_AXES];
    size_t axis_count;
    size_t cache_floats, state_floats; /* that it remembers of each token, and of each sequence */
    const struct vector *output_norm;  /* between its last linear and the stream; may be NULL */
    const struct vector *inner_norm;   /* before that linear, for each unit of the first axis */
    /* Its experts: blocks that share out its linears, and of which each token meets `picks`. */
    struct block **parts;
    size_t part_count, picks;
    size_t idle_weights; /* that any one token leaves unused */
    struct mesh *mesh;   /* if it is one rank's part of a block */
};

struct block_kind {
    const char *section; /* its name in a layer's entry of block_configs */
    size_t bytes;        /* of its struct */
    size_t (*scratch_floats)(const struct block *, size_t tokens);
    /* Adds the block's output to the residual stream. */
    pare_status (*forward)(const struct block *, const struct pass *);
    size_t (*kept_floats)(const struct block *, size_t tokens);
    size_t (*backward_floats)(const struct block *, size_t tokens); /* of scratch */
    /* pass->residual is the block's input. Turns the gradient of the stream after the block into
     * that before it, and adds to the gradients of what is trained. Destroys what was kept. */
    pare_status (*backward)(const struct block *, const struct pass *, float *gradient);
    /* Gives a sequence the memory of another's first `count` tokens. `to` and `from` are their
     * first slots in pass->cache, and the other has gone no further. NULL for a kind that remembers
     * nothing. */
    pare_status (*fork)(const struct block *, const struct pass *, size_t to, size_t from,
                        size_t count);
    /* For a kind with parts: those of each token and their weights, into host memory. Needs no
     * segments. */
    pare_status (*route)(const struct block *, const struct pass *, uint32_t *choices,
                         float *weights);
    /* Gives a copy of a block the sizes of a narrowing, and selects what feeds the inner
     * channels that it keeps. */
    pare_status (*narrow)(struct block *copy, struct narrowing *);
    /* Gives a copy of a block blank parts, of which so many are routed to. Its router stays whole.
     */
    pare_status (*keep_parts)(struct block *copy, size_t routed, struct arena *);
};

/* The ranks that divide its inner channels; NULL if none do. Experts are not cut. */
static inline struct comm *block_tensor_group(const struct block *block) {
    bool is_cut = block->mesh && block->mesh->shape.tensor > 1 && !block->part_count;
    return is_cut ? block->mesh->tensor : NULL;
}

/* Between its first norm and its last linear, such a block has the tokens of its whole group. */
static inline size_t block_pass_tokens(const struct block *block, size_t own_tokens) {
    return block_tensor_group(block) && block->mesh->splits_tokens
               ? own_tokens * block->mesh->shape.tensor
               : own_tokens;
}

static inline size_t block_own_tokens(const struct block *block, size_t pass_tokens) {
    return pass_tokens / block_pass_tokens(block, 1);
}

/* The ranks that swap tokens for heads wherever the block mixes tokens. */
static inline size_t block_context_ranks(const struct block *block) {
    return block->mesh ? block->mesh->shape.context : 1;
}

/* That swap, in either direction. With one rank it does nothing. */
pare_status block_swap(const struct block *block, struct swap swap, bool to_heads);

static inline struct linear *block_writer(const struct block *block) {
    return &block->linears[block->linear_count - 1];
}

/* Of each part, or of a block that has none. */
static inline size_t block_part_linears(const struct block *block) {
    return block->linear_count / size_max(block->part_count, 1);
}

static inline bool block_reads_stream(const struct block *block, size_t linear) {
    return (linear + 1) % block_part_linears(block);
}

/* Whether the outputs of its last linear are all that it adds to the stream. */
static inline bool block_writes_plainly(const struct block *block) {
    return !block->part_count && !block->output_norm;
}

/* On failure, the block is still to be unloaded. The first leaves its parts to be loaded one at a
 * time, at each pass that needs them. */
pare_status block_load(struct block *block, struct backend *backend);
pare_status block_load_whole(struct block *block, struct backend *backend);
void block_unload(struct block *block, struct backend *backend);

static inline struct norm block_norm(const struct block *block, const struct vector *gains) {
    return (struct norm){gains->device, gains->stored.columns, block->epsilon,
                         .offset = gains->offset};
}

/* The norm that a block begins with, and its way back, which adds to the stream's `gradient`. */
pare_status block_normalize(const struct block *block, const struct pass *pass,
                            const struct vector *gains, float *normed);
pare_status block_normalize_backward(const struct block *block, const struct pass *pass,
                                     const struct vector *gains, const float *normed_gradient,
                                     float *gradient);

/* Whether the pass has any use for the last linear. */
static inline bool block_must_write(const struct block *block, const struct pass *pass) {
    return !pass->replay || pass->observer || (block->output_norm && pass->kept);
}

/* The last linear, any norm after it, and the sum with the stream. For such a norm, `scratch` and
 * `kept` each take as much as the stream; the second may be NULL. */
pare_status block_write(const struct block *block, const struct pass *pass, const float *input,
                        float *kept, float *scratch);
pare_status block_write_backward(const struct block *block, const struct pass *pass,
                                 const float *gradient, const float *input, float *kept,
                                 float *input_gradient);

/* Of its memory of one sequence. */
static inline size_t block_lane_floats(const struct block *block, size_t length) {
    return length * block->cache_floats + block->state_floats;
}

bool block_is_trained(const struct block *block);
size_t block_weight_count(const struct block *block);
size_t block_active_weights(const struct block *block);
/* The block itself if it has none. */
const struct block *block_largest_part(const struct block *block);
size_t block_bytes(const struct block *block);

/* Fills in a pass's segments and positions for `count` whole rows. */
void lay_out_rows(struct segment *segments, uint32_t *positions, const struct rows *rows,
                  size_t first, size_t count);

/* Takes `count` floats from a pass's scratch. */
static inline float *take_floats(float **scratch, size_t count) {
    *scratch += count;
    return *scratch - count;
}

#endif
