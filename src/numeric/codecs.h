/* The routines that the table of formats names. */
#ifndef PARE_NUMERIC_CODECS_H
#define PARE_NUMERIC_CODECS_H

#include "numeric/format.h"

enum {
    NVFP4_BLOCK = 16
};

#define NVFP4_SMALLEST_BLOCK_SCALE 0x1p-9F

/* For the arguments that a format has no use for. */
#define UNUSED __attribute__((unused))

format_encoder f32_encode_row, f16_encode_row, bf16_encode_row, fp8_encode_row, nvfp4_encode_row;
format_decoder f32_decode_row, f16_decode_row, bf16_decode_row, fp8_decode_row, nvfp4_decode_row;

#endif
