/* The element types of stored tensors, under their safetensors names. */
#ifndef PARE_NUMERIC_DTYPE_H
#define PARE_NUMERIC_DTYPE_H

#include <stdbool.h>
#include <stddef.h>

enum dtype {
    DTYPE_F32,
    DTYPE_F16,
    DTYPE_BF16,
    DTYPE_F8_E4M3,
    DTYPE_U8,
    /* pare computes with none of the rest, but carries such tensors through. */
    DTYPE_BOOL,
    DTYPE_I8,
    DTYPE_U16,
    DTYPE_I16,
    DTYPE_U32,
    DTYPE_I32,
    DTYPE_U64,
    DTYPE_I64,
    DTYPE_F64,
    DTYPE_C64,
    DTYPE_F8_E5M2,
    DTYPE_F8_E8M0,
    DTYPE_F8_E4M3FNUZ,
    DTYPE_F8_E5M2FNUZ,
    DTYPE_F4,
    DTYPE_F6_E2M3,
    DTYPE_F6_E3M2,
    DTYPE_COUNT,
};

const char *dtype_name(enum dtype dtype);
size_t dtype_bits(enum dtype dtype);
bool dtype_parse(enum dtype *dtype, const char *name);

#endif
