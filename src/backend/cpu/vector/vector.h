/* The vector types that kernels are written against. The build compiles each kernel once for every
 * level, with CPU_LEVEL set to its name and CPU_VECTOR_HEADER to its header in this folder.
 *
 * Arithmetic, comparisons and shifts are the compiler's own vector operators. A level's header
 * adds LANES, its tile sizes, and what those operators cannot say:
 *
 *   fused(a, b, c)               a * b + c
 *   square_root(x)
 *   smaller(a, b), larger(a, b)  NaN if b is
 *   load_part, store_part        the first lanes only; the others load as zero
 *   lane_sum, lane_max           across lanes
 *   widen_f16                    from 16-bit lanes
 *   load_signed_bytes            a byte into each 16-bit lane
 *   store_low_bytes              the low byte of each lane
 *   lookup_bytes(table, i)       each byte of i, below 16, picks from the table
 *   top_byte(v, n)               byte n of each lane, moved to the top above zeros
 *   lookup_floats(table, i)      in its place with 16 lanes: the low four bits of a lane of i pick
 *   dot_block(start, w, x)       start + the dot product of a lane's 16 bytes in w[0..3], each at
 *                                most 24, with the 16 signed bytes at x, each within 12
 *   transpose(rows)              LANES vectors, in place
 *
 * With NATIVE_BF16 it also has dot_bf16, lookup_halves, narrow_bf16, pair_bf16 and three
 * functions that widen E4M3.
 * With FAST_SHORTS it has dot_shorts(sum, a, b), which adds the products of two pairs of 16-bit
 * integers to each lane, and is faster than two fused(). */
#ifndef PARE_BACKEND_CPU_VECTOR_H
#define PARE_BACKEND_CPU_VECTOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* Builds that only check kernels leave them rolled, and so compile in seconds. */
#ifdef CPU_COMPACT
#define INLINE static inline
#define UNROLL
#else
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")
#endif
#define ROLLED _Pragma("GCC unroll 1")

#define VECTOR_TYPES                                                                               \
    typedef float vfloat __attribute__((vector_size(4 * LANES)));                                  \
    typedef int32_t vint __attribute__((vector_size(4 * LANES)));                                  \
    typedef uint32_t vbits __attribute__((vector_size(4 * LANES)));                                \
    typedef int16_t vshort __attribute__((vector_size(2 * LANES)))

#include CPU_VECTOR_HEADER

/* A name that differs from level to level: AT_LEVEL(rows) is rows_avx2. */
#define AT_LEVEL(name) JOIN_NAMES(name, CPU_LEVEL)
#define JOIN_NAMES(name, level) JOIN_EXPANDED(name, level)
#define JOIN_EXPANDED(name, level) name##_##level

#define VECTOR_BYTES sizeof(vfloat)

INLINE vfloat splat(float value) {
    return value - (vfloat){0};
}

INLINE vfloat load(const void *from) {
    vfloat vector;
    memcpy(&vector, from, sizeof vector);
    return vector;
}

INLINE void store(void *to, vfloat vector) {
    memcpy(to, &vector, sizeof vector);
}

/* The 32 bits at `from`, in every lane. */
INLINE vfloat load_splat(const void *from) {
    float value;
    memcpy(&value, from, sizeof value);
    return splat(value);
}

/* `left` elements remain; there may be more than fit. */
INLINE vfloat load_up_to(const float *from, size_t left) {
    return left >= LANES ? load(from) : load_part(from, left);
}

INLINE void store_up_to(float *to, vfloat vector, size_t left) {
    if (left >= LANES)
        store(to, vector);
    else
        store_part(to, vector, left);
}

INLINE vint lane_numbers(void) {
    static const int32_t numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (vint)load(numbers);
}

/* `mask` comes from a comparison. */
INLINE vfloat choose(vint mask, vfloat yes, vfloat no) {
    return (vfloat)((mask & (vint)yes) | (~mask & (vint)no));
}

INLINE vfloat magnitude(vfloat vector) {
    return (vfloat)((vbits)vector & 0x7FFFFFFF);
}

INLINE vbits sign_bits(vfloat vector) {
    return (vbits)vector & 0x80000000;
}

INLINE vshort low_halves(vbits words) {
    return __builtin_convertvector(words, vshort);
}

#define to_floats(vector) __builtin_convertvector((vector), vfloat)

#endif
