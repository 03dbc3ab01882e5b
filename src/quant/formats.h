/* The options that name formats, resolved. No model is needed for that. */
#ifndef PARE_QUANT_FORMATS_H
#define PARE_QUANT_FORMATS_H

#include "pare/quantize.h"
#include "quant/presets.h"

struct formats {
    struct preset preset;
    const struct scheme *head, *embedding; /* NULL to leave them dense */
    bool head_is_given, embedding_is_given;
    enum format cache;
    bool cache_is_calibrated;
    bool has_groups, has_fp4; /* in the weights of any scheme that the options name */
    bool is_for_gguf;         /* by request, or as the only layout that holds one of the schemes */
};

pare_status formats_resolve(struct formats *formats, const pare_quantize_options *options);

#define MAX_PATTERN_BYTES 1024

/* A parsed "GLOB=FMT". */
struct override {
    char pattern[MAX_PATTERN_BYTES];
    const struct scheme *scheme;
};

pare_status override_parse(struct override *override, const char *text);

#endif
