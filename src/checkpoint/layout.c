#include "checkpoint/layout.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/names.h"
#include "base/report.h"
#include "checkpoint/gguf/gguf.h"
#include "checkpoint/modelopt.h"
#include "checkpoint/runtime.h"

static const char *const layouts[] = {"dense", "modelopt", "compressed-tensors", "gguf", NULL};
static const char *const runtimes[] = {"vllm", "trtllm", "transformers", "llama.cpp", NULL};

/* In the order of preference. */
static const enum layout folder_layouts[] = {LAYOUT_MODELOPT, LAYOUT_COMPRESSED_TENSORS};

struct layers {
    const struct stored_linear *items;
    size_t count;
};

const char *layout_name(enum layout layout) {
    return layouts[layout];
}

static pare_status find_name(size_t *index, const char *kind, const char *name,
                             const char *const *names) {
    struct name_list known = {0};
    for (*index = 0; names[*index]; ++*index) {
        if (!name || strcmp(name, names[*index]) == 0)
            return PARE_OK;
        name_list_add(&known, names[*index]);
    }
    return fail(PARE_BAD_OPTION, "there is no %s '%s'; use one of %s", kind, name, known.text);
}

static pare_status read_wish(size_t *layout, size_t *runtime, struct layout_wish wish) {
    if (wish.to && wish.runtime)
        return fail(PARE_BAD_OPTION, "the runtime picks the layout, so give only one of the two");
    TRY(find_name(layout, "layout", wish.to, layouts));
    return find_name(runtime, "runtime", wish.runtime, runtimes);
}

pare_status layout_check_wish(struct layout_wish wish) {
    size_t layout, runtime;
    return read_wish(&layout, &runtime, wish);
}

bool layout_wish_is_gguf(struct layout_wish wish) {
    return (wish.to && strcmp(wish.to, layouts[LAYOUT_GGUF]) == 0) ||
           (wish.runtime && strcmp(wish.runtime, runtimes[RUNTIME_LLAMA_CPP]) == 0);
}

void layout_check_name(enum layout layout, const char *output, const pare_reporter *reporter) {
    const char *suffix = strrchr(output, '.');
    if (!suffix || strcasecmp(suffix, ".gguf") != 0)
        return;
    if (layout == LAYOUT_GGUF)
        report(reporter, PARE_WARNING, "%s will be a folder; give llama.cpp %s/model.gguf", output,
               output);
    else
        report(reporter, PARE_WARNING,
               "%s will be a folder in the layout %s; for GGUF, use --to gguf", output,
               layouts[layout]);
}

bool any_quantized(const struct stored_linear *layers, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (is_quantized(&layers[i]) || !format_is_dense(layers[i].cache.format))
            return true;
    return false;
}

/* A layout has one setting for the caches of all layers. */
static bool holds_cache(enum layout layout, struct layers layers,
                        const struct stored_linear *layer) {
    if (layer->role != ROLE_KEYS && layer->role != ROLE_VALUES)
        return true;
    enum format keys = cache_format(layers.items, layers.count, ROLE_KEYS);
    enum format values = cache_format(layers.items, layers.count, ROLE_VALUES);
    if (layer->cache.format != (layer->role == ROLE_KEYS ? keys : values))
        return false;
    if (keys == values && (format_is_dense(keys) || keys == FORMAT_FP8))
        return true;
    return layout == LAYOUT_MODELOPT && modelopt_cache_label(keys, values);
}

/* The first layer that stands in the way, and what of it does. */
struct obstacle {
    const struct stored_linear *layer;
    bool is_cache, differs_from_group, is_stray_expert;
};

static struct obstacle find_unheld(enum layout layout, struct layers layers) {
    for (const struct stored_linear *at = layers.items; at < layers.items + layers.count; at++) {
        struct arrangement arrangement;
        bool held = convention_of(layout)->arrange(&arrangement, at);
        if (!held || !holds_cache(layout, layers, at))
            return (struct obstacle){at, .is_cache = held};
    }
    return (struct obstacle){0};
}

struct obstacle_text {
    char text[512];
};

