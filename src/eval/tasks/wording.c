#include "eval/tasks/wording.h"

#include <utf8proc.h>

#include "text/tokenizer/unicode.h"

static bool is_space(int32_t point) {
    const utf8proc_property_t *property = utf8proc_get_property(point);
    return property->category == UTF8PROC_CATEGORY_ZS ||
           property->bidi_class == UTF8PROC_BIDI_CLASS_WS ||
           property->bidi_class == UTF8PROC_BIDI_CLASS_B ||
           property->bidi_class == UTF8PROC_BIDI_CLASS_S;
}

struct span stripped_right(struct span text) {
    while (text.size && is_space(character_ending_at(text.text, text.size)))
        text.size = character_before(text.text, text.size);
    return text;
}

struct span stripped(struct span text) {
    while (text.size && is_space(character_at(text.text)))
        text = span_slice(text, character_size(text.text[0]), text.size);
    return stripped_right(text);
}

size_t character_count(struct span text) {
    size_t count = 0;
    for (size_t at = 0; at < text.size; at += character_size(text.text[at]))
        count++;
    return count;
}

pare_status capitalized(const char **result, const char *text, struct arena *arena) {
    uint8_t *end;
    TRY(ARENA_ALLOC(arena, end, 4 * character_count(span_of(text)) + 1));
    *result = (const char *)end;
    for (const char *at = text; *at; at += character_size(*at))
        end += utf8proc_encode_char(at == text ? utf8proc_totitle(character_at(at))
                                               : utf8proc_tolower(character_at(at)),
                                    end);
    return PARE_OK;
}

/* In place, so `new` is no longer than `old`. */
static void replace_all(char *text, struct span old, struct span new) {
    char *to = text;
    while (*text)
        if (strncmp(text, old.text, old.size) == 0) {
            to = mempcpy(to, new.text, new.size);
            text += old.size;
        } else {
            *to++ = *text++;
        }
    *to = 0;
}

/* A bracket must close on its own line. */
static void remove_bracketed(char *text) {
    char *to = text, *open = NULL;
    for (; *text; text++) {
        *to++ = *text;
        if (*text == ']' && open)
            to = open;
        if (*text == ']' || *text == '\n')
            open = NULL;
        else if (*text == '[' && !open)
            open = to - 1;
    }
    *to = 0;
}

pare_status without_wikihow_tags(const char **result, const char *text, struct arena *arena) {
    struct span core = stripped(span_of(text));
    char *copy;
    TRY(ARENA_PRINTF(arena, copy, "%.*s", (int)core.size, core.text));
    replace_all(copy, SPAN(" [title]"), SPAN(". "));
    remove_bracketed(copy);
    replace_all(copy, SPAN("  "), SPAN(" "));
    *result = copy;
    return PARE_OK;
}
