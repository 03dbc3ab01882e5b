#include "model/opaque.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/glob.h"
#include "base/report.h"
#include "checkpoint/convention.h"
#include "model/config.h"
#include "model/family.h"

#define NAMES(...)                                                                                 \
    ((pare_names){(const char *const[]){__VA_ARGS__}, COUNT_OF(((const char *[]){__VA_ARGS__}))})

/* Towers and draft heads. */
#define BESIDE_THE_MODEL                                                                           \
    NAMES("*vision*", "*visual*", "*audio*", "*projector*", "mtp[._]*", "*.mtp[._]*", "*nextn*")

/* Routers, and matrices that are small and sensitive or that a runtime reads directly. */
#define LEFT_DENSE                                                                                 \
    NAMES("*router*", "*.gate", "*.gate.*", "*.shared_expert_gate", "*conv1d*", "*.proj_out",      \
          "*.in_proj_[ab]", "*.in_proj_ba", "*.x_proj", "*.dt_proj", "*.weights_proj", "*embed*",  \
          "*norm*", "*_bias", "*.altup.*")

#define EMBEDDINGS                                                                                 \
    NAMES("embed_tokens", "embeddings", "embedding", "word_embeddings", "tok_embeddings", "wte",   \
          "embed_in", "embed")
#define HEADS NAMES("lm_head", "embed_out", "output_layer", "output", "head")

static const char *const fused[][MAX_GROUP] = {
    {"q_proj", "k_proj", "v_proj"},     {"wq", "wk", "wv"},
    {"gate_proj", "up_proj"},           {"w1", "w3"},
    {"q_a_proj", "kv_a_proj_with_mqa"}, {"in_proj_qkv", "in_proj_z"},
};

/* A module that holds a matrix. */
struct module {
    const char *name, *leaf;
    size_t rows, columns;
    size_t layer; /* the first number in its name; SIZE_MAX if there is none */
    size_t stem;  /* the length of what comes before that number */
    bool taken;
};

struct survey {
    struct builder builder;
    struct module *modules; /* in natural order */
    size_t count;
    const struct module *embedding, *head;
    size_t stated_layers;
    const struct module *stack; /* one of the language model's layers; NULL until that is known */
};

static void find_number(struct module *module) {
    const char *dot = strchr(module->name, '.');
    while (dot && !isdigit((unsigned char)dot[1]))
        dot = strchr(dot + 1, '.');
    module->layer = dot ? size_min(strtoull(dot + 1, NULL, 10), CONFIG_MAX_SIZE) : SIZE_MAX;
    module->stem = dot ? (size_t)(dot - module->name) : 0;
}

static int by_name(const void *a, const void *b) {
    return strverscmp(((const struct module *)a)->name, ((const struct module *)b)->name);
}

static pare_status list_modules(struct survey *survey) {
    struct model *model = survey->builder.model;
    size_t count;
    const struct tensor *tensors = tensor_set_all(model->checkpoint.tensors, &count);
    TRY(ARENA_ALLOC(&model->arena, survey->modules, count));
    for (size_t i = 0; i < count; i++) {
        const char *name = tensors[i].name, *dot = strrchr(name, '.');
        struct module *module = &survey->modules[survey->count];
        if (!dot || tensors[i].rank != 2 || dot - name >= PATH_MAX)
            continue;
        TRY(ARENA_PRINTF(&model->arena, module->name, "%.*s", (int)(dot - name), name));
        if (checkpoint_weights(&model->checkpoint, module->name) != &tensors[i] ||
            !checkpoint_measure(&model->checkpoint, module->name, &module->rows, &module->columns))
            continue;
        dot = strrchr(module->name, '.');
        module->leaf = dot ? dot + 1 : module->name;
        find_number(module);
        survey->count++;
    }
    qsort(survey->modules, survey->count, sizeof *survey->modules, by_name);
    return PARE_OK;
}

static const struct module *find_end(struct survey *survey, pare_names leaves) {
    for (struct module *at = survey->modules; at < survey->modules + survey->count; at++)
        if (at->layer == SIZE_MAX && matches_any(leaves, at->leaf) &&
            !matches_any(BESIDE_THE_MODEL, at->name)) {
            at->taken = true;
            return at;
        }
    return NULL;
}

/* Whether two names agree up to their layers' numbers. */
static bool same_stack(const struct module *a, const struct module *b) {
    return a->stem == b->stem && strncmp(a->name, b->name, a->stem) == 0;
}

/* A layer beyond the stated number is a draft head, as in DeepSeek. */
static bool is_candidate(const struct survey *survey, const struct module *module) {
    return !module->taken && module->layer < survey->stated_layers &&
           (!survey->stack || same_stack(module, survey->stack)) &&
           !matches_any(BESIDE_THE_MODEL, module->name) && !matches_any(LEFT_DENSE, module->name);
}

