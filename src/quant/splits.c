#include "quant/splits.h"

#include "base/glob.h"
#include "model/family.h"

/* Runtimes cut the layers that write to the stream along their inputs, and the rest along their
 * outputs. */
static bool is_cut_along_inputs(const char *module) {
    static const char *const patterns[] = {"*.o_proj", "*.down_proj",    "*.out_proj",
                                           "*.wo",     "*.w2",           "*.fc2",
                                           "*.dense",  "*.dense_4h_to_h"};
    return matches_any((pare_names){patterns, COUNT_OF(patterns)}, module);
}

pare_status splits_check(const struct plan *plan, size_t parts) {
    json_int_t heads = json_integer_value(
        json_field(language_config(plan->model->checkpoint.config), "num_key_value_heads"));
    for (size_t i = 0; parts > 1 && i + 1 < plan->model->linear_count; i++) {
        const struct stored_linear *layer = &plan->layers[i];
        if (!is_quantized(layer))
            continue;
        struct rounding rounding = layer->weights.rounding;
        bool inputs = is_cut_along_inputs(layer->module);
        size_t size = inputs ? layer->weights.columns : layer->weights.rows;
        size_t unit = format_traits(rounding.format)->tile_rows;
        if (!unit)
            unit = inputs ? rounding_multiple(rounding) : 1;
        /* GPUs that outnumber the heads of keys get copies of them. */
        bool is_cached = layer->role == ROLE_KEYS || layer->role == ROLE_VALUES;
        size_t shares = is_cached && heads > 0 ? size_min(parts, (size_t)heads) : parts;
        if (size % shares || size / shares % unit)
            return fail(PARE_UNSUPPORTED,
                        "%s has %zu %s, which %zu GPUs cannot share in multiples of %zu; exclude "
                        "such layers, or use %s",
                        layer->module, size, inputs ? "inputs" : "outputs", parts, unit,
                        rounding.group ? "a smaller group-size" : "another qformat");
    }
    return PARE_OK;
}
