/* What binds tighter than any binary operator: a value with its sign, its attributes, subscripts
 * and calls, and its filters and tests. */
#include "text/template/builtin.h"
#include "text/template/parser.h"

static pare_status make_literal(struct parser *parser, struct node **node, struct value literal) {
    TRY(node_make(parser, node, NODE_LITERAL));
    (*node)->literal = literal;
    return PARE_OK;
}

/* Strings side by side are one. */
static pare_status parse_literal(struct parser *parser, struct node **node) {
    const struct lexeme *end = parser->next;
    size_t size = 0;
    for (; end->kind == LEXEME_LITERAL && end->literal.kind == VALUE_STRING; end++)
        size += end->literal.size;
    TRY(make_literal(parser, node, parser->next->literal));
    if (end <= parser->next + 1) {
        parser->next++;
        return PARE_OK;
    }
    char *joined;
    TRY(ARENA_ALLOC(parser->arena, joined, size));
    (*node)->literal = string_value((struct span){joined, size});
    for (; parser->next < end; parser->next++)
        joined = mempcpy(joined, parser->next->literal.text, parser->next->literal.size);
    return PARE_OK;
}

static pare_status parse_argument(struct parser *parser, struct node **node) {
    if (lexeme_is(parser->next, "*") || lexeme_is(parser->next, "**"))
        return unsupported("%s", "unpacking arguments with * or **");
    if (parser->next->kind != LEXEME_NAME || !lexeme_is(parser->next + 1, "="))
        return parse_expression(parser, node);
    TRY(node_make(parser, node, NODE_KEYWORD));
    (*node)->name = parser->next->text;
    parser->next += 2;
    return parse_child(parser, *node, parse_expression);
}

/* The children of a list, a dict or a call, and the bracket after them. */
static pare_status parse_entries(struct parser *parser, struct node *node, const char *closer) {
    bool takes_arguments = node->kind != NODE_LIST && node->kind != NODE_DICT, has_keyword = false;
    while (!parser_accept(parser, closer)) {
        TRY(parse_child(parser, node, takes_arguments ? parse_argument : parse_expression));
        if (has_keyword && node->last->kind != NODE_KEYWORD)
            return fail(PARE_BAD_INPUT, "an argument without a name follows one with a name");
        has_keyword = node->last->kind == NODE_KEYWORD;
        if (node->kind == NODE_DICT) {
            TRY(parser_expect(parser, ":"));
            TRY(parse_child(parser, node, parse_expression));
        }
        if (!parser_accept(parser, ","))
            return parser_expect(parser, closer);
    }
    return PARE_OK;
}

static pare_status parse_primary(struct parser *parser, struct node **node) {
    if (parser->next->kind == LEXEME_LITERAL)
        return parse_literal(parser, node);
    if (parser_accept(parser, "true") || parser_accept(parser, "True"))
        return make_literal(parser, node, bool_value(true));
    if (parser_accept(parser, "false") || parser_accept(parser, "False"))
        return make_literal(parser, node, bool_value(false));
    if (parser_accept(parser, "none") || parser_accept(parser, "None"))
        return make_literal(parser, node, NONE_VALUE);
    if (parser->next->kind == LEXEME_NAME) {
        TRY(node_make(parser, node, NODE_VARIABLE));
        return parser_expect_name(parser, &(*node)->name);
    }
    bool is_list = parser_accept(parser, "[");
    if (is_list || parser_accept(parser, "{")) {
        TRY(node_make(parser, node, is_list ? NODE_LIST : NODE_DICT));
        return parse_entries(parser, *node, is_list ? "]" : "}");
    }
    if (!parser_accept(parser, "("))
        return parser_unexpected(parser, "an expression");
    TRY(lexeme_is(parser->next, ")") ? node_make(parser, node, NODE_TUPLE)
                                     : parse_commas(parser, node, parse_expression));
    return parser_expect(parser, ")");
}

