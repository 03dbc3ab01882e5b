#include "quant/assignment.h"

#include <string.h>

#include "base/glob.h"
#include "base/report.h"

/* The fixed range of a cache that is only cast. */
#define CAST_RANGE 448.0F

static size_t needed_multiple(const struct plan *plan, const struct scheme *scheme, size_t layer) {
    return rounding_multiple(plan_layer_as(plan, scheme, layer).weights.rounding);
}

/* The inputs that a format's blocks must fill. */
static size_t run_of(const struct plan *plan, const struct stored_linear *layer) {
    return plan->formats->is_for_gguf && layer->gguf_run ? layer->gguf_run : layer->weights.columns;
}

const struct scheme *plan_fitting_scheme(const struct plan *plan, const struct scheme *scheme,
                                         size_t layer) {
    size_t columns = run_of(plan, plan_source(plan, layer));
    while (scheme && columns % needed_multiple(plan, scheme, layer))
        if (!scheme->fallback || scheme_find(&scheme, scheme->fallback) != PARE_OK)
            return NULL;
    return scheme;
}

/* Excluding the head or the embedding is what recipes for other tools do. */
static pare_status check_patterns(const struct plan *plan, pare_names patterns, bool excluding) {
    size_t candidates = excluding ? model_layer_count(plan->model) : plan->model->linear_count - 1;
    for (size_t p = 0; p < patterns.count; p++) {
        size_t i = 0;
        while (i < candidates &&
               !matches_any((pare_names){&patterns.items[p], 1}, plan->layers[i].module))
            i++;
        if (i == candidates)
            return fail(PARE_BAD_OPTION,
                        "the %s pattern '%s' matches no layer that can be quantized; it must match "
                        "whole names, as '*.q_proj' matches %s",
                        excluding ? "exclude" : "include", patterns.items[p],
                        plan->layers[0].module);
    }
    return PARE_OK;
}

static bool is_in_scope(enum preset_scope scope, const char *module) {
    static const char *const taken[] = {"*experts*",        "*.mlp.*",         "*moe.*",
                                        "*.feed_forward.*", "*.mixer.up_proj", "*.mixer.down_proj",
                                        "*.o_proj"};
    static const char *const spared[] = {"*.[qkvo]_proj", "*.mixer.in_proj", "*.mixer.out_proj"};
    static const size_t counts[] = {[EXPERTS_ONLY] = 1,
                                    [MLP_ONLY] = 6,
                                    [MLP_AND_OUTPUT] = 7,
                                    [NO_ATTENTION] = 1,
                                    [NO_MIXERS] = 3};
    if (scope == NO_ATTENTION || scope == NO_MIXERS)
        return !matches_any((pare_names){spared, counts[scope]}, module);
    return scope == ALL_LAYERS || matches_any((pare_names){taken, counts[scope]}, module);
}

static bool is_wanted(const struct plan *plan, const struct stored_linear *layer) {
    pare_names include = plan->options->include;
    return is_in_scope(plan->formats->preset.scope, layer->module) &&
           (include.count ? matches_any(include, layer->module) : layer->role != ROLE_DELICATE) &&
           !matches_any(plan->options->exclude, layer->module);
}

/* llama.cpp's mix: the values and the last projection of the MLP, in the first and last eighth of
 * the layers and in every third between. */
static bool gets_more_bits(const struct model *model, size_t layer) {
    const char *module = model->linears[layer]->stored.module;
    const char *kind = strrchr(module, '.');
    if (!kind || (strcmp(kind, ".v_proj") != 0 && strcmp(kind, ".down_proj") != 0 &&
                  strcmp(kind, ".w2") != 0))
        return false;
    size_t place = 0, count = 0;
    for (size_t i = 0; i < model->block_count; i++) {
        const struct block *block = model->blocks[i];
        bool has_kind = false;
        for (size_t j = 0; !has_kind && j < block->linear_count; j++)
            has_kind = strcmp(strrchr(block->linears[j].stored.module, '.'), kind) == 0;
        count += has_kind;
        place = has_kind && block->linears->index <= layer ? count - 1 : place;
    }
    return place < count / 8 || place >= 7 * count / 8 || (place - count / 8) % 3 == 2;
}

static pare_status wish_override(struct plan *plan, const char *text,
                                 const pare_reporter *reporter) {
    struct override override;
    size_t matched = 0, changed = 0;
    TRY(override_parse(&override, text));
    const char *pattern = override.pattern;
    for (size_t i = 0; i + 1 < plan->model->linear_count; i++) {
        if (!matches_any((pare_names){&pattern, 1}, plan->layers[i].module))
            continue;
        matched++;
        if (plan->fates[i].scheme) {
            plan->fates[i].scheme = override.scheme;
            changed++;
        }
    }
    if (!matched)
        return fail(PARE_BAD_OPTION,
                    "the layer-qformat pattern '%s' matches no layer; it must match whole names, "
                    "as '*.q_proj' matches %s, and the head takes head-qformat",
                    pattern, plan->layers[0].module);
    if (!changed)
        return fail(PARE_BAD_OPTION,
                    "the layer-qformat pattern '%s' matches only layers that %s, include or "
                    "exclude leave out",
                    pattern, plan->formats->preset.name);
    report(reporter, PARE_NOTE, "'%s' gives %s to %zu of the layers", pattern,
           override.scheme->name, changed);
    return PARE_OK;
}

