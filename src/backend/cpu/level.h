/* What an instruction level gives the CPU back end. Kernels run on the calling thread and never
 * allocate; the files beside this one divide the work and own the memory.
 *
 * A product's inputs are cut into blocks of BLOCK, the last one padded with zeros, and its outputs
 * into panels two vectors wide. Weights lie panel after panel and, within one, block after block.
 * Most quantized formats then have their grids as floats, group after group.
 * The input is packed into an operand: tile after tile of rows, block after block, row after row.
 */
#ifndef PARE_BACKEND_CPU_LEVEL_H
#define PARE_BACKEND_CPU_LEVEL_H

#include "backend/fitting.h"
#include "backend/recurrence.h"
#include "backend/training.h"
#include "base/size.h"

enum {
    BLOCK = 16,
    DIRECT_ROWS = 4, /* up to here, unpacking weights first costs more than it saves */
    LINE = 64,       /* of the cache */
    KEY_CHUNK = 64,  /* keys that attention scores before it adds their values */
    KEY_PADDING = 8, /* packed keys and head sizes are multiples of this */
};

enum arithmetic {
    ARITHMETIC_F32,
    ARITHMETIC_BF16,    /* two inputs to a lane */
    ARITHMETIC_INTEGER, /* NVFP4 by NVFP4 */
    ARITHMETIC_COUNT,
};

/* A panel's grids: for each group a step for each output and, if the format has them, an offset. */
struct panel_grids {
    const float *values;
    size_t first_block; /* of the run at hand, within the panel */
    size_t group_blocks;
};

/* output = scale * operand * weights + bias (+ output), for some rows and one panel. */
struct tile {
    const uint8_t *operand, *weights;
    size_t blocks;
    struct panel_grids grids;
    size_t height; /* rows in the operand: 1, 2, 4, 8 or the kernel's most */
    size_t rows, columns;
    float *output;
    size_t stride;
    const float *bias;
    float scale;
    const float *row_scales, *column_scales; /* further ones, for all of a tile; or both NULL */
    bool accumulate;
    /* The weights that come next, to be fetched at `ahead_bytes` for each block. May point past
     * the end of the matrix. */
    uintptr_t ahead;
    size_t ahead_bytes;
};

typedef void tile_kernel(const struct tile *);

/* The rows of one tile, before they are packed. */
struct input_rows {
    const float *values;
    size_t rows, width;
    size_t height; /* of the operand */
    struct rounding rounding;
    bool narrow; /* round to BF16 */
};

/* One arithmetic, on unpacked weights. Its tiles are at least DIRECT_ROWS high. */
struct tiling {
    size_t rows;
    size_t operand_bytes; /* of one block of one row */
    size_t weight_bytes;  /* of one block of a panel */
    void (*pack)(uint8_t *operand, const struct input_rows *);
    tile_kernel *multiply;
};

/* For a multiplication with a cast. A tile goes over all inputs, of weights in STORAGE_E4M3. */
struct cast_tiling {
    size_t rows;
    size_t direct_rows; /* up to here, it can take the weights as they are stored */
    size_t group_bytes; /* of a tile's operand, for each group of inputs */
    void (*pack)(uint8_t *operand, const float *values, size_t rows, size_t width,
                 struct fp8_scheme);
    /* Unpacked weights are as STORAGE_FP8 leaves them for the fastest float tiling. Stored ones
     * are also written to `kept` in that form, unless it is NULL. */
    void (*multiply)(const struct tile *, bool is_unpacked, uint8_t *kept);
};

/* The F32 tiling's operands and unpacked weights, as 16-bit integers. They keep their places. */
struct short_kernels {
    void (*shorten_operand)(uint8_t *operand, size_t blocks, size_t height);
    void (*shorten_weights)(uint8_t *to, const uint8_t *from, size_t blocks); /* may be the same */
    tile_kernel *multiply;
};

/* One format in one arithmetic. */
struct weight_kernels {
    /* NULL where the stored form is the unpacked one. */
    void (*unpack)(uint8_t *unpacked, const uint8_t *stored, size_t blocks, struct panel_grids);
    /* From the stored form, up to DIRECT_ROWS high. Optional in ARITHMETIC_BF16. */
    tile_kernel *direct;
    float gain; /* makes up for powers of two that the kernels leave out */
    /* Optional: the tiling's sums, straight from the stored form. */
    tile_kernel *tall;
};

/* How weights lie in a panel. Formats of one element share a storage, but for the two that have
 * arithmetics of their own. */
