#include "pipeline/shell_scanner.h"

#include <ctype.h>
#include <string.h>

static size_t take_delimiter(struct shell_scanner *scanner, const char *text) {
    const char *word = text + 2 + (text[2] == '-');
    word += strspn(word, " \t");
    size_t quotes = strspn(word, "'\"\\");
    scanner->document_is_literal = quotes > 0;
    scanner->delimiter = (struct span){word + quotes, strcspn(word + quotes, "'\" \t\n;&|<>()")};
    const char *end = word + quotes + scanner->delimiter.size;
    return (size_t)(end - text) + (quotes && *end == *word);
}

static size_t step_in_document(struct shell_scanner *scanner, const char *text) {
    const char *line = text + strspn(text, "\t");
    if (scanner->previous != '\n' ||
        !span_equals((struct span){line, strcspn(line, "\n")}, scanner->delimiter))
        return 1;
    scanner->in_document = false;
    scanner->delimiter = (struct span){0};
    return strcspn(text, "\n");
}

/* Quotes start anew inside $( ). */
static void open_parenthesis(struct shell_scanner *scanner) {
    if (scanner->depth < SHELL_MAX_NESTING)
        scanner->outer_quotes[scanner->depth++] = scanner->quote;
    if (scanner->previous == '(' && !scanner->arithmetic_depth)
        scanner->arithmetic_depth = scanner->depth;
    scanner->quote = 0;
}

static void close_parenthesis(struct shell_scanner *scanner) {
    if (scanner->depth == scanner->arithmetic_depth)
        scanner->arithmetic_depth = 0;
    if (scanner->depth)
        scanner->quote = scanner->outer_quotes[--scanner->depth];
}

static size_t step_unquoted(struct shell_scanner *scanner, const char *text) {
    if (*text == '<' && text[1] == '<' && !scanner->arithmetic_depth)
        return take_delimiter(scanner, text);
    if (*text == '"' || *text == '\'')
        scanner->quote = *text;
    else if (*text == '(')
        open_parenthesis(scanner);
    else if (*text == ')')
        close_parenthesis(scanner);
    else if (*text == '#')
        scanner->in_comment = !scanner->previous || isspace((unsigned char)scanner->previous);
    else if (*text == '\n')
        scanner->in_document = scanner->delimiter.size > 0;
    return 1;
}

static size_t step(struct shell_scanner *scanner, const char *text) {
    if (scanner->in_document)
        return step_in_document(scanner, text);
    if ((scanner->in_comment &= *text != '\n'))
        return 1;
    if (*text == '\\' && text[1] && scanner->quote != '\'')
        return 2;
    if (!scanner->quote)
        return step_unquoted(scanner, text);
    if (*text == scanner->quote)
        scanner->quote = 0;
    else if (*text == '(' && scanner->previous == '$' && scanner->quote == '"')
        open_parenthesis(scanner);
    return 1;
}

size_t shell_scanner_step(struct shell_scanner *scanner, const char *text) {
    size_t length = step(scanner, text);
    scanner->previous = text[length - 1];
    return length;
}

enum shell_place shell_scanner_place(const struct shell_scanner *scanner) {
    if (scanner->in_document)
        return scanner->document_is_literal ? SHELL_LITERAL_DOCUMENT : SHELL_DOCUMENT;
    return scanner->quote == '\'' ? SHELL_SINGLE_QUOTES : SHELL_WORD;
}
