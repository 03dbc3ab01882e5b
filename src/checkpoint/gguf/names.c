#include "checkpoint/gguf/names.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define LAYERS ".layers."
#define BLOCKS "blk."

static const char *last_part(const char *name) {
    const char *dot = strrchr(name, '.');
    return dot ? dot + 1 : name;
}

/* What follows the number and the dot at the start of `text`; empty if there are none. */
static const char *after_number(const char *text, size_t *number) {
    size_t digits = strspn(text, "0123456789");
    if (!digits || digits > 6 || text[digits] != '.' || (text[0] == '0' && digits > 1))
        return "";
    *number = strtoul(text, NULL, 10);
    return text + digits + 1;
}

/* What a name has besides one side of a spelling: nothing, or a dot and a part. NULL if they
 * differ. */
static const char *beyond(const char *name, const char *pattern, unsigned form, size_t *expert) {
    size_t length = strcspn(pattern, "#");
    if (strncmp(name, pattern, length) != 0)
        return NULL;
    name += length;
    if (pattern[length])
        return beyond(after_number(name, expert), pattern + length + strlen("#."), form, expert);
    return (form & FORM_OWN_PART ? !*name : *name == '.' && !strchr(name + 1, '.')) ? name : NULL;
}

/* Sets the spelling and the expert, and gives what lies beyond. */
static const char *find_spelling(struct place *place, const struct spelling *const *lists,
                                 const char *name, bool is_in_file) {
    for (; *lists; lists++)
        for (const struct spelling *at = *lists; at->module; at++) {
            const char *rest =
                beyond(name, is_in_file ? at->stem : at->module, at->form, &place->expert);
            if (rest) {
                place->spelling = at;
                place->is_stacked = strchr(at->module, '#');
                return rest;
            }
        }
    return NULL;
}

/* Multimodal wrappers put words of their own before the names. */
struct place place_of(const struct architecture *architecture, const char *module,
                      const char *part) {
    struct place place = {0};
    char name[PATH_MAX];
    size_t layer = 0;
    const char *layers = strstr(module, LAYERS);
    for (const struct spelling *at = architecture->ends; !layers && at->module; at++)
        if (strcmp(last_part(module), last_part(at->module)) == 0) {
            place.spelling = at;
            snprintf(place.name, sizeof place.name, "%s.%.12s", at->stem, part);
        }
    if (!layers)
        return place;
    snprintf(name, sizeof name, "%s.%s", after_number(layers + strlen(LAYERS), &layer), part);
    const char *rest = find_spelling(&place, architecture->within_layer, name, false);
    if (rest)
        snprintf(place.name, sizeof place.name, BLOCKS "%zu.%s%.13s", layer, place.spelling->stem,
                 rest);
    return place;
}

struct place place_named(char name[static PATH_MAX], const struct architecture *architecture,
                         const char *in_file, size_t expert) {
    struct place place = {.expert = expert};
    size_t layer = 0;
    bool in_layer = strncmp(in_file, BLOCKS, strlen(BLOCKS)) == 0;
    const char *rest =
        in_layer ? find_spelling(&place, architecture->within_layer,
                                 after_number(in_file + strlen(BLOCKS), &layer), true)
                 : find_spelling(&place, (const struct spelling *[]){architecture->ends, NULL},
                                 in_file, true);
    const char *module = rest ? place.spelling->module : "", *mark = strchr(module, '#');
    if (mark)
        snprintf(name, PATH_MAX, "%s%zu.%.*s%zu%s%s", architecture->layers, layer,
                 (int)(mark - module), module, expert, mark + 1, rest);
    else if (in_layer && rest)
        snprintf(name, PATH_MAX, "%s%zu.%s%s", architecture->layers, layer, module, rest);
    else
        snprintf(name, PATH_MAX, "%s%s", module, rest ? rest : "");
    return place;
}

struct reordering reordering_of(const struct geometry *g, const struct spelling *spelling,
                                size_t columns) {
    enum order order = spelling->order;
    if (order == ORDER_ROTATED && g->architecture->interleaves)
        return (struct reordering){0, columns, 2, g->head_size / 2};
    if (order <= ORDER_ROTATED || !g->architecture->tiles || g->heads == g->groups ||
        g->groups == 1)
        return (struct reordering){0};
    size_t unit =
        (order == ORDER_HEADS ? 1 : g->key_size) * (order == ORDER_VALUE_COLUMNS ? 1 : columns);
    return (struct reordering){order == ORDER_CONVOLVED ? 2 * g->groups * unit : 0, unit, g->groups,
                               g->heads / g->groups};
}

size_t reordered(size_t *together, struct reordering r, size_t index) {
    if (!r.unit || index < r.start) {
        *together = r.unit ? r.start - index : SIZE_MAX;
        return index;
    }
    size_t run = (index - r.start) / r.unit, within = (index - r.start) % r.unit;
    size_t cell = run % (r.outer * r.inner);
    *together = r.unit - within;
    return r.start + (run - cell + cell % r.inner * r.outer + cell / r.inner) * r.unit + within;
}

bool reordering_fits(struct reordering r, size_t count, const struct ggml_type *type) {
    return !r.unit ||
           (r.unit % type->values == 0 && count >= r.start && (count - r.start) % r.unit == 0 &&
            (count - r.start) / r.unit % (r.outer * r.inner) == 0);
}

bool form_changes_values(const struct geometry *g, const struct spelling *spelling) {
    return spelling->form & FORM_RATES ||
           (spelling->form & FORM_GAINS && g->architecture->offsets_gains);
}

float value_in_file(const struct geometry *g, const struct spelling *spelling, float value) {
    if (spelling->form & FORM_RATES)
        return -expf(value);
    return (value + 1) * (spelling->form & FORM_QUERIES ? g->query_gain : 1);
}

float value_from_file(const struct spelling *spelling, float value) {
    return spelling->form & FORM_RATES ? logf(-value) : value - 1;
}
