#include "text/template/lexer.h"

#include <ctype.h>

#include "base/utf8.h"
#include "text/template/characters.h"

struct lexer {
    struct lexemes *lexemes;
    struct arena *arena;
    const char *source;
    struct span rest; /* a zero follows it */
    int line;
};

static void advance(struct lexer *lexer, size_t size) {
    for (size_t i = 0; i < size; i++)
        lexer->line += lexer->rest.text[i] == '\n';
    lexer->rest = span_slice(lexer->rest, size, lexer->rest.size);
}

static void skip_blanks(struct lexer *lexer) {
    advance(lexer, lexer->rest.size - strip_start(lexer->rest, NULL).size);
}

static bool skip(struct lexer *lexer, const char *text) {
    bool found = span_starts_with(lexer->rest, span_of(text));
    advance(lexer, found ? strlen(text) : 0);
    return found;
}

static pare_status emit(struct lexer *lexer, enum lexeme_kind kind, struct span text,
                        struct value literal) {
    struct lexemes *lexemes = lexer->lexemes;
    TRY(RESERVE(lexemes->items, lexemes->capacity, lexemes->count + 1));
    lexemes->items[lexemes->count++] = (struct lexeme){kind, lexer->line, text, literal};
    return PARE_OK;
}

/* Passes `closer` if it comes next, with the sign before it and the white space that it drops. */
static bool skip_closer(struct lexer *lexer, const char *closer) {
    bool is_print = closer[0] == '}';
    char sign = lexer->rest.text[0];
    bool is_signed = sign == '-' || (sign == '+' && !is_print);
    if (strncmp(lexer->rest.text + is_signed, closer, 2) != 0)
        return false;
    advance(lexer, 2 + (size_t)is_signed);
    if (sign == '-')
        skip_blanks(lexer);
    else if (!is_signed && !is_print)
        skip(lexer, "\n");
    return true;
}

static void skip_opener(struct lexer *lexer) {
    advance(lexer, 2);
    if (!skip(lexer, "-"))
        skip(lexer, "+");
}

/* Emits the next `size` bytes, less the white space that the tag after them drops. */
static pare_status read_text(struct lexer *lexer, size_t size) {
    struct span text = span_slice(lexer->rest, 0, size);
    const char *tag = text.text + size;
    if (size < lexer->rest.size && tag[2] == '-') {
        text = strip_end(text, NULL);
    } else if (size < lexer->rest.size && tag[2] != '+' && tag[1] != '{') {
        const char *newline = memrchr(text.text, '\n', size);
        size_t line = newline ? (size_t)(newline + 1 - text.text) : 0;
        bool starts_line = newline || text.text == lexer->source || text.text[-1] == '\n';
        if (starts_line && !strip_start(span_slice(text, line, size), NULL).size)
            text.size = line;
    }
    if (text.size)
        TRY(emit(lexer, LEXEME_TEXT, text, string_value(text)));
    advance(lexer, size);
    return PARE_OK;
}

static pare_status read_comment(struct lexer *lexer) {
    skip_opener(lexer);
    const char *start = lexer->rest.text, *end = memmem(start, lexer->rest.size, "#}", 2);
    if (!end)
        return fail(PARE_BAD_INPUT, "a comment is never closed");
    advance(lexer, (size_t)(end - start) - (end > start && (end[-1] == '-' || end[-1] == '+')));
    skip_closer(lexer, "#}");
    return PARE_OK;
}

/* Passes the start of a tag and the `word` in it. */
static bool skip_tag_of(struct lexer *lexer, const char *word) {
    if (!span_starts_with(lexer->rest, SPAN("{%")))
        return false;
    skip_opener(lexer);
    skip_blanks(lexer);
    bool found = skip(lexer, word);
    skip_blanks(lexer);
    return found;
}

/* Leaves the lexer where it is unless {% raw %} comes next. */
static pare_status read_raw(struct lexer *lexer, bool *found) {
    struct lexer inside = *lexer;
    *found = skip_tag_of(&inside, "raw") && inside.rest.text[0] != '+' &&
             (skip(&inside, "%}") || skip_closer(&inside, "%}"));
    for (struct lexer at = inside; *found && at.rest.size; advance(&at, 1)) {
        struct lexer after = at;
        if (skip_tag_of(&after, "endraw") && skip_closer(&after, "%}")) {
            *lexer = after;
            return read_text(&inside, inside.rest.size - at.rest.size);
        }
    }
    return *found ? fail(PARE_BAD_INPUT, "{%% raw %%} is never closed") : PARE_OK;
}

