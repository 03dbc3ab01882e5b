#include "text/template/characters.h"

#include <utf8proc.h>

enum {
    SHARP_S = 0xDF,
    DOTTED_CAPITAL_I = 0x130,
    CAPITAL_SIGMA = 0x3A3,
    FINAL_SIGMA = 0x3C2,
    FIRST_LIGATURE = 0xFB00,
};

size_t characters_count(struct span text) {
    size_t count = 0;
    for (size_t at = 0; at < text.size; at++)
        count += (text.text[at] & 0xC0) != 0x80;
    return count;
}

size_t characters_skip(struct span text, size_t count) {
    size_t at = 0;
    for (; count && at < text.size; count--)
        at += character_size(text.text[at]);
    return at;
}

bool character_is_blank(int32_t point) {
    if (point < 0x80)
        return (point >= '\t' && point <= '\r') || (point >= 0x1C && point <= ' ');
    return point == 0x85 || utf8proc_category_string(point)[0] == 'Z';
}

bool character_is_printable(int32_t point) {
    if (point < 0x80)
        return point >= ' ' && point != 0x7F;
    return !strchr("CZ", utf8proc_category_string(point)[0]);
}

static bool is_in_set(const char *character, const struct span *set) {
    return set ? memmem(set->text, set->size, character, character_size(*character)) != NULL
               : character_is_blank(character_at(character));
}

struct span strip_start(struct span text, const struct span *set) {
    while (text.size && is_in_set(text.text, set))
        text = span_slice(text, character_size(text.text[0]), text.size);
    return text;
}

struct span strip_end(struct span text, const struct span *set) {
    while (text.size && is_in_set(text.text + character_before(text.text, text.size), set))
        text.size = character_before(text.text, text.size);
    return text;
}

struct span take_line(struct span *text) {
    const struct span ends = SPAN("\n\v\f\r\x1C\x1D\x1E\xC2\x85\u2028\u2029");
    struct span line = {text->text, 0};
    while (line.size < text->size && !is_in_set(text->text + line.size, &ends))
        line.size += character_size(text->text[line.size]);
    struct span rest = span_slice(*text, line.size, text->size);
    size_t end = characters_skip(rest, span_starts_with(rest, SPAN("\r\n")) ? 2 : 1);
    *text = span_slice(rest, end, rest.size);
    return line;
}

static bool is_cased(int32_t point) {
    /* Unicode's Other_Lowercase and Other_Uppercase, where they have no counterpart. */
    static const int32_t others[][2] = {
        {0xAA, 0xAA},       {0xBA, 0xBA},       {0x2B0, 0x2B8},     {0x2C0, 0x2C1},
        {0x2E0, 0x2E4},     {0x37A, 0x37A},     {0x1D2C, 0x1DBF},   {0x2071, 0x2071},
        {0x207F, 0x207F},   {0x2090, 0x209C},   {0x2C7C, 0x2C7D},   {0xA69C, 0xA69D},
        {0xA770, 0xA770},   {0xA7F8, 0xA7F9},   {0xAB5C, 0xAB5F},   {0x10780, 0x10780},
        {0x10783, 0x107BA}, {0x1F130, 0x1F149}, {0x1F150, 0x1F169}, {0x1F170, 0x1F189},
    };
    for (size_t i = 0; i < COUNT_OF(others) && point >= others[i][0]; i++)
        if (point <= others[i][1])
            return true;
    utf8proc_category_t category = utf8proc_category(point);
    return category == UTF8PROC_CATEGORY_LU || category == UTF8PROC_CATEGORY_LL ||
           category == UTF8PROC_CATEGORY_LT || utf8proc_tolower(point) != utf8proc_toupper(point);
}

static bool is_case_ignorable(const char *character) {
    const struct span within_words = SPAN(
        "'.:\u00B7\u0387\u055F\u05F4\u2018\u2019\u2024\u2027\uFE13\uFE52\uFE55\uFF07\uFF0E\uFF1A");
    return strstr("Mn Me Cf Lm Sk", utf8proc_category_string(character_at(character))) ||
           is_in_set(character, &within_words);
}

/* Whether the character at `at` has a letter before it and none after. */
static bool ends_word(struct span text, size_t at) {
    size_t before = at, after = at + character_size(text.text[at]);
    while (before && is_case_ignorable(text.text + character_before(text.text, before)))
        before = character_before(text.text, before);
    while (after < text.size && is_case_ignorable(text.text + after))
        after += character_size(text.text[after]);
    return before && is_cased(character_ending_at(text.text, before)) &&
           (after == text.size || !is_cased(character_at(text.text + after)));
}

static pare_status write_lower(struct machine *machine, struct span text, size_t at) {
    int32_t point = character_at(text.text + at);
    if (point == DOTTED_CAPITAL_I)
        return machine_write(machine, SPAN("i\u0307"));
    bool is_final = point == CAPITAL_SIGMA && ends_word(text, at);
    return machine_write_character(machine, is_final ? FINAL_SIGMA : utf8proc_tolower(point));
}

/* A small letter that folds to several also has several capitals: sharp s becomes SS. */
static pare_status write_upper(struct machine *machine, int32_t point, bool title) {
    int32_t folded[4];
    utf8proc_ssize_t count = 1;
    if (point >= 0x80 && utf8proc_category(point) != UTF8PROC_CATEGORY_LU)
        count = utf8proc_decompose_char(point, folded, COUNT_OF(folded), UTF8PROC_CASEFOLD, NULL);
    if (count == 1)
        return machine_write_character(machine,
                                       title ? utf8proc_totitle(point) : utf8proc_toupper(point));
    if (title && point != SHARP_S && point < FIRST_LIGATURE)
        return unsupported("the title case of U+%04X", (unsigned)point);
    for (utf8proc_ssize_t i = 0; i < count; i++)
        TRY(machine_write_character(machine, title && i ? folded[i] : utf8proc_toupper(folded[i])));
    return PARE_OK;
}

static bool starts_word(struct span text, size_t at, enum letter_case style) {
    if (!at || style == CASE_CAPITALIZE)
        return !at;
    int32_t before = character_ending_at(text.text, at);
    if (style == CASE_TITLE)
        return !is_cased(before);
    return character_is_blank(before) || (before && before < 0x80 && strchr("-({[<", before));
}

pare_status write_in_case(struct machine *machine, struct span text, enum letter_case style) {
    TRY(machine_spend(machine, text.size));
    size_t seen_from = 0; /* Jinja lowers the rest of a word apart from its first letter */
    for (size_t at = 0; at < text.size; at += character_size(text.text[at])) {
        if (style == CASE_LOWER || (style != CASE_UPPER && !starts_word(text, at, style))) {
            TRY(write_lower(machine, span_slice(text, seen_from, text.size), at - seen_from));
            continue;
        }
        TRY(write_upper(machine, character_at(text.text + at),
                        style == CASE_CAPITALIZE || style == CASE_TITLE));
        if (style == CASE_JINJA_TITLE)
            seen_from = at + character_size(text.text[at]);
    }
    return PARE_OK;
}
