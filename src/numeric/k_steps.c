/* ggml's K types. A frame covers 256 values, and holds small whole numbers under F16 units, byte
 * for byte as the file does. */
#include "numeric/codecs.h"

/* Q6_K: sixteen signed bytes, then their unit. */

static void begin_frame(uint8_t *frame, const struct grid *wanted) {
    float extreme = 0;
    for (size_t i = 0; i < 16; i++)
        extreme = fabsf(wanted[i].step) > fabsf(extreme) ? wanted[i].step : extreme;
    store_f16(frame + 16, extreme / -128);
}

static void write(uint8_t *frame, size_t index, struct grid wanted,
                  UNUSED struct rounding rounding) {
    frame[index] = (uint8_t)(int8_t)round_within(wanted.step / load_f16(frame + 16), -128, 127);
}

static struct grid read(const uint8_t *frame, size_t index) {
    return (struct grid){load_f16(frame + 16) * (float)(int8_t)frame[index], 0};
}

const struct grid_codec k_grids = {16, 18, false, fit_extreme, begin_frame, write, read};

/* Q4_K and Q5_K: the units of steps and of offsets, then eight six-bit numbers for each. The first
 * four have a byte, whose top bits belong to the last four; those share the remaining bytes. */

enum side {
    STEPS,
    OFFSETS
};

static float unit(const uint8_t *frame, enum side side) {
    return load_f16(frame + 2 * (size_t)side);
}

static float read_side(const uint8_t *frame, size_t index, enum side side) {
    unsigned own = frame[4 + 4 * (size_t)side + index % 4], shared = frame[12 + index % 4];
    unsigned count = index < 4 ? own & 63 : (own >> 6) << 4 | (shared >> 4 * side & 15);
    return unit(frame, side) * (float)count;
}

static void write_side(uint8_t *frame, size_t index, enum side side, float wanted) {
    unsigned count = (unsigned)round_within(wanted / unit(frame, side), 0, 63);
    uint8_t *own = &frame[4 + 4 * (size_t)side + index % 4], *shared = &frame[12 + index % 4];
    if (index < 4) {
        *own = (uint8_t)((*own & 0xC0) | count);
        return;
    }
    *own = (uint8_t)((*own & 63) | (count >> 4) << 6);
    *shared = (uint8_t)((*shared & 0xF0 >> 4 * side) | (count & 15) << 4 * side);
}

static void begin_frame_with_minimum(uint8_t *frame, const struct grid *wanted) {
    struct grid largest = {0};
    for (size_t i = 0; i < 8; i++)
        largest = (struct grid){fmaxf(largest.step, wanted[i].step),
                                fmaxf(largest.offset, wanted[i].offset)};
    memset(frame, 0, 16);
    store_f16(frame, largest.step / 63);
    store_f16(frame + 2, largest.offset / 63);
}

static void write_with_minimum(uint8_t *frame, size_t index, struct grid wanted,
                               UNUSED struct rounding rounding) {
    write_side(frame, index, STEPS, wanted.step);
    write_side(frame, index, OFFSETS, wanted.offset);
}

static struct grid read_with_minimum(const uint8_t *frame, size_t index) {
    return (struct grid){read_side(frame, index, STEPS), read_side(frame, index, OFFSETS)};
}

const struct grid_codec k_minimum_grids = {
    8, 16, true, fit_span, begin_frame_with_minimum, write_with_minimum, read_with_minimum};
