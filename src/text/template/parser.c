#include "text/template/parser.h"

enum {
    DEEPEST_SYNTAX = 500
};

bool lexeme_is(const struct lexeme *lexeme, const char *text) {
    return (lexeme->kind == LEXEME_NAME || lexeme->kind == LEXEME_SYMBOL) &&
           span_equals(lexeme->text, span_of(text));
}

bool parser_accept(struct parser *parser, const char *text) {
    bool found = lexeme_is(parser->next, text);
    parser->next += found;
    return found;
}

void parser_complain(const struct parser *parser, const char *expected) {
    if (parser->next->kind == LEXEME_END)
        error_set("expected %s, but the template ends", expected);
    else
        error_set("expected %s, not %.*s", expected, SPAN_QUOTED(parser->next->text));
}

pare_status parser_expect(struct parser *parser, const char *text) {
    return parser_accept(parser, text) ? PARE_OK : parser_unexpected(parser, text);
}

pare_status parser_expect_name(struct parser *parser, struct span *name) {
    if (parser->next->kind != LEXEME_NAME)
        return parser_unexpected(parser, "a name");
    *name = parser->next++->text;
    return PARE_OK;
}

static pare_status too_deep(void) {
    return fail(PARE_BAD_INPUT, "tags and operators nest more than %d deep", DEEPEST_SYNTAX);
}

pare_status parse_nested(struct parser *parser, struct node **node, parse_function *parse) {
    if (++parser->depth > DEEPEST_SYNTAX)
        return too_deep();
    TRY(parse(parser, node));
    parser->depth--;
    return PARE_OK;
}

pare_status node_make(struct parser *parser, struct node **node, enum node_kind kind) {
    TRY(ARENA_ALLOC(parser->arena, *node, 1));
    (*node)->kind = kind;
    (*node)->line = parser->next->line;
    return PARE_OK;
}

void node_adopt(struct node *parent, struct node *child) {
    *(parent->last ? &parent->last->next : &parent->first) = child;
    parent->last = child;
    parent->count++;
    parent->height = size_max(parent->height, child->height + 1);
}

pare_status node_wrap(struct parser *parser, struct node **node, enum node_kind kind) {
    struct node *child = *node;
    if (child->height >= DEEPEST_SYNTAX)
        return too_deep();
    TRY(node_make(parser, node, kind));
    node_adopt(*node, child);
    return PARE_OK;
}

pare_status parse_child(struct parser *parser, struct node *parent, parse_function *parse) {
    struct node *child;
    TRY(parse_nested(parser, &child, parse));
    node_adopt(parent, child);
    return PARE_OK;
}

pare_status parse_commas(struct parser *parser, struct node **node, parse_function *parse) {
    TRY(parse_nested(parser, node, parse));
    if (!lexeme_is(parser->next, ","))
        return PARE_OK;
    TRY(node_wrap(parser, node, NODE_TUPLE));
    while (parser_accept(parser, ",") && !lexeme_is(parser->next, ")") &&
           !lexeme_is(parser->next, "}}") && !lexeme_is(parser->next, "%}"))
        TRY(parse_child(parser, *node, parse));
    return PARE_OK;
}
