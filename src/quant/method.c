#include "quant/method.h"

#include <string.h>

#include "base/names.h"
#include "base/size.h"

static const struct {
    const char *name;
    struct method adds;
} steps[] = {
    {"max", {.search = SEARCH_NONE}},
    {"augment", {.augments = true}},
    {"rotate", {.rotates = true}},
    {"permute", {.permutes = true}},
    {"smoothquant", {.smoothing = SMOOTHING_FIXED}},
    {"awq", {.smoothing = SMOOTHING_SEARCHED}},
    {"awq_lite", {.smoothing = SMOOTHING_SEARCHED}},
    {"awq_clip", {.search = SEARCH_CLIP}},
    {"awq_full", {.smoothing = SMOOTHING_SEARCHED, .search = SEARCH_CLIP}},
    {"four_over_six", {.search = SEARCH_FOUR_OVER_SIX}},
    {"mse", {.search = SEARCH_PLAIN}},
    {"imatrix", {.search = SEARCH_IMPORTANCE}},
    {"local_hessian", {.search = SEARCH_HESSIAN}},
    {"gptq", {.feeds_back = true}},
    {"fisher", {.fisher = true}},
    {"tune", {.tunes = true, .fisher = true}},
};

static pare_status add_step(struct method *method, const char *name, size_t length) {
    struct name_list known = {0};
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        const struct method *adds = &steps[i].adds;
        name_list_add(&known, steps[i].name);
        if (strlen(steps[i].name) != length || strncmp(steps[i].name, name, length) != 0)
            continue;
        if ((adds->smoothing && method->smoothing) || (adds->search && method->search))
            return fail(PARE_BAD_OPTION, "the algorithm '%s' has two ways to %s; keep one",
                        method->name, adds->search && method->search ? "search scales" : "smooth");
        method->smoothing = adds->smoothing ? adds->smoothing : method->smoothing;
        method->search = adds->search ? adds->search : method->search;
        method->augments |= adds->augments;
        method->rotates |= adds->rotates;
        method->permutes |= adds->permutes;
        method->feeds_back |= adds->feeds_back;
        method->fisher |= adds->fisher;
        method->tunes |= adds->tunes;
        return PARE_OK;
    }
    return fail(PARE_BAD_OPTION,
                "there is no algorithm '%.*s'; use one of %s, or several joined by +", (int)length,
                name, known.text);
}

pare_status method_parse(struct method *method, const char *name) {
    *method = (struct method){0};
    if (strlen(name) >= sizeof method->name)
        return fail(PARE_BAD_OPTION, "the algorithm '%.40s...' is too long", name);
    memcpy(method->name, name, strlen(name));
    for (const char *step = name;; step++) {
        size_t length = strcspn(step, "+");
        TRY(add_step(method, step, length));
        step += length;
        if (!*step)
            return PARE_OK;
    }
}

const char *method_for(enum effort effort, bool runs) {
    static const char *const names[] = {
        [EFFORT_FAST] = "awq+local_hessian+gptq",
        [EFFORT_DEFAULT] = "awq+local_hessian+gptq+fisher",
        [EFFORT_BEST] = "augment+awq+local_hessian+gptq+tune",
    };
    return runs ? names[effort] : "mse";
}