static struct obstacle_text describe(struct obstacle obstacle) {
    const struct stored_linear *layer = obstacle.layer;
    struct obstacle_text result;
    bool rounds = !format_is_dense(layer_input(layer).format);
    if (obstacle.is_cache)
        snprintf(result.text, sizeof result.text, "the %s KV cache of %s",
                 rounding_name(layer->cache).text, layer->module);
    else if (obstacle.is_stray_expert)
        snprintf(result.text, sizeof result.text,
                 "this mix of formats, with experts such as %s in %s,", layer->module,
                 rounding_name(layer->weights.rounding).text);
    else
        snprintf(result.text, sizeof result.text, "%s (%zu by %zu, %s%s%s%s)", layer->module,
                 layer->weights.rows, layer->weights.columns,
                 rounding_name(layer->weights.rounding).text, rounds ? ", with inputs in " : "",
                 rounds ? rounding_name(layer->input).text : "",
                 obstacle.differs_from_group ? ", unlike the layer that it is fused with" : "");
    return result;
}

/* The layouts that hold all of the layers. */
static struct name_list alternatives(struct layers layers) {
    struct name_list list = {0};
    for (size_t i = 0; i < COUNT_OF(folder_layouts); i++)
        if (!find_unheld(folder_layouts[i], layers).layer)
            name_list_add(&list, layouts[folder_layouts[i]]);
    if (gguf_check_layers(layers.items, layers.count, NULL) == PARE_OK)
        name_list_add(&list, layouts[LAYOUT_GGUF]);
    name_list_add(&list, layouts[LAYOUT_DENSE]);
    return list;
}

pare_status layout_check_layers(enum layout layout, const struct stored_linear *layers,
                                size_t count) {
    struct obstacle obstacle = find_unheld(layout, (struct layers){layers, count});
    if (!obstacle.layer)
        return PARE_OK;
    struct name_list others = alternatives((struct layers){layers, count});
    return fail(PARE_UNSUPPORTED, "the layout %s cannot hold %s; use other formats, or one of: %s",
                layouts[layout], describe(obstacle).text, others.text);
}

/* How a runtime treats the layer that it treats worst. */
struct verdict {
    enum layout layout;
    enum service service;
    struct obstacle obstacle;
};

static bool is_leaf(const struct stored_linear *layer, const char *leaf) {
    const char *dot = strrchr(layer->module, '.');
    return dot && strcmp(dot + 1, leaf) == 0;
}

/* Servers make one matrix of such neighbours, as llama.cpp does not. */
static bool cannot_be_fused(const struct stored_linear *one, const struct stored_linear *next) {
    static const char *const pairs[][2] = {
        {"q_proj", "k_proj"}, {"k_proj", "v_proj"}, {"gate_proj", "up_proj"}};
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        if (is_leaf(one, pairs[i][0]) && is_leaf(next, pairs[i][1]))
            return (is_quantized(one) || is_quantized(next)) && !same_formats(one, next);
    return false;
}

static struct verdict judge(enum runtime runtime, enum layout layout, struct layers layers) {
    struct verdict verdict = {layout, SERVICE_REFUSED, find_unheld(layout, layers)};
    if (verdict.obstacle.layer)
        return verdict;
    const struct stored_linear *stray = runtime == RUNTIME_TRANSFORMERS
                                            ? transformers_stray_expert(layers.items, layers.count)
                                            : NULL;
    if (stray)
        return (struct verdict){layout, SERVICE_REFUSED, {stray, .is_stray_expert = true}};
    verdict.service = SERVICE_FAITHFUL;
    bool has_codes = false;
    for (const struct stored_linear *at = layers.items; at < layers.items + layers.count; at++) {
        enum service service = runtime_service(runtime, layout, at);
        if (runtime != RUNTIME_TRANSFORMERS && at > layers.items && cannot_be_fused(at - 1, at))
            return (struct verdict){layout, SERVICE_REFUSED, {at, .differs_from_group = true}};
        has_codes |= is_quantized(at);
        if (service < verdict.service)
            verdict = (struct verdict){layout, service, {.layer = at}};
    }
    /* Only TensorRT-LLM takes Model Optimizer's settings without a quant_algo. */
    if (!has_codes && layout == LAYOUT_MODELOPT && runtime != RUNTIME_TRTLLM)
        verdict.service = SERVICE_REFUSED;
    return verdict;
}