static size_t symbol_size(const char *text) {
    static const char *const pairs[] = {"//", "**", "==", "!=", "<=", ">="};
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        if (strncmp(text, pairs[i], 2) == 0)
            return 2;
    return text[0] && strchr("+-*/%~()[]{}<>=.:|,", text[0]);
}

static pare_status read_word(struct lexer *lexer, int *open_brackets) {
    const char *text = lexer->rest.text;
    enum lexeme_kind kind = LEXEME_LITERAL;
    struct value literal = {0};
    size_t size = 0;
    if (text[0] == '"' || text[0] == '\'') {
        TRY(literal_read_string(&literal, &size, lexer->arena, lexer->rest));
    } else if (isdigit((uint8_t)text[0])) {
        TRY(literal_read_number(&literal, &size, text, text[-1] == '.')); /* as in pairs.0.1 */
    } else if ((size = symbol_size(text))) {
        kind = LEXEME_SYMBOL;
        *open_brackets += (strchr("([{", text[0]) != NULL) - (strchr(")]}", text[0]) != NULL);
    } else {
        kind = LEXEME_NAME;
        while ((uint8_t)text[size] < 0x80 && (isalnum((uint8_t)text[size]) || text[size] == '_'))
            size++;
    }
    if (!size)
        return fail(PARE_BAD_INPUT, "unexpected \"%.*s\"", (int)character_size(text[0]), text);
    TRY(emit(lexer, kind, (struct span){text, size}, literal));
    advance(lexer, size);
    return PARE_OK;
}

static pare_status read_tag(struct lexer *lexer) {
    const char *closer = lexer->rest.text[1] == '{' ? "}}" : "%}";
    int first_line = lexer->line, open_brackets = 0;
    TRY(emit(lexer, LEXEME_SYMBOL, span_slice(lexer->rest, 0, 2), NONE_VALUE));
    skip_opener(lexer);
    for (skip_blanks(lexer); lexer->rest.size; skip_blanks(lexer)) {
        struct lexer before = *lexer;
        if (open_brackets <= 0 && skip_closer(lexer, closer))
            return emit(&before, LEXEME_SYMBOL, span_of(closer), NONE_VALUE);
        TRY(read_word(lexer, &open_brackets));
    }
    lexer->line = first_line;
    return fail(PARE_BAD_INPUT, "%s is never closed", open_brackets > 0 ? "a bracket" : "a tag");
}

static pare_status read_all(struct lexer *lexer) {
    for (;;) {
        const char *text = lexer->rest.text;
        size_t size = 0;
        while (size < lexer->rest.size &&
               !(text[size] == '{' && text[size + 1] && strchr("{%#", text[size + 1])))
            size++;
        TRY(read_text(lexer, size));
        if (!lexer->rest.size)
            return emit(lexer, LEXEME_END, SPAN(""), NONE_VALUE);
        bool was_raw;
        TRY(read_raw(lexer, &was_raw));
        if (!was_raw)
            TRY(lexer->rest.text[1] == '#' ? read_comment(lexer) : read_tag(lexer));
    }
}

pare_status lexemes_read(struct lexemes *lexemes, int *line, struct arena *arena,
                         struct span source) {
    /* Jinja reads every line end as \n, and drops the last. */
    char *copy;
    size_t size = 0;
    TRY(ARENA_ALLOC(arena, copy, source.size + 1));
    for (size_t at = 0; at < source.size; at++) {
        if (source.text[at] == '\r')
            copy[size++] = '\n';
        else if (source.text[at] != '\n' || !at || source.text[at - 1] != '\r')
            copy[size++] = source.text[at];
    }
    if (size && copy[size - 1] == '\n')
        copy[--size] = '\0';

    struct lexer lexer = {lexemes, arena, copy, {copy, size}, 1};
    size_t valid = utf8_valid_prefix(copy, size);
    advance(&lexer, valid < size ? valid : 0);
    pare_status status = valid < size ? fail(PARE_BAD_INPUT, "not valid UTF-8") : read_all(&lexer);
    *line = lexer.line;
    return status;
}