/* Leaves in the fates the schemes that the options ask for, whether or not they fit. */
static pare_status wish_schemes(struct plan *plan, const pare_reporter *reporter) {
    const struct preset *preset = &plan->formats->preset;
    for (size_t i = 0; i + 1 < plan->model->linear_count; i++) {
        bool more = preset->upper && gets_more_bits(plan->model, i);
        if (is_wanted(plan, &plan->layers[i]))
            plan->fates[i].scheme = more ? preset->upper : preset->scheme;
    }
    for (size_t i = 0; i < plan->options->layer_qformats.count; i++)
        TRY(wish_override(plan, plan->options->layer_qformats.items[i], reporter));
    return PARE_OK;
}

/* The layers whose width did not fit. */
struct misfits {
    size_t count, example;
    const struct scheme *wanted, *got;
};

static void assign_fitting(struct plan *plan, size_t layer, const struct scheme *wanted,
                           struct misfits misfits[2]) {
    const struct scheme *got = plan_fitting_scheme(plan, wanted, layer);
    struct misfits *own = &misfits[got != NULL];
    plan_assign(plan, layer, got);
    if (got != wanted && !own->count++)
        *own = (struct misfits){1, layer, wanted, got};
}

static pare_status assign_ends(struct plan *plan, struct misfits misfits[2]) {
    const struct formats *formats = plan->formats;
    const struct scheme *head = formats->head, *embedding = formats->embedding;
    size_t at = plan->model->linear_count - 1;
    if (plan->model->hides_head && (head || embedding))
        return fail(PARE_UNSUPPORTED,
                    "pare finds no head among the tensors of %s, so the head and the embedding "
                    "must stay as they are",
                    plan->model->checkpoint.name);
    if (plan->model->tied && !formats->head_is_given && formats->embedding_is_given)
        head = embedding;
    else if (plan->model->tied && !formats->embedding_is_given && embedding)
        embedding = head;
    bool same = head == embedding;
    if (matches_any(plan->options->exclude, plan->layers[at].module))
        head = NULL;
    if (matches_any(plan->options->exclude, plan->layers[at + 1].module))
        embedding = NULL;
    if (plan->model->tied && same && head != embedding)
        head = embedding = NULL;
    if ((formats->head_is_given && formats->head && !head) ||
        (formats->embedding_is_given && formats->embedding && !embedding))
        return fail(PARE_BAD_OPTION,
                    "the head or the embedding has a qformat, but is excluded%s; drop one of the "
                    "two options",
                    plan->model->tied ? ", or tied to what is" : "");
    assign_fitting(plan, at, head, misfits);
    assign_fitting(plan, at + 1, embedding, misfits);
    plan->unties = plan->model->tied && plan->fates[at].scheme != plan->fates[at + 1].scheme;
    if (plan->model->tied && !plan->unties)
        plan->layers[at].input = (struct rounding){0};
    return PARE_OK;
}

static size_t fitting_group(size_t columns, size_t group) {
    while (group > 16 && columns % group)
        group /= 2;
    return group;
}

static pare_status report_misfits(const struct plan *plan, struct misfits misfits, bool any_fits,
                                  const pare_reporter *reporter) {
    if (!misfits.count)
        return PARE_OK;
    const struct stored_linear *example = &plan->layers[misfits.example];
    size_t multiple = needed_multiple(plan, misfits.wanted, misfits.example);
    bool adjustable = misfits.wanted->weights.group;
    if (!any_fits)
        return fail(
            PARE_UNSUPPORTED,
            "no layer can take %s: it needs a multiple of %zu inputs, and %s has %zu; use %s",
            misfits.wanted->name, multiple, example->module, example->weights.columns,
            adjustable ? "a group-size that divides it" : "fp8");
    if (adjustable && !plan->options->group_size)
        return fail(PARE_UNSUPPORTED,
                    "%s has %zu inputs, which make no whole groups of %zu; give a group-size that "
                    "divides them, such as %zu, or give %zu to leave %zu layers unquantized",
                    example->module, example->weights.columns, multiple,
                    fitting_group(example->weights.columns, multiple), multiple, misfits.count);
    report(reporter, PARE_WARNING,
           "%zu layer%s %s%s %s%s: %s needs a multiple of %zu inputs, and %s has %zu%s",
           COUNTED(misfits.count), misfits.got ? "fall" : "stay", misfits.count == 1 ? "s" : "",
           misfits.got ? "back to formats such as " : "unquantized",
           misfits.got ? misfits.got->name : "", misfits.wanted->name, multiple, example->module,
           run_of(plan, example),
           run_of(plan, example) < example->weights.columns ? " for each head" : "");
    return PARE_OK;
}

