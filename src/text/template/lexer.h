/* Cuts a template into lexemes, and drops comments and the white space that Jinja drops under
 * trim_blocks and lstrip_blocks. */
#ifndef PARE_TEXT_TEMPLATE_LEXER_H
#define PARE_TEXT_TEMPLATE_LEXER_H

#include "text/template/value.h"

enum lexeme_kind {
    LEXEME_END,
    LEXEME_TEXT, /* outside the tags */
    LEXEME_NAME,
    LEXEME_LITERAL,
    LEXEME_SYMBOL, /* an operator, a bracket, or one of {{ }} {% %} */
};

struct lexeme {
    enum lexeme_kind kind;
    int line;
    struct span text;
    struct value literal;
};

struct lexemes {
    struct lexeme *items; /* the last is LEXEME_END */
    size_t count, capacity;
};

/* Their texts are kept in `arena`. *line tells where it failed. */
pare_status lexemes_read(struct lexemes *lexemes, int *line, struct arena *arena,
                         struct span source);

/* Each reads the literal that starts `text`, which ends in a zero, and gives its size. */
pare_status literal_read_string(struct value *string, size_t *size, struct arena *arena,
                                struct span text);
pare_status literal_read_number(struct value *number, size_t *size, const char *text,
                                bool whole_only);

/* strtod, whatever the program's locale. */
double real_from_text(const char *text, char **end);

#endif
