#include "checkpoint/arrangement.h"

#include <string.h>

#include "base/file.h"

struct tensor codes_part(const char *name, const struct weights *weights) {
    const struct format_traits *format = format_traits(weights->rounding.format);
    enum dtype dtype = format->bits == 4                 ? DTYPE_U8
                       : format->element == ELEMENT_E4M3 ? DTYPE_F8_E4M3
                                                         : DTYPE_I8;
    return matrix_part(name, dtype, weights->rows,
                       format_code_bytes(weights->rounding.format, weights->columns));
}

bool steps_are_bytes(enum format format) {
    const struct grid_codec *grids = format_traits(format)->grids;
    return grids && grids->frame_bytes == 1;
}

struct tensor steps_part(const char *name, const struct weights *weights, enum format floats) {
    enum format format = weights->rounding.format;
    enum dtype dtype = !steps_are_bytes(format)   ? format_traits(floats)->dense_type
                       : format_has_scale(format) ? DTYPE_F8_E4M3
                                                  : DTYPE_U8;
    return matrix_part(name, dtype,
                       divide_up(weights->rows, size_max(format_traits(format)->tile_rows, 1)),
                       rounding_groups(weights->rounding, weights->columns));
}

struct tensor cache_part(const struct stored_linear *layer, size_t rank) {
    if (format_is_dense(layer->cache.format))
        return (struct tensor){0};
    return scalar_part(layer->role == ROLE_KEYS ? "k_scale" : "v_scale", rank);
}

pare_status part_name(char name[static PATH_MAX], const struct arrangement *arrangement,
                      const char *module, enum part part) {
    const char *dot = strrchr(module, '.');
    bool above = part == PART_CACHE_SCALE && arrangement->cache_on_attention && dot;
    size_t length = above ? (size_t)(dot - module) : strlen(module);
    return path_format(name, "%.*s.%s", (int)size_min(length, PATH_MAX), module,
                       arrangement->parts[part].name);
}

/* A cache's scale is stored as if for FP8, whatever its format. */
static float cache_factor(enum format format) {
    return format_traits(format)->range / format_traits(FORMAT_FP8)->range;
}

static bool divides(const struct arrangement *arrangement, enum format format) {
    return arrangement->scales_divide && format_traits(format)->element == ELEMENT_E2M1;
}

float scale_to_file(const struct arrangement *arrangement, enum part part,
                    struct rounding rounding) {
    if (part == PART_CACHE_SCALE)
        return rounding.scale * cache_factor(rounding.format);
    return divides(arrangement, rounding.format) ? 1 / rounding.scale : rounding.scale;
}

float scale_from_file(const struct arrangement *arrangement, enum part part, enum format format,
                      float stored) {
    if (part == PART_CACHE_SCALE)
        return stored / cache_factor(format);
    return divides(arrangement, format) ? 1 / stored : stored;
}

size_t part_bytes(const struct tensor *part) {
    size_t bytes = part->name ? dtype_bits(part->dtype) / 8 : 0;
    for (size_t i = 0; i < part->rank; i++)
        bytes *= part->shape[i];
    return bytes;
}

uint64_t arrangement_bytes(const struct arrangement *arrangement) {
    uint64_t bytes = 0;
    for (enum part part = 0; part < PART_COUNT; part++)
        bytes += part_bytes(&arrangement->parts[part]);
    return bytes;
}