static struct verdict best_verdict(enum runtime runtime, struct layers layers) {
    struct verdict first = judge(runtime, folder_layouts[0], layers);
    struct verdict second = judge(runtime, folder_layouts[1], layers);
    return second.service > first.service || !(first.service || first.obstacle.layer) ? second
                                                                                      : first;
}

static void report_service(enum runtime runtime, struct verdict verdict,
                           const pare_reporter *reporter) {
    if (verdict.service == SERVICE_ROUNDS_INPUTS)
        report(reporter, PARE_NOTE,
               "in the layout %s, %s may round the inputs of layers such as %s, and then scores "
               "worse than pare eval",
               layouts[verdict.layout], runtimes[runtime], describe(verdict.obstacle).text);
    if (verdict.service == SERVICE_EXACT_INPUTS)
        report(reporter, PARE_NOTE, "%s does not round the inputs of layers such as %s",
               runtimes[runtime], describe(verdict.obstacle).text);
}

static struct name_list servers_of(struct layers layers, const enum layout *only) {
    struct name_list list = {0};
    for (enum runtime runtime = 0; runtime < RUNTIME_LLAMA_CPP; runtime++)
        if ((only ? judge(runtime, *only, layers) : best_verdict(runtime, layers)).service)
            name_list_add(&list, runtimes[runtime]);
    return list;
}

static bool suits_llama_cpp(struct layers layers) {
    for (const struct stored_linear *at = layers.items; at < layers.items + layers.count; at++)
        if (!format_is_dense(at->cache.format))
            return false;
    return gguf_check_layers(layers.items, layers.count, NULL) == PARE_OK;
}

static pare_status choose_for(enum layout *layout, enum runtime runtime, struct layers layers,
                              bool lacks_gguf, const pare_reporter *reporter) {
    struct verdict verdict = best_verdict(runtime, layers);
    *layout = verdict.layout;
    report_service(runtime, verdict, reporter);
    if (verdict.service != SERVICE_REFUSED)
        return PARE_OK;
    /* The other layout may have come further, and so name the real obstacle. */
    struct verdict other = judge(runtime, LAYOUT_COMPRESSED_TENSORS, layers);
    if (runtime != RUNTIME_TRTLLM && other.obstacle.layer)
        verdict = other;
    struct name_list others = servers_of(layers, NULL);
    if (!lacks_gguf && suits_llama_cpp(layers))
        name_list_add(&others, runtimes[RUNTIME_LLAMA_CPP]);
    return fail(PARE_UNSUPPORTED, "%s takes %s in no layout; use other formats%s%s",
                runtimes[runtime], describe(verdict.obstacle).text,
                *others.text ? ", or serve these with one of: " : "", others.text);
}

/* Tells what the runtimes make of a layout that was chosen without one in mind. */
static void report_runtimes(enum layout layout, struct layers layers,
                            const pare_reporter *reporter) {
    struct name_list servers = servers_of(layers, &layout);
    struct verdict verdict = judge(RUNTIME_VLLM, layout, layers);
    struct obstacle stray = {transformers_stray_expert(layers.items, layers.count),
                             .is_stray_expert = true};
    report_service(RUNTIME_VLLM, verdict, reporter);
    if (stray.layer && layout == LAYOUT_COMPRESSED_TENSORS)
        report(reporter, PARE_WARNING, "transformers loads %s wrongly or not at all",
               describe(stray).text);
    if (!*servers.text)
        report(reporter, PARE_WARNING,
               "no runtime is known to load these formats in the layout %s; see docs/runtimes.md",
               layouts[layout]);
    else if (verdict.service == SERVICE_REFUSED)
        report(reporter, PARE_NOTE, "in the layout %s, these formats load only in %s",
               layouts[layout], servers.text);
}