static pare_status parse_bound(struct parser *parser, struct node **node) {
    return lexeme_is(parser->next, ":") || lexeme_is(parser->next, "]")
               ? make_literal(parser, node, NONE_VALUE)
               : parse_expression(parser, node);
}

static pare_status parse_subscript(struct parser *parser, struct node **node) {
    TRY(node_wrap(parser, node, NODE_ITEM));
    TRY(parse_child(parser, *node, lexeme_is(parser->next, ":") ? parse_bound : parse_expression));
    if (parser_accept(parser, ":")) {
        (*node)->kind = NODE_SLICE;
        TRY(parse_child(parser, *node, parse_bound));
        if (!lexeme_is(parser->next, "]"))
            TRY(parser_expect(parser, ":"));
        TRY(parse_child(parser, *node, parse_bound));
    }
    return parser_expect(parser, "]");
}

static pare_status parse_attribute(struct parser *parser, struct node **node) {
    bool is_index = parser->next->literal.kind == VALUE_INTEGER;
    TRY(node_wrap(parser, node, is_index ? NODE_ITEM : NODE_ATTRIBUTE));
    return is_index ? parse_child(parser, *node, parse_literal)
                    : parser_expect_name(parser, &(*node)->name);
}

static pare_status parse_call(struct parser *parser, struct node **node) {
    TRY(node_wrap(parser, node, NODE_CALL));
    return parse_entries(parser, *node, ")");
}

pare_status parse_signed(struct parser *parser, struct node **node) {
    bool is_negative = parser_accept(parser, "-");
    if (is_negative || parser_accept(parser, "+")) {
        TRY(node_make(parser, node, NODE_SIGN));
        (*node)->literal = integer_value(is_negative ? -1 : 1);
        return parse_child(parser, *node, parse_signed);
    }
    TRY(parse_primary(parser, node));
    for (;;) {
        if (parser_accept(parser, "."))
            TRY(parse_attribute(parser, node));
        else if (parser_accept(parser, "["))
            TRY(parse_subscript(parser, node));
        else if (parser_accept(parser, "("))
            TRY(parse_call(parser, node));
        else
            return PARE_OK;
    }
}

pare_status parse_filter(struct parser *parser, struct node **node) {
    TRY(node_wrap(parser, node, NODE_FILTER));
    TRY(parser_expect_name(parser, &(*node)->name));
    (*node)->builtin = builtin_filter((*node)->name);
    return parser_accept(parser, "(") ? parse_entries(parser, *node, ")") : PARE_OK;
}

/* As in `n is divisibleby 3`. */
static bool starts_bare_argument(const struct lexeme *next) {
    if (next->kind == LEXEME_NAME)
        return !lexeme_is(next, "else") && !lexeme_is(next, "or") && !lexeme_is(next, "and");
    return next->kind == LEXEME_LITERAL || lexeme_is(next, "[") || lexeme_is(next, "{");
}

static pare_status parse_test(struct parser *parser, struct node **node) {
    bool is_negated = parser_accept(parser, "not");
    TRY(node_wrap(parser, node, NODE_TEST));
    TRY(parser_expect_name(parser, &(*node)->name));
    (*node)->builtin = builtin_test((*node)->name);
    if (parser_accept(parser, "("))
        TRY(parse_entries(parser, *node, ")"));
    else if (starts_bare_argument(parser->next))
        TRY(parse_child(parser, *node, parse_signed));
    return is_negated ? node_wrap(parser, node, NODE_NOT) : PARE_OK;
}

pare_status parse_operand(struct parser *parser, struct node **node) {
    TRY(parse_signed(parser, node));
    for (;;) {
        if (parser_accept(parser, "|"))
            TRY(parse_filter(parser, node));
        else if (parser_accept(parser, "is"))
            TRY(parse_test(parser, node));
        else if (parser_accept(parser, "("))
            TRY(parse_call(parser, node));
        else
            return lexeme_is(parser->next, "**") ? unsupported("%s", "the operator **") : PARE_OK;
    }
}
