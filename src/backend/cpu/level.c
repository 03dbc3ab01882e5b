#include "backend/cpu/level.h"

#include <stdlib.h>
#include <string.h>

#include "base/size.h"

struct candidate {
    const struct cpu_level *level;
    bool runs;
};

static pare_status pick(const struct cpu_level **level, const struct candidate *rising,
                        size_t count) {
    const char *cap = getenv("PARE_CPU");
    for (size_t i = 0; i < count; i++) {
        if (rising[i].runs)
            *level = rising[i].level;
        if (cap && strcmp(cap, rising[i].level->name) == 0)
            return PARE_OK;
    }
    if (!cap || !*cap)
        return PARE_OK;
    return fail(
        PARE_BAD_OPTION,
        "PARE_CPU is '%s'; use scalar, avx2, skylake, avx512 or avx512_bf16 on x86-64, and scalar "
        "or neon on ARM",
        cap);
}

extern const struct cpu_level cpu_level_scalar;

#if defined(__x86_64__)

extern const struct cpu_level cpu_level_avx2, cpu_level_skylake, cpu_level_avx512,
    cpu_level_avx512_bf16;

/* The builtin also checks that the system saves the wide registers. F16C predates AVX2. */
#define HAS __builtin_cpu_supports

pare_status cpu_level_detect(const struct cpu_level **level) {
    bool avx2 = HAS("avx2") && HAS("fma");
    bool skylake = avx2 && HAS("avx512f") && HAS("avx512bw") && HAS("avx512dq") && HAS("avx512vl");
    bool avx512 = skylake && HAS("avx512vnni");
    const struct candidate rising[] = {{&cpu_level_scalar, true},
                                       {&cpu_level_avx2, avx2},
                                       {&cpu_level_skylake, skylake},
                                       {&cpu_level_avx512, avx512},
                                       {&cpu_level_avx512_bf16, avx512 && HAS("avx512bf16")}};
    return pick(level, rising, COUNT_OF(rising));
}

#elif defined(__aarch64__)

#include <sys/auxv.h>

extern const struct cpu_level cpu_level_neon;

pare_status cpu_level_detect(const struct cpu_level **level) {
    const struct candidate rising[] = {{&cpu_level_scalar, true},
                                       {&cpu_level_neon, getauxval(AT_HWCAP) & HWCAP_ASIMDDP}};
    return pick(level, rising, COUNT_OF(rising));
}

#else

pare_status cpu_level_detect(const struct cpu_level **level) {
    return pick(level, &(struct candidate){&cpu_level_scalar, true}, 1);
}

#endif
