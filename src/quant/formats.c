#include "quant/formats.h"

#include <string.h>

#include "checkpoint/layout.h"

pare_status override_parse(struct override *override, const char *text) {
    const char *sign = strrchr(text, '=');
    if (!sign || sign == text)
        return fail(PARE_BAD_OPTION,
                    "layer-qformat takes GLOB=FMT, such as '*.mlp.*=fp8', and not '%s'", text);
    size_t length = (size_t)(sign - text);
    if (length >= MAX_PATTERN_BYTES)
        return fail(PARE_BAD_OPTION, "a layer-qformat pattern must be under %d bytes",
                    MAX_PATTERN_BYTES);
    if (strcmp(sign + 1, "none") == 0)
        return fail(PARE_BAD_OPTION, "layer-qformat takes a format; exclude leaves layers dense");
    memcpy(override->pattern, text, length);
    override->pattern[length] = 0;
    return scheme_find(&override->scheme, sign + 1);
}

static void note_scheme(struct formats *formats, const struct scheme *scheme) {
    formats->has_groups |= scheme->weights.group > 0;
    formats->has_fp4 |= format_traits(scheme->weights.format)->element == ELEMENT_E2M1;
    formats->is_for_gguf |= scheme_needs_gguf(scheme);
}

static pare_status resolve_end(struct formats *formats, const struct scheme **scheme,
                               const char *name, const char *otherwise) {
    name = name ? name : otherwise;
    if (!name || strcmp(name, "none") == 0)
        return PARE_OK;
    TRY(scheme_find(scheme, name));
    note_scheme(formats, *scheme);
    return PARE_OK;
}

static pare_status resolve_schemes(struct formats *formats, const pare_quantize_options *options) {
    TRY(preset_find(&formats->preset, options->qformat ? options->qformat : "nvfp4"));
    const struct scheme *scheme = formats->preset.scheme;
    note_scheme(formats, scheme);
    TRY(resolve_end(formats, &formats->head, options->head_qformat, scheme->head));
    TRY(resolve_end(formats, &formats->embedding, options->embedding_qformat,
                    scheme->head ? scheme->name : NULL));
    for (size_t i = 0; i < options->layer_qformats.count; i++) {
        struct override override;
        TRY(override_parse(&override, options->layer_qformats.items[i]));
        note_scheme(formats, override.scheme);
    }
    for (size_t i = 0; i < options->candidates.count; i++) {
        TRY(scheme_find(&scheme, options->candidates.items[i]));
        note_scheme(formats, scheme);
    }
    return PARE_OK;
}

pare_status formats_resolve(struct formats *formats, const pare_quantize_options *options) {
    *formats = (struct formats){.head_is_given = options->head_qformat,
                                .embedding_is_given = options->embedding_qformat};
    TRY(resolve_schemes(formats, options));
    struct layout_wish wish = {.to = options->to, .runtime = options->runtime};
    if (wish.to || wish.runtime)
        formats->is_for_gguf = layout_wish_is_gguf(wish);
    if (options->group_size && !formats->has_groups)
        return fail(PARE_BAD_OPTION, "%s has no group-size to choose", formats->preset.name);
    if (options->group_size % 16 || options->group_size > 1024)
        return fail(PARE_BAD_OPTION, "group-size must be a multiple of 16, up to 1024");
    return cache_format_find(&formats->cache, &formats->cache_is_calibrated,
                             options->kv_cache_qformat ? options->kv_cache_qformat : "none");
}