/* Towers go by many names. The language model has the most weights that meet its stream. */
static const struct module *find_stack(const struct survey *survey) {
    const struct module *best = NULL, *current = NULL;
    uint64_t most = 0, sum = 0;
    for (const struct module *at = survey->modules; at < survey->modules + survey->count; at++) {
        if (!is_candidate(survey, at))
            continue;
        if (!current || !same_stack(at, current)) {
            current = at;
            sum = 0;
        }
        sum +=
            at->rows == survey->builder.model->width || at->columns == survey->builder.model->width
                ? at->rows * at->columns
                : 1;
        best = sum > most ? current : best;
        most = sum > most ? sum : most;
    }
    return best;
}

static struct module *find_sibling(const struct survey *survey, const struct module *module,
                                   const char *leaf) {
    char name[PATH_MAX];
    snprintf(name, sizeof name, "%.*s%s", (int)(module->leaf - module->name), module->name, leaf);
    struct module *found = bsearch(&(struct module){.name = name}, survey->modules, survey->count,
                                   sizeof *found, by_name);
    return found && is_candidate(survey, found) && found->columns == module->columns ? found : NULL;
}

static size_t gather_group(struct module **group, const struct survey *survey,
                           struct module *module) {
    for (size_t i = 0; i < COUNT_OF(fused); i++) {
        size_t count = 0;
        bool belongs = false;
        for (const char *const *leaf = fused[i]; *leaf; leaf++)
            belongs |= strcmp(*leaf, module->leaf) == 0;
        for (const char *const *leaf = fused[i]; belongs && *leaf; leaf++)
            if ((group[count] = find_sibling(survey, module, *leaf)))
                count++;
        if (count)
            return count;
    }
    group[0] = module;
    return 1;
}

static enum layer_role role_of(const struct module *module) {
    return strcmp(module->leaf, "k_proj") == 0   ? ROLE_KEYS
           : strcmp(module->leaf, "v_proj") == 0 ? ROLE_VALUES
                                                 : ROLE_PLAIN;
}

static pare_status add_group(struct survey *survey, struct module *first) {
    struct model *model = survey->builder.model;
    struct module *group[MAX_GROUP];
    size_t count = gather_group(group, survey, first);
    const char *parent;
    TRY(ARENA_PRINTF(&model->arena, parent, "%.*s", (int)(first->leaf - first->name - 1),
                     first->name));
    struct block *block = builder_add_block(&survey->builder, NULL, parent);
    if (!block)
        return PARE_NO_MEMORY;
    TRY(ARENA_ALLOC(&model->arena, block->linears, block->linear_count = count));
    for (size_t i = 0; i < count; i++) {
        group[i]->taken = true;
        TRY(builder_linear(&survey->builder, &block->linears[i], parent, group[i]->leaf,
                           (struct linear_shape){group[i]->rows, group[i]->columns, false, i > 0,
                                                 role_of(group[i])}));
    }
    model->layers = size_max(model->layers, first->layer + 1);
    return PARE_OK;
}

/* One that passes through must still be decoded, if the source has it quantized. */
static pare_status add_bystander(struct checkpoint *checkpoint, const struct module *module) {
    enum format format;
    if (!checkpoint->convention ||
        format_from_dense_dtype(&format, checkpoint_weights(checkpoint, module->name)->dtype))
        return PARE_OK;
    TRY(RESERVE(checkpoint->bystanders, checkpoint->bystander_capacity,
                checkpoint->bystander_count + 1));
    struct stored_linear *layer = &checkpoint->bystanders[checkpoint->bystander_count++];
    *layer = (struct stored_linear){module->name,
                                    .weights = {.rows = module->rows, .columns = module->columns}};
    return checkpoint_linear(checkpoint, layer);
}

static pare_status read_config(struct survey *survey) {
    struct model *model = survey->builder.model;
    const json_t *config = survey->builder.config;
    model->family = json_text(json_field(config, "model_type"));
    if (matches_any(NAMES("gpt2", "openai-gpt", "imagegpt"), model->family))
        return fail(
            PARE_UNSUPPORTED,
            "the model_type '%s' stores its layers turned, and runtimes do not quantize them",
            model->family);
    /* These only guide and inform, so a family may give them another meaning. */
    json_int_t layers = json_integer_value(json_field(config, "num_hidden_layers"));
    json_int_t context = json_integer_value(json_field(config, "max_position_embeddings"));
    survey->stated_layers = layers > 0 ? (size_t)layers : SIZE_MAX;
    model->context = context > 0 ? (size_t)context : 0;
    return PARE_OK;
}

