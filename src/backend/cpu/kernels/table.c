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
    .formats[FORMAT_F32] = &AT_LEVEL(f32_kernels),
    .formats[FORMAT_F16] = &AT_LEVEL(f16_kernels),
    .formats[FORMAT_BF16] = &AT_LEVEL(bf16_kernels),
    .formats[FORMAT_FP8] = &AT_LEVEL(fp8_kernels),
    .formats[FORMAT_NVFP4] = &AT_LEVEL(nvfp4_kernels),
    .attention = &AT_LEVEL(attention_kernels),
    .rows = &AT_LEVEL(row_kernels),
    .logits = &AT_LEVEL(logit_kernels),
    .factors = &AT_LEVEL(factor_kernels),
    .attention_gradients = &AT_LEVEL(attention_gradient_kernels),
    .gradients = &AT_LEVEL(gradient_kernels),
    .thin = AT_LEVEL(thin_row),
    .loss = AT_LEVEL(loss_row),
    .adamw = AT_LEVEL(adamw_block),
};
