/* Recursive descent over Jinja's grammar. */
#ifndef PARE_TEXT_TEMPLATE_PARSER_H
#define PARE_TEXT_TEMPLATE_PARSER_H

#include "text/template/lexer.h"
#include "text/template/syntax.h"

struct parser {
    struct arena *arena;
    const struct lexeme *next;
    int depth;
    bool in_loop;
};

/* Whether a lexeme is this name or symbol. */
bool lexeme_is(const struct lexeme *lexeme, const char *text);

/* These move past what they find. */
bool parser_accept(struct parser *parser, const char *text);
pare_status parser_expect(struct parser *parser, const char *text);
pare_status parser_expect_name(struct parser *parser, struct span *name);

void parser_complain(const struct parser *parser, const char *expected);
#define parser_unexpected(parser, expected) (parser_complain(parser, expected), PARE_BAD_INPUT)

pare_status node_make(struct parser *parser, struct node **node, enum node_kind kind);
void node_adopt(struct node *parent, struct node *child);

/* Replaces *node with a new one, whose first child it becomes. */
pare_status node_wrap(struct parser *parser, struct node **node, enum node_kind kind);

typedef pare_status parse_function(struct parser *parser, struct node **node);

/* Every recursion passes through one of these three, which bound it. */
pare_status parse_nested(struct parser *parser, struct node **node, parse_function *parse);
pare_status parse_child(struct parser *parser, struct node *parent, parse_function *parse);

/* One of what `parse` reads, or with commas a tuple of them. */
pare_status parse_commas(struct parser *parser, struct node **node, parse_function *parse);

parse_function parse_template, parse_expression, parse_operand;
parse_function parse_condition; /* an expression that stops before `if` */
parse_function parse_signed;    /* an operand that stops before filters and tests */

/* Wraps *node in the filter whose name comes next. */
parse_function parse_filter;

#endif