enum storage {
    STORAGE_F32 = FORMAT_F32,
    STORAGE_F16 = FORMAT_F16,
    STORAGE_BF16 = FORMAT_BF16,
    STORAGE_FP8 = FORMAT_FP8,
    STORAGE_NVFP4 = FORMAT_NVFP4,
    STORAGE_E2M1, /* from here on, with grids */
    STORAGE_E4M3,
    STORAGE_INT8,
    STORAGE_INT6,
    STORAGE_INT6_OFFSET,
    STORAGE_INT4,
    STORAGE_INT4_OFFSET,
    STORAGE_COUNT,
};

struct storage_kernels {
    size_t block_bytes; /* of one block of a panel */
    /* From up to a panel's width of rows. The BF16 packer also takes F32 and F16. */
    void (*pack_panel)(uint8_t *panel, const struct weights *rows);
    struct weight_kernels in[ARITHMETIC_COUNT];
};

/* For some whole rows of a quantized format. */
struct rounding_kernels {
    void (*encode)(uint8_t *codes, const struct scaled_values *);
    void (*encode_scaled)(uint8_t *codes, const struct scaled_values *, const float *log_scales);
    /* The grids are scratch, for the rows that share theirs. What is not finite becomes NaN. */
    void (*round)(float *output, const struct scaled_values *);
    void (*scale_gradients)(float *result, const struct scaled_values *, const float *gradients);
};

/* The part of a contraction that is packed: some rows, some of the depth, and all columns. The left
 * side becomes an operand of whole tiles, and the right side unpacked panels. */
struct stretch {
    const struct contraction *job;
    size_t first_row, first_depth, blocks;
    uint8_t *left, *right;
    bool narrow;
    bool bare; /* FP8 elements are packed without their steps */
};

struct stored_panel {
    const struct weight_kernels *kernels; /* in F32 */
    const uint8_t *blocks;                /* NULL past the matrix's end */
    size_t block_bytes;
    struct panel_grids grids;
};

/* `first` counts within the stretch. On the right, each call packs a panel's width of depth. */
struct factor_kernels {
    void (*pack_left)(const struct stretch *, size_t first, size_t rows);
    void (*pack_right)(const struct stretch *, size_t first);
    void (*pack_matrix)(const struct stretch *, size_t first, const struct stored_panel *);
};

/* One head of keys and values, copied out for the tiled kernel. */
struct packed_head {
    float *keys, *values; /* each [padded keys, padded head size] at most */
    size_t first;         /* the position of the first key */
    bool narrow;
};

/* A part of an attention: one head of one segment. */
struct head_task {
    const struct attention *attention;
    const struct segment *segment;
    size_t head;
};

struct attention_kernels {
    /* Here task->head is a key and value head. */
    void (*pack_head)(const struct packed_head *, const struct head_task *);
    /* A panel's width of queries from `first`. Needs (KEY_CHUNK + 2 * padded head size) floats of
     * scratch for each. */
    void (*attend_many)(const struct head_task *, size_t first, const struct packed_head *,
                        float *scratch);
    /* Needs a float of scratch for each key, rounded up to a panel's width. */
    void (*attend_one)(const struct head_task *, size_t query, float *scratch);
    /* The same with attend_many's bits, for all heads of the key and value head task->head. */
    void (*attend_as_tiled)(const struct head_task *, size_t query, bool narrow, float *scratch);
};

static inline size_t as_tiled_scratch_floats(const struct attention *attention,
                                             size_t panel_width) {
    size_t size = round_up(attention->head_size, panel_width);
    return 2 * (KEY_CHUNK * size + attention->heads / attention->kv_heads * (size + panel_width));
}

/* One query head's part in the gradients of an attention. */
struct head_gradients {
    struct head_task task;
    const struct attention_gradients *gradients;
    struct packed_head packed;
    float *key_sums, *value_sums; /* each [panels of the head, padded keys, panel width] */
};

static inline size_t head_sum_floats(const struct attention *attention,
                                     const struct segment *segment, size_t panel_width) {
    return round_up(segment->keys, KEY_PADDING) *
           round_up(attention->head_size, size_max(panel_width, KEY_PADDING));
}

struct attention_gradient_kernels {
    void (*pack_head)(const struct packed_head *, const struct head_task *);
    /* Needs (2 * KEY_CHUNK + 5 * padded head size) floats of scratch for each lane of a panel. */
    void (*differentiate_head)(const struct head_gradients *, float *scratch);
    /* Adds up the sums of the query heads that share the key and value head task->head. */
    void (*add_heads)(const struct head_task *, float *tensor, const float *sums);
};

#define CHANNEL_STRIP ((size_t)64)
#define SCAN_CHUNK ((size_t)32) /* tokens; sizes are padded to it too, so it holds whole panels */

struct scan_task {
    const struct scan *scan;
    const struct segment *segment;
    size_t head;
};

struct head_sums {
    float step_bias, log_rate, skip;
};

