#include "checkpoint/scheme.h"

#include <strings.h>

#include "base/names.h"
#include "base/size.h"

static const struct scheme schemes[] = {
    {"nvfp4", "NVFP4", FORMAT_NVFP4, FORMAT_NVFP4},
    {"w4a16_nvfp4", "W4A16_NVFP4", FORMAT_NVFP4, FORMAT_F32},
    {"fp8", "FP8", FORMAT_FP8, FORMAT_FP8},
};

const struct scheme *scheme_at(size_t index) {
    return index < COUNT_OF(schemes) ? &schemes[index] : NULL;
}

pare_status scheme_find(const struct scheme **scheme, const char *name) {
    struct name_list known = {0};
    for (size_t i = 0; (*scheme = scheme_at(i)); i++) {
        if (strcasecmp((*scheme)->name, name) == 0)
            return PARE_OK;
        name_list_add(&known, (*scheme)->name);
    }
    return fail(PARE_BAD_OPTION, "there is no qformat '%s'; use one of %s", name, known.text);
}