static pare_status add_ends(struct survey *survey) {
    const struct module *embedding = survey->embedding, *head = survey->head;
    const json_t *outer = survey->builder.model->checkpoint.config;
    bool wrapped = strncmp(embedding->name, "language_model.", strlen("language_model.")) == 0;
    const json_t *tie = json_field(outer, "tie_word_embeddings");
    const json_t *inner_tie = json_field(survey->builder.config, "tie_word_embeddings");
    bool tied = json_is_true(tie) || json_is_true(inner_tie);
    survey->builder.model->hides_head = !head && !tied && (tie || inner_tie);
    struct model_ends ends = {
        .embedding = embedding->name,
        .head = head      ? head->name
                : wrapped ? "language_model.lm_head"
                          : "lm_head",
        .tied = !head || tied,
        .head_rows = head ? head->rows : 0,
    };
    return builder_finish(&survey->builder, &ends);
}

/* The weights of the tensors that nothing has claimed. */
static uint64_t passed_weights(const struct checkpoint *checkpoint) {
    size_t count;
    const struct tensor *tensors = tensor_set_all(checkpoint->tensors, &count);
    uint64_t sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += checkpoint->claimed[i] ? 0 : tensors[i].elements;
    for (size_t i = 0; i < checkpoint->bystander_count; i++)
        sum += checkpoint->bystanders[i].weights.rows * checkpoint->bystanders[i].weights.columns;
    return sum;
}

static void report_lost_cache(struct model *model, const pare_reporter *reporter) {
    bool lost = !format_is_dense(model->checkpoint.cache.keys);
    for (size_t i = 0; i < model->linear_count; i++)
        lost &= model->linears[i]->stored.role != ROLE_KEYS;
    if (lost)
        convention_ignore_cache(&model->checkpoint, "no layer is named k_proj", reporter);
}

pare_status opaque_build(struct model *model, const pare_reporter *reporter) {
    struct survey survey = {
        .builder = {model, language_config(model->checkpoint.config), .reporter = reporter}};
    TRY(within_config(&survey.builder, read_config(&survey)));
    TRY(list_modules(&survey));
    survey.embedding = find_end(&survey, EMBEDDINGS);
    survey.head = find_end(&survey, HEADS);
    model->vocabulary = survey.embedding ? survey.embedding->rows : 0;
    model->width = survey.embedding ? survey.embedding->columns : 0;
    survey.stack = find_stack(&survey);
    for (size_t i = 0; i < survey.count; i++)
        if (is_candidate(&survey, &survey.modules[i]))
            TRY(add_group(&survey, &survey.modules[i]));
    if (!survey.embedding || !model->block_count)
        return fail(PARE_UNSUPPORTED,
                    "%s: the model_type '%s' is not supported, and its tensors show no %s, as "
                    "those of a language model would",
                    model->checkpoint.name, model->family,
                    survey.embedding ? "numbered linear layers" : "embedding");
    TRY(add_ends(&survey));
    for (size_t i = 0; i < survey.count; i++)
        if (!survey.modules[i].taken)
            TRY(add_bystander(&model->checkpoint, &survey.modules[i]));
    model->parameters += passed_weights(&model->checkpoint);
    report_lost_cache(model, reporter);
    return PARE_OK;
}

pare_status opaque_find_bystanders(struct model *model) {
    struct checkpoint *checkpoint = &model->checkpoint;
    struct survey survey = {.builder = {.model = model}};
    size_t count;
    const struct tensor *tensors = tensor_set_all(checkpoint->tensors, &count);
    if (checkpoint->convention)
        TRY(list_modules(&survey));
    for (const struct module *at = survey.modules; at && at < survey.modules + survey.count; at++)
        if (!checkpoint->claimed[checkpoint_weights(checkpoint, at->name) - tensors])
            TRY(add_bystander(checkpoint, at));
    return PARE_OK;
}

enum format opaque_dense_format(const struct model *model) {
    size_t count;
    const struct tensor *tensors = tensor_set_all(model->checkpoint.tensors, &count);
    enum format format = FORMAT_BF16;
    for (size_t i = 0; i < count; i++)
        if (strstr(tensors[i].name, "norm") && format_from_dense_dtype(&format, tensors[i].dtype))
            break;
    return format;
}

void opaque_report_passed(const struct model *model, const pare_reporter *reporter) {
    uint64_t passed = model_can_run(model) ? 0 : passed_weights(&model->checkpoint);
    if (passed > model->parameters / 2)
        report(reporter, PARE_WARNING,
               "%.0f%% of the weights of %s stay dense: towers, draft heads and experts that are "
               "stacked in one tensor only pass through",
               100 * (double)passed / (double)model->parameters, model->checkpoint.name);
}
