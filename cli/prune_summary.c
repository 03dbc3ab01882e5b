#include "prune_summary.h"

#include <math.h>
#include <string.h>

#include "command.h"

static double number_at(const json_t *object, const char *key) {
    return json_number_value(json_object_get(object, key));
}

/* The least and the most that any layer has. */
static void print_range(const json_t *layers, const char *section, const char *key) {
    double least = INFINITY, most = 0;
    for (size_t i = 0; i < json_array_size(layers); i++) {
        double size = number_at(json_object_get(json_array_get(layers, i), section), key);
        least = size > 0 ? fmin(least, size) : least;
        most = fmax(most, size);
    }
    if (least < most)
        print_field("", "  %s %.0f to %.0f", key, least, most);
    else
        print_field("", "  %s %.0f", key, most);
}

static void print_section(const json_t *layers, const char *section) {
    json_t *sizes = NULL, *value;
    size_t count = 0;
    const char *key;
    for (size_t i = 0; i < json_array_size(layers); i++) {
        json_t *block = json_object_get(json_array_get(layers, i), section);
        if (block && !json_is_true(json_object_get(block, "no_op"))) {
            sizes = block;
            count++;
        }
    }
    print_field("", "%s in %zu of %zu layers", section, count, json_array_size(layers));
    json_object_foreach(sizes, key, value) {
        if (json_is_integer(value))
            print_range(layers, section, key);
    }
}

static void print_shape(const json_t *shape, const char *text) {
    json_t *layers = json_object_get(shape, "block_configs");
    const char *section;
    const json_t *block;
    if (!layers)
        print_field("shape", "%s", text);
    else if (number_at(shape, "hidden_size") > 0)
        print_field("shape", "uneven, with hidden_size %.0f", number_at(shape, "hidden_size"));
    else
        print_field("shape", "uneven");
    json_object_foreach(json_array_get(layers, 0), section, block) {
        print_section(layers, section);
    }
}

static void print_costs(const pare_prune_result *result) {
    pare_costs costs = result->costs, source = result->source;
    print_field("parameters", "%s, from %s (%.1f%%)",
                format_amount((double)costs.parameters, "").text,
                format_amount((double)source.parameters, "").text,
                100 * (double)costs.parameters / (double)source.parameters);
    print_field("memory", "%.1f MiB with the KV cache, from %.1f", costs.memory_mb,
                source.memory_mb);
    if (source.latency_ms > 0)
        print_field("latency", "%.2f ms a step, from %.2f", costs.latency_ms, source.latency_ms);
}

static void print_sweep(const json_t *sweep) {
    for (size_t i = 0; i < json_array_size(sweep); i++) {
        const json_t *entry = json_array_get(sweep, i);
        const json_t *best = json_array_get(json_object_get(entry, "finalists"), 0);
        if (best)
            print_field(i ? "" : "sweep", "%s parameters, %.1f MiB: KL %.4f before fitting",
                        format_amount(number_at(best, "parameters"), "").text,
                        number_at(best, "memory_mb"), number_at(best, "kl"));
        else
            print_field(i ? "" : "sweep", "no shape meets %.10g", number_at(entry, "target"));
    }
}

static void print_expected_disk(const pare_prune_result *result) {
    print_field("expected disk", "%s",
                format_amount((double)result->expected_disk_bytes, "B").text);
}

static void print_scoring(const pare_prune_options *options, const pare_prune_result *result) {
    print_field("cache", "%s", options->cache);
    if (options->dry_run)
        print_expected_disk(result);
    else
        print_field("scored", "%zu variants that it lacked", result->scored_variants);
}

static void print_summary(const pare_prune_options *options, const pare_prune_result *result,
                          const json_t *shape, const json_t *search) {
    if (options->score_only) {
        print_scoring(options, result);
        return;
    }
    print_field("output", "%s", options->output);
    if (result->shape)
        print_shape(shape, result->shape);
    else if (options->shape)
        print_field("shape", "%s; a real run chooses the layers that go", options->shape);
    else
        print_field("targets", "can be met; a real run finds the best shape. The smallest has:");
    print_costs(result);
    if (result->runtimes)
        print_field("loads in", "%s", result->runtimes);
    if (options->dry_run) {
        print_expected_disk(result);
        return;
    }
    bool has_lost = result->plain_kl > 0 && strcmp(result->refit, "none") == 0;
    print_field("refit", "%s%s", result->refit, has_lost ? "; the plain weights did as well" : "");
    if (result->search) {
        print_field("search", "the finalists and all scores are in %s/pare/search.json",
                    options->output);
        print_sweep(json_object_get(search, "sweep"));
    }
    if (!result->verified_tokens)
        return;
    print_field("KL from source", "%.4f, on %zu held-out tokens", result->kl,
                result->verified_tokens);
    print_field("top-1 agreement", "%.1f%%", 100 * result->top1_agreement);
    print_field("next", "win accuracy back with pare train, and the source as its --teacher");
}

bool print_prune_summary(const pare_prune_options *options, const pare_prune_result *result) {
    json_t *shape = result->shape ? json_loads(result->shape, 0, NULL) : json_null();
    json_t *search = result->search ? json_loads(result->search, 0, NULL) : json_null();
    bool is_parsed = shape && search;
    if (is_parsed)
        print_summary(options, result, shape, search);
    json_decref(shape);
    json_decref(search);
    return is_parsed;
}