/* `tokens` is the longest segment's on the way back, and else 0. */
static inline size_t scan_scratch_floats(const struct scan *scan, size_t tokens) {
    size_t keys = round_up(scan->key_size, SCAN_CHUNK);
    size_t values = round_up(scan->value_size, SCAN_CHUNK);
    return SCAN_CHUNK * (4 * SCAN_CHUNK + 6 * keys + 7 * values) +
           (3 + divide_up(tokens, SCAN_CHUNK)) * keys * values;
}

struct recurrence_kernels {
    /* A CHANNEL_STRIP from `first`. */
    void (*convolve)(const struct convolution *, size_t first);
    void (*convolve_backward)(const struct convolution_gradients *, size_t first);
    void (*scan)(const struct scan_task *, float *scratch);
    /* Adds to the gradients of the queries and the keys. */
    struct head_sums (*scan_backward)(const struct scan_task *, const struct scan_gradients *,
                                      float *scratch);
};

/* The norm of one row. */
static inline struct norm norm_at(struct norm norm, size_t row) {
    if (norm.gains && norm.groups)
        norm.gains += row % norm.groups * norm.width;
    return norm;
}

struct row_kernels {
    void (*rms_norm)(float *output, const float *input, struct norm); /* of one group */
    void (*activate)(enum activation, float *output, const float *gate, const float *up,
                     size_t count);
    void (*rotate)(const struct rotation *, size_t row);
    float (*amax)(const float *values, size_t count); /* infinite if any value is not finite */
};

struct logit_kernels {
    void (*score)(const struct scoring *, size_t row);
    void (*sample)(const struct sampling *, size_t row);
};

struct gradient_kernels {
    void (*rms_norm)(const struct norm_gradients *, size_t row, float *gain_sums);
    void (*activate)(enum activation, float *gate, float *up, const float *output_gradient,
                     size_t count);
    void (*add)(float *to, const float *from, size_t count);
    float (*dot)(const float *a, const float *b, size_t count);
    double (*sum_squares)(const float *values, size_t count);
};

/* Those that take rows take half a panel's width of them, one in each lane. */
struct fitting_kernels {
    void (*rearrange)(const struct rearrangement *, size_t row);
    void (*profile_columns)(const struct profile *, size_t first, size_t count);
    /* Takes out of some rows of a factorization, in a panel's width of columns, all later rows. */
    void (*eliminate)(const struct factorization *, size_t first_row, size_t end_row,
                      size_t column);
    /* row = (row - gain * other) * scale */
    void (*combine)(float *row, const float *other, float gain, float scale, size_t count);
    /* Needs a float of scratch for each value. */
    void (*solve)(float *values, size_t rows, const float *factor, size_t size, float *scratch);
    /* Needs SEARCH_SCRATCH floats of scratch for each value. */
    void (*search)(const struct search *, size_t first_row, float *scratch);
};

enum {
    SEARCH_SCRATCH = 7
};

/* A row of tiles, or any rows of a tensor that is one tile and has its scale. */
typedef void cast_kernel(const struct cast *, size_t row, size_t rows);
typedef void thinning_kernel(const struct thinning *, size_t row);
/* Needs a float of scratch for each sparse entry. */
typedef void loss_kernel(const struct loss *, size_t row, float *scratch);
typedef void adamw_kernel(const struct adamw *, size_t block);

struct cpu_level {
    const char *name;
    size_t panel_width;
    const struct tiling *tilings[ARITHMETIC_COUNT]; /* NULL for an arithmetic that it lacks */
    const struct short_kernels *shorts;             /* NULL where they would be no faster */
    const struct storage_kernels *storages[STORAGE_COUNT];
    const struct rounding_kernels *rounding, *nvfp4_rounding;
    const struct attention_kernels *attention;
    const struct recurrence_kernels *recurrence;
    const struct row_kernels *rows;
    const struct logit_kernels *logits;
    const struct factor_kernels *factors;
    const struct attention_gradient_kernels *attention_gradients;
    const struct gradient_kernels *gradients;
    const struct fitting_kernels *fitting;
    cast_kernel *cast;
    const struct cast_tiling *cast_tiling;
    thinning_kernel *thin;
    loss_kernel *loss;
    adamw_kernel *adamw;
};

/* The best level that the processor runs, but not above the one that PARE_CPU names. */
pare_status cpu_level_detect(const struct cpu_level **level);

static inline const struct rounding_kernels *level_rounding(const struct cpu_level *level,
                                                            enum format format) {
    return format == FORMAT_NVFP4 ? level->nvfp4_rounding : level->rounding;
}

/* The first key that the query at `position` sees. */
static inline size_t window_start(size_t window, size_t position) {
    return window && position >= window ? position + 1 - window : 0;
}

#endif
