#include "backend/cpu/kernels/kernels.h"

#define QUOTE(name) #name
#define NAME_OF(level) QUOTE(level)

const struct cpu_level AT_LEVEL(cpu_level) = {
    .name = NAME_OF(CPU_LEVEL),
    .panel_width = PANEL,
    .tilings[ARITHMETIC_F32] = &AT_LEVEL(f32_tiling),
#if NATIVE_BF16
    .tilings[ARITHMETIC_BF16] = &AT_LEVEL(bf16_tiling),
#endif
    .tilings[ARITHMETIC_INTEGER] = &AT_LEVEL(integer_tiling),
#if FAST_SHORTS
    .shorts = &AT_LEVEL(short_kernels),
#endif
    .storages[STORAGE_F32] = &AT_LEVEL(f32_kernels),
    .storages[STORAGE_F16] = &AT_LEVEL(f16_kernels),
    .storages[STORAGE_BF16] = &AT_LEVEL(bf16_kernels),
    .storages[STORAGE_FP8] = &AT_LEVEL(fp8_kernels),
    .storages[STORAGE_NVFP4] = &AT_LEVEL(nvfp4_kernels),
    .storages[STORAGE_E2M1] = &AT_LEVEL(e2m1_kernels),
    .storages[STORAGE_E4M3] = &AT_LEVEL(e4m3_kernels),
    .storages[STORAGE_INT8] = &AT_LEVEL(int8_kernels),
    .storages[STORAGE_INT6] = &AT_LEVEL(int6_kernels),
    .storages[STORAGE_INT6_OFFSET] = &AT_LEVEL(int6_offset_kernels),
    .storages[STORAGE_INT4] = &AT_LEVEL(int4_kernels),
    .storages[STORAGE_INT4_OFFSET] = &AT_LEVEL(int4_offset_kernels),
    .rounding = &AT_LEVEL(rounding_kernels),
    .nvfp4_rounding = &AT_LEVEL(nvfp4_rounding_kernels),
    .attention = &AT_LEVEL(attention_kernels),
    .recurrence = &AT_LEVEL(recurrence_kernels),
    .rows = &AT_LEVEL(row_kernels),
    .logits = &AT_LEVEL(logit_kernels),
    .factors = &AT_LEVEL(factor_kernels),
    .attention_gradients = &AT_LEVEL(attention_gradient_kernels),
    .gradients = &AT_LEVEL(gradient_kernels),
    .fitting = &AT_LEVEL(fitting_kernels),
    .cast = AT_LEVEL(cast_band),
    .cast_tiling = &AT_LEVEL(cast_tiling),
    .thin = AT_LEVEL(thin_row),
    .loss = AT_LEVEL(loss_row),
    .adamw = AT_LEVEL(adamw_block),
};
