/* The steps that choose codes and scales. --algorithm names them, and --effort picks them. */
#ifndef PARE_QUANT_METHOD_H
#define PARE_QUANT_METHOD_H

#include "quant/presets.h"

enum smoothing {
    SMOOTHING_NONE,
    SMOOTHING_FIXED,    /* SmoothQuant */
    SMOOTHING_SEARCHED, /* AWQ */
};

/* What a group's grid is chosen by. Under GPTQ, every search goes by what GPTQ leaves. */
enum grid_search {
    SEARCH_NONE,
    SEARCH_FOUR_OVER_SIX,
    SEARCH_PLAIN,
    SEARCH_IMPORTANCE,
    SEARCH_CLIP, /* by the Hessian, among narrower grids only */
    SEARCH_HESSIAN,
};

struct method {
    enum smoothing smoothing;
    enum grid_search search;
    bool rotates, permutes;
    bool feeds_back; /* GPTQ */
    bool augments;   /* the model adds calibration text of its own */
    bool fisher;     /* errors count by what they do to the model's output */
    bool tunes;
    char name[128];
};

/* What kept GPTQ from a group. The numbers are stored in a run's progress. */
enum setback {
    SETBACK_NONE,
    SETBACK_DAMPED,   /* the damping had to rise */
    SETBACK_SINGULAR, /* no damping was enough */
    /* Of an expert's first: calibration sent it few tokens, or none. */
    SETBACK_RARE,
    SETBACK_UNSEEN,
};

/* Steps are joined by "+", in any order. */
pare_status method_parse(struct method *method, const char *name);

enum effort {
    EFFORT_DEFAULT,
    EFFORT_FAST,
    EFFORT_BEST,
};

/* The best measured combination. `runs` says whether pare can run the model. */
const char *method_for(enum effort effort, bool runs);

/* Of the model's own text, beside `rows` that were asked for. */
static inline bool method_folds(const struct method *method) {
    return method->smoothing || method->rotates || method->permutes;
}

static inline bool method_needs_hessian(const struct method *method) {
    return method->feeds_back || method->search >= SEARCH_CLIP;
}

static inline bool method_needs_data(const struct method *method) {
    return method_folds(method) || method_needs_hessian(method) ||
           method->search == SEARCH_IMPORTANCE || method->fisher || method->tunes;
}

#endif
