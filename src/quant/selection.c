#include "quant/selection.h"

#include "base/glob.h"
#include "base/report.h"

/* Excluding the head or the embedding changes nothing, but recipes for other tools do it. */
static pare_status check_patterns(const struct model *model, pare_names patterns, bool excluding) {
    size_t candidates = excluding ? model->linear_count : model->linear_count - 1;
    for (size_t p = 0; p < patterns.count; p++) {
        pare_names one = {&patterns.items[p], 1};
        bool found = excluding && matches_any(one, model->embedding_module);
        for (size_t i = 0; !found && i < candidates; i++)
            found = matches_any(one, model->linears[i]->stored.module);
        if (!found)
            return fail(PARE_BAD_OPTION,
                        "the %s pattern '%s' matches no layer that can be quantized; it must match "
                        "whole names, as '*.q_proj' matches %s",
                        excluding ? "exclude" : "include", patterns.items[p],
                        model->linears[0]->stored.module);
    }
    return PARE_OK;
}

static pare_status check_groups(const bool *selected, const struct model *model) {
    for (size_t i = 0; i < model->linear_count; i++) {
        size_t first = model->linears[i]->group;
        if (selected[i] != selected[first])
            return fail(
                PARE_BAD_OPTION,
                "the patterns select %s but not %s; runtimes fuse the two, so select both or "
                "neither",
                model->linears[selected[i] ? i : first]->stored.module,
                model->linears[selected[i] ? first : i]->stored.module);
    }
    return PARE_OK;
}

pare_status select_linears(bool *selected, const struct model *model, const struct scheme *scheme,
                           pare_names include, pare_names exclude, const pare_reporter *reporter) {
    TRY(check_patterns(model, include, false));
    TRY(check_patterns(model, exclude, true));
    size_t block = size_max(format_traits(scheme->weights)->block, 1), count = 0, ragged = 0;
    const struct stored_linear *example = NULL;
    for (size_t i = 0; i + 1 < model->linear_count; i++) {
        const struct stored_linear *linear = &model->linears[i]->stored;
        bool wanted = (!include.count || matches_any(include, linear->module)) &&
                      !matches_any(exclude, linear->module);
        selected[i] = wanted && linear->weights.columns % block == 0;
        count += selected[i];
        if (wanted && !selected[i] && !ragged++)
            example = linear;
    }
    TRY(check_groups(selected, model));
    if (example && !count)
        return fail(
            PARE_UNSUPPORTED,
            "no layer can take %s: it needs a multiple of %zu inputs, and %s has %zu; use fp8",
            scheme->name, block, example->module, example->weights.columns);
    if (!count)
        return fail(PARE_BAD_OPTION, "the patterns leave no layer to quantize");
    if (example)
        report(reporter, PARE_WARNING,
               "%zu layers stay unquantized: %s needs a multiple of %zu inputs, and %s has %zu",
               ragged, scheme->name, block, example->module, example->weights.columns);
    return PARE_OK;
}