/* NVFP4 and plain FP8 are at home in Model Optimizer's layout, and ggml's types in GGUF. */
static enum layout home_of(struct layers layers) {
    enum layout home = LAYOUT_MODELOPT;
    for (const struct stored_linear *at = layers.items; at < layers.items + layers.count; at++) {
        enum format format = at->weights.rounding.format;
        if (format_is_ggml(format))
            return LAYOUT_GGUF;
        if (is_quantized(at) && format != FORMAT_NVFP4 && format != FORMAT_FP8)
            home = LAYOUT_COMPRESSED_TENSORS;
    }
    return home;
}

static enum layout default_layout(struct layers layers, bool is_uneven) {
    enum layout home = home_of(layers);
    if (is_uneven && home != LAYOUT_GGUF &&
        judge(RUNTIME_TRANSFORMERS, LAYOUT_COMPRESSED_TENSORS, layers).service)
        return LAYOUT_COMPRESSED_TENSORS;
    if (home == LAYOUT_GGUF || (home == LAYOUT_MODELOPT && !find_unheld(home, layers).layer))
        return home;
    for (enum runtime runtime = RUNTIME_VLLM; runtime <= RUNTIME_TRTLLM; runtime++)
        for (size_t i = 0; i < COUNT_OF(folder_layouts); i++)
            if (judge(runtime, folder_layouts[i], layers).service)
                return folder_layouts[i];
    bool only_modelopt = find_unheld(LAYOUT_COMPRESSED_TENSORS, layers).layer &&
                         !find_unheld(LAYOUT_MODELOPT, layers).layer;
    return only_modelopt ? LAYOUT_MODELOPT : LAYOUT_COMPRESSED_TENSORS;
}

pare_status layout_choose(enum layout *layout, struct layout_wish wish,
                          const struct stored_linear *layers, size_t count,
                          const pare_reporter *reporter) {
    const struct layers all = {layers, count};
    size_t named, runtime;
    TRY(read_wish(&named, &runtime, wish));
    bool suits_servers = !wish.is_uneven && !wish.has_odd_heads;
    if (!suits_servers && wish.runtime && runtime <= RUNTIME_TRTLLM)
        return fail(PARE_UNSUPPORTED,
                    wish.is_uneven ? "%s builds all layers alike, and this model's differ; use "
                                     "transformers or llama.cpp"
                                   : "%s takes this family's heads to fill hidden_size, and this "
                                     "model's do not; use transformers",
                    runtimes[runtime]);
    *layout = runtime == RUNTIME_LLAMA_CPP ? LAYOUT_GGUF : (enum layout)named;
    if (*layout != LAYOUT_GGUF && !any_quantized(layers, count)) {
        *layout = LAYOUT_DENSE;
        return PARE_OK;
    }
    if (wish.runtime && *layout != LAYOUT_GGUF)
        return choose_for(layout, (enum runtime)runtime, all, wish.lacks_gguf, reporter);
    if (!wish.to && !wish.runtime)
        *layout = default_layout(all, wish.is_uneven);
    if (*layout == LAYOUT_GGUF)
        return gguf_check_layers(layers, count, reporter);
    if (*layout != LAYOUT_DENSE) {
        TRY(layout_check_layers(*layout, layers, count));
        if (suits_servers)
            report_runtimes(*layout, all, reporter);
        else if (!judge(RUNTIME_TRANSFORMERS, *layout, all).service)
            report(reporter, PARE_WARNING,
                   "no runtime is known to load %s with these formats in the layout %s",
                   wish.is_uneven ? "uneven layers" : "heads of this size", layouts[*layout]);
    }
    return PARE_OK;
}

uint64_t layout_layer_bytes(enum layout layout, const struct stored_linear *layer) {
    if (layout == LAYOUT_GGUF)
        return gguf_layer_bytes(layer);
    struct arrangement arrangement;
    const struct convention *convention = convention_of(layout);
    if (is_quantized(layer) && convention && convention->arrange(&arrangement, layer))
        return arrangement_bytes(&arrangement);
    return weights_bytes(&layer->weights);
}
