/* Products in F32 and in BF16, on unpacked weights. */
#include "backend/cpu/kernels/panel.h"

void AT_LEVEL(finish_tile)(const struct tile *tile, const vfloat *sums) {
    const struct tile t = *tile;
    for (size_t half = 0; half < 2 && half * LANES < t.columns; half++) {
        size_t left = t.columns - half * LANES;
        vfloat bias = t.bias ? load_up_to(t.bias + half * LANES, left) : splat(0);
        for (size_t row = 0; row < t.rows; row++) {
            float *output = t.output + row * t.stride + half * LANES;
            vfloat sum = sums[2 * row + half], result;
            if (t.row_scales) {
                vfloat scales = t.row_scales[row] * load(t.column_scales + half * LANES) * t.scale;
                result = fused(sum, scales, t.accumulate ? bias + load_up_to(output, left) : bias);
            } else {
                result = fused(sum, splat(t.scale), bias);
                if (t.accumulate)
                    result += load_up_to(output, left);
            }
            store_up_to(output, result, left);
        }
    }
}

/* FP8 inputs are left divided by their scale, which makes them exact in BF16. */
INLINE vfloat load_input(const struct input_rows *input, size_t row, size_t index) {
    if (index >= input->width)
        return splat(0);
    vfloat values = load_up_to(input->values + row * input->width + index, input->width - index);
    if (input->rounding.format != FORMAT_FP8)
        return values;
    return round_to_minifloat(E4M3, values / input->rounding.scale) + nan_unless_finite(values);
}

static void pack_f32(uint8_t *operand, const struct input_rows *rows) {
    const struct input_rows input = *rows;
    for (size_t first = 0; first < input.width; first += BLOCK)
        for (size_t row = 0; row < input.rows; row++)
            UNROLL for (size_t i = 0; i < BLOCK; i += LANES) {
                vfloat values = load_input(&input, row, first + i);
                store(operand + 4 * (first * input.height + row * BLOCK + i),
                      input.narrow ? round_to_bf16(values) : values);
            }
}

static void multiply_f32(const struct tile *tile) {
    multiply_tall(tile, vector_offset(2, 0), false, read_plain);
}

const struct tiling AT_LEVEL(f32_tiling) = {FLOAT_TILE_ROWS, sizeof(float[BLOCK]),
                                            sizeof(float[BLOCK][PANEL]), pack_f32, multiply_f32};

#if NATIVE_BF16

static void pack_bf16(uint8_t *operand, const struct input_rows *rows) {
    _Static_assert(LANES == BLOCK, "a vector is a block");
    const struct input_rows input = *rows;
    for (size_t first = 0; first < input.width; first += BLOCK)
        for (size_t row = 0; row < input.rows; row++) {
            vfloat halves = narrow_bf16(load_input(&input, row, first), splat(0));
            memcpy(operand + 2 * (first * input.height + row * BLOCK), &halves,
                   sizeof(uint16_t[BLOCK]));
        }
}

static void multiply_bf16(const struct tile *tile) {
    multiply_tall(tile, vector_offset(2, 0), true, read_plain);
}

const struct tiling AT_LEVEL(bf16_tiling) = {FLOAT_TILE_ROWS, sizeof(uint16_t[BLOCK]),
                                             sizeof(uint16_t[BLOCK][PANEL]), pack_bf16,
                                             multiply_bf16};

#endif