/* An earlier linear that runtimes fuse this one with, or else itself. They stack the experts of a
 * layer too, though each has scales of its own. */
static size_t fused_with(const struct plan *plan, size_t layer) {
    static const char experts[] = ".experts.";
    const char *module = plan->layers[layer].module, *found = strstr(module, experts);
    size_t shared = found ? (size_t)(found - module) + strlen(experts) : 0;
    for (size_t i = layer; shared && i-- > 0;)
        if (strncmp(plan->layers[i].module, module, shared) == 0)
            return i;
    return plan->model->linears[layer]->group;
}

size_t fused_size(const struct plan *plan, size_t first) {
    size_t count = 1;
    while (first + count < plan->model->linear_count &&
           fused_with(plan, first + count) < first + count)
        count++;
    return count;
}

/* One projection of the experts may be too narrow for a format that the others can take. */
static void keep_fusions_whole(struct plan *plan, struct misfits *dense) {
    size_t count = plan->model->linear_count - 1;
    for (size_t i = count; i-- > 0;)
        if (!plan->fates[i].selected && plan->fates[fused_with(plan, i)].selected) {
            plan_assign(plan, fused_with(plan, i), NULL);
            dense->count++;
        }
    for (size_t i = 0; i < count; i++)
        if (plan->fates[i].selected && !plan->fates[fused_with(plan, i)].selected) {
            plan_assign(plan, i, NULL);
            dense->count++;
        }
}

static pare_status check_fusions(const struct plan *plan) {
    for (size_t i = 0; i + 1 < plan->model->linear_count; i++) {
        size_t other = fused_with(plan, i);
        const struct scheme *own = plan->fates[i].scheme, *others = plan->fates[other].scheme;
        if (own == others)
            continue;
        if (!own || !others)
            return fail(PARE_BAD_OPTION,
                        "the patterns select %s but not %s; runtimes fuse the two, so select both "
                        "or neither",
                        plan->layers[own ? i : other].module, plan->layers[own ? other : i].module);
        /* llama.cpp fuses nothing, and its own mixes split groups. */
        if (!scheme_needs_gguf(own) || !scheme_needs_gguf(others))
            return fail(PARE_BAD_OPTION,
                        "the patterns give %s to %s and %s to %s; runtimes fuse the two, so give "
                        "both one format",
                        others->name, plan->layers[other].module, own->name,
                        plan->layers[i].module);
    }
    return PARE_OK;
}

/* Without the option, a source's cache stays as it is. */
static pare_status assign_caches(struct plan *plan) {
    const struct formats *formats = plan->formats;
    bool found = false;
    for (size_t i = 0; plan->options->kv_cache_qformat && i < plan->model->linear_count; i++) {
        struct stored_linear *layer = &plan->layers[i];
        if (layer->role != ROLE_KEYS && layer->role != ROLE_VALUES)
            continue;
        found = true;
        layer->cache = rounding_for_amax((struct rounding){.format = formats->cache}, CAST_RANGE);
        if (layer->weights.rows % rounding_multiple(layer->cache))
            return fail(PARE_UNSUPPORTED, "%s has %zu outputs, which make no whole blocks; use fp8",
                        layer->module, layer->weights.rows);
    }
    if (!found && !format_is_dense(formats->cache))
        return fail(
            PARE_UNSUPPORTED,
            "%s has no k_proj and v_proj of their own, which would hold a KV cache's scales",
            plan->model->checkpoint.name);
    return PARE_OK;
}

pare_status plan_layers(struct plan *plan, const pare_reporter *reporter) {
    const struct preset *preset = &plan->formats->preset;
    TRY(model_layers(&plan->layers, plan->model));
    TRY(ALLOC(plan->fates, model_layer_count(plan->model)));
    TRY(check_patterns(plan, plan->options->include, false));
    TRY(check_patterns(plan, plan->options->exclude, true));
    TRY(assign_caches(plan));
    TRY(wish_schemes(plan, reporter));
    TRY(check_fusions(plan));
    struct misfits misfits[2] = {0};
    for (size_t i = 0; i + 1 < plan->model->linear_count; i++)
        assign_fitting(plan, i, plan->fates[i].scheme, misfits);
    keep_fusions_whole(plan, &misfits[0]);
    size_t count = 0;
    for (size_t i = 0; i + 1 < plan->model->linear_count; i++)
        count += plan->fates[i].selected;
    if (!count && !misfits[0].count)
        return fail(PARE_BAD_OPTION, "%s no layer to quantize",
                    preset->scope == EXPERTS_ONLY ? "a model without experts has"
                                                  : "the patterns leave");
    TRY(assign_ends(plan, misfits));
    for (size_t i = 0; i < 2; i++)
        TRY(report_misfits(plan, misfits[i], count, reporter));
    plan_settle(plan);
    return PARE_OK;
}
