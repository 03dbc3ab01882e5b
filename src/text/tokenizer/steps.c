#include "text/tokenizer/steps.h"

/* The patterns that `tokenizers` has built in. Its digits are those of Unicode 17. */
#define BYTE_LEVEL_WORDS                                                                           \
    SPAN("'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+")
#define DIGIT SPAN("[\\p{N}\\x{11DE0}-\\x{11DE9}\\x{16FF4}-\\x{16FF6}]")

static struct step *add_step(struct steps *steps, struct step step) {
    steps->items[steps->count] = step;
    return &steps->items[steps->count++];
}

static struct step *add_split(struct steps *steps, enum split_behavior behavior) {
    return add_step(steps, (struct step){.kind = STEP_SPLIT, .behavior = behavior});
}

pare_status replace_read(struct step *step, struct arena *arena, const json_t *part) {
    step->kind = STEP_REPLACE;
    TRY(field_text(&step->content, arena, part, "content"));
    return pattern_read(&step->pattern, arena, part);
}

static pare_status read_normalizer_part(struct step *step, struct arena *arena,
                                        const json_t *part) {
    if (part_is(part, "NFC") || part_is(part, "NFD") || part_is(part, "NFKC") ||
        part_is(part, "NFKD")) {
        step->kind = STEP_NORMAL_FORM;
        step->form.compatible = strchr(part_type(part), 'K') != NULL;
        step->form.composed = strchr(part_type(part), 'C') != NULL;
        return PARE_OK;
    }
    if (part_is(part, "Lowercase")) {
        step->kind = STEP_LOWERCASE;
        return PARE_OK;
    }
    if (part_is(part, "Replace"))
        return replace_read(step, arena, part);
    if (part_is(part, "Prepend")) {
        *step = (struct step){.kind = STEP_PREPEND, .prepend = PREPEND_ALWAYS};
        return field_text(&step->content, arena, part, "prepend");
    }
    if (part_is(part, "Strip")) {
        step->kind = STEP_STRIP;
        TRY(field_flag(&step->left, part, "strip_left"));
        return field_flag(&step->right, part, "strip_right");
    }
    return refuse_part(part, "NFC, NFD, NFKC, NFKD, Lowercase, Prepend, Replace and Strip");
}

pare_status normalizer_read(struct steps *steps, struct arena *arena, const json_t *normalizer) {
    struct parts parts;
    TRY(parts_flatten(&parts, normalizer, "normalizers"));
    for (size_t i = 0; i < parts.count; i++)
        TRY(read_normalizer_part(add_step(steps, (struct step){0}), arena, parts.items[i]));
    return PARE_OK;
}

static pare_status add_byte_level(struct steps *steps, const json_t *part) {
    bool prefix_space = true, use_regex = true;
    TRY(field_flag(&prefix_space, part, "add_prefix_space"));
    TRY(field_flag(&use_regex, part, "use_regex"));
    if (prefix_space)
        add_step(steps, (struct step){.kind = STEP_PREPEND,
                                      .content = SPAN(" "),
                                      .prepend = PREPEND_IF_MISSING});
    if (use_regex)
        TRY(pattern_compile(&add_split(steps, MATCH_ISOLATED)->pattern, BYTE_LEVEL_WORDS));
    add_step(steps, (struct step){.kind = STEP_SPELL_BYTES});
    return PARE_OK;
}

pare_status metaspace_read(struct step *prepend, struct arena *arena, const json_t *part) {
    static const char *const schemes[] = {
        [PREPEND_IF_MISSING] = "always",
        [PREPEND_IF_MISSING_AND_FIRST] = "first",
        [PREPEND_NEVER] = "never",
    };
    bool prefix_space = true; /* the spelling of older files */
    TRY(field_flag(&prefix_space, part, "add_prefix_space"));
    int scheme = prefix_space ? PREPEND_IF_MISSING : PREPEND_NEVER;
    TRY(field_choice(&scheme, part, "prepend_scheme", schemes, COUNT_OF(schemes)));
    if (!prefix_space && scheme != PREPEND_NEVER)
        return fail(PARE_BAD_INPUT, "\"add_prefix_space\" and \"prepend_scheme\" disagree");
    *prepend = (struct step){.kind = STEP_PREPEND, .prepend = (enum prepend_when)scheme};
    return field_character(&prepend->content, arena, part, "replacement");
}

static pare_status add_metaspace(struct steps *steps, struct arena *arena, const json_t *part) {
    struct step prepend;
    bool split = true;
    TRY(metaspace_read(&prepend, arena, part));
    TRY(field_flag(&split, part, "split"));
    add_step(steps, (struct step){.kind = STEP_REPLACE,
                                  .pattern.literal = SPAN(" "),
                                  .content = prepend.content});
    add_step(steps, prepend);
    if (split)
        add_split(steps, MATCH_MERGED_WITH_NEXT)->pattern.literal = prepend.content;
    return PARE_OK;
}

static pare_status add_pattern_split(struct steps *steps, struct arena *arena, const json_t *part) {
    static const char *const behaviors[] = {
        [MATCH_REMOVED] = "Removed",
        [MATCH_ISOLATED] = "Isolated",
        [MATCH_MERGED_WITH_PREVIOUS] = "MergedWithPrevious",
        [MATCH_MERGED_WITH_NEXT] = "MergedWithNext",
        [MATCH_CONTIGUOUS] = "Contiguous",
    };
    int behavior = -1;
    TRY(field_choice(&behavior, part, "behavior", behaviors, COUNT_OF(behaviors)));
    if (behavior < 0)
        return fail(PARE_BAD_INPUT, "a Split needs a \"behavior\"");
    struct step *step = add_split(steps, (enum split_behavior)behavior);
    TRY(field_flag(&step->invert, part, "invert"));
    return pattern_read(&step->pattern, arena, part);
}

static pare_status add_pre_tokenizer_part(struct steps *steps, struct arena *arena,
                                          const json_t *part) {
    if (part_is(part, "ByteLevel"))
        return add_byte_level(steps, part);
    if (part_is(part, "Metaspace"))
        return add_metaspace(steps, arena, part);
    if (part_is(part, "Split"))
        return add_pattern_split(steps, arena, part);
    if (part_is(part, "WhitespaceSplit"))
        return pattern_compile(&add_split(steps, MATCH_REMOVED)->pattern, SPAN("\\s+"));
    if (part_is(part, "Digits")) {
        bool individual = false;
        TRY(field_flag(&individual, part, "individual_digits"));
        struct step *step = add_split(steps, individual ? MATCH_ISOLATED : MATCH_CONTIGUOUS);
        return pattern_compile(&step->pattern, DIGIT);
    }
    return refuse_part(part, "ByteLevel, Digits, Metaspace, Split and WhitespaceSplit");
}

pare_status pre_tokenizer_read(struct steps *steps, struct arena *arena,
                               const json_t *pre_tokenizer) {
    struct parts parts;
    TRY(parts_flatten(&parts, pre_tokenizer, "pretokenizers"));
    for (size_t i = 0; i < parts.count; i++)
        TRY(add_pre_tokenizer_part(steps, arena, parts.items[i]));
    return PARE_OK;
}

void steps_free(struct steps *steps) {
    while (steps->count)
        pattern_free(&steps->items[--steps->count].pattern);
}
