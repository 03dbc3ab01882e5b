/* Tags. A function for one starts after its name, and stops before its last %}. */
#include "text/template/parser.h"

static parse_function parse_statement;

static bool at_end_of_block(const struct lexeme *next) {
    return next->kind == LEXEME_END ||
           (lexeme_is(next, "{%") && (lexeme_is(next + 1, "elif") || lexeme_is(next + 1, "else") ||
                                      span_starts_with(next[1].text, SPAN("end"))));
}

static pare_status parse_statements(struct parser *parser, struct node **node) {
    TRY(node_make(parser, node, NODE_BLOCK));
    while (!at_end_of_block(parser->next))
        TRY(parse_child(parser, *node, parse_statement));
    return PARE_OK;
}

/* From the %} of one tag to the name of the next. */
static pare_status parse_block(struct parser *parser, struct node **node) {
    parser_accept(parser, ":"); /* for those who miss Python */
    TRY(parser_expect(parser, "%}"));
    TRY(parse_statements(parser, node));
    parser_accept(parser, "{%");
    return PARE_OK;
}

/* Adds a block in which break and continue are, or are not, allowed. */
static pare_status parse_body(struct parser *parser, struct node *parent, bool in_loop) {
    bool was_in_loop = parser->in_loop;
    parser->in_loop = in_loop;
    TRY(parse_child(parser, parent, parse_block));
    parser->in_loop = was_in_loop;
    return PARE_OK;
}

static pare_status parse_conditions(struct parser *parser, struct node **node) {
    return parse_commas(parser, node, parse_condition);
}

static pare_status parse_if(struct parser *parser, struct node **node) {
    TRY(node_make(parser, node, NODE_IF));
    do {
        TRY(parse_child(parser, *node, parse_conditions));
        TRY(parse_child(parser, *node, parse_block));
    } while (parser_accept(parser, "elif"));
    if (parser_accept(parser, "else"))
        TRY(parse_child(parser, *node, parse_block));
    return parser_expect(parser, "endif");
}

/* Turns what was read as an expression into something to assign to. */
static pare_status make_target(struct node *node, enum node_kind kind) {
    if (node->kind == NODE_VARIABLE)
        node->kind = kind;
    else if (node->kind == NODE_ATTRIBUTE && node->first->kind == NODE_VARIABLE &&
             kind == NODE_STORE)
        node->kind = NODE_MEMBER;
    else if (node->kind != NODE_TUPLE)
        return fail(PARE_BAD_INPUT, "only a name or a namespace's attribute can be assigned to");
    for (struct node *item = node->first; item && node->kind == NODE_TUPLE; item = item->next)
        TRY(make_target(item, kind));
    return PARE_OK;
}

/* Starts a scope with the variables of a loop. */
static pare_status parse_loop_scope(struct parser *parser, struct node **scope) {
    TRY(parse_commas(parser, scope, parse_signed));
    TRY(make_target(*scope, NODE_PARAMETER));
    return node_wrap(parser, scope, NODE_SCOPE);
}

static pare_status parse_for(struct parser *parser, struct node **node) {
    struct parser at_target = *parser;
    struct node *body, *loop, *otherwise, *filter = NULL;
    TRY(node_make(parser, node, NODE_FOR));
    TRY(parse_loop_scope(parser, &body));
    TRY(parser_expect(parser, "in"));
    TRY(parse_child(parser, *node, parse_conditions));
    if (parser_accept(parser, "if")) {
        TRY(parse_loop_scope(&at_target, &filter));
        TRY(parse_child(parser, filter, parse_expression));
    }
    if (lexeme_is(parser->next, "recursive"))
        return unsupported("%s", "a recursive loop");
    TRY(node_make(parser, &loop, NODE_PARAMETER));
    loop->name = SPAN("loop");
    node_adopt(body, loop);
    TRY(parse_body(parser, body, true));
    TRY(parser_accept(parser, "else") ? parse_block(parser, &otherwise)
                                      : node_make(parser, &otherwise, NODE_BLOCK));
    TRY(node_wrap(parser, &otherwise, NODE_SCOPE));
    node_adopt(*node, body);
    node_adopt(*node, otherwise);
    if (filter)
        node_adopt(*node, filter);
    return parser_expect(parser, "endfor");
}

/* The text of a block, passed through the filters that stand before it. */
static pare_status parse_capture(struct parser *parser, struct node **node, bool starts_with_filter,
                                 const char *end) {
    TRY(node_make(parser, node, NODE_CAPTURE));
    struct node *capture = *node;
    for (bool more = starts_with_filter; more; more = parser_accept(parser, "|"))
        TRY(parse_filter(parser, node));
    TRY(parse_body(parser, capture, false));
    (*node)->height += capture->height;
    TRY(node_wrap(parser, node, NODE_SCOPE));
    return parser_expect(parser, end);
}

static pare_status parse_set(struct parser *parser, struct node **node) {
    struct node *target;
    TRY(parse_commas(parser, &target, parse_signed));
    TRY(make_target(target, NODE_STORE));
    if (parser_accept(parser, "="))
        TRY(parse_commas(parser, node, parse_expression));
    else
        TRY(parse_capture(parser, node, parser_accept(parser, "|"), "endset"));
    TRY(node_wrap(parser, node, NODE_SET));
    node_adopt(*node, target);
    return PARE_OK;
}

static pare_status parse_filter_block(struct parser *parser, struct node **node) {
    TRY(parse_capture(parser, node, true, "endfilter"));
    return node_wrap(parser, node, NODE_PRINT);
}

static pare_status parse_parameter(struct parser *parser, struct node **node) {
    TRY(node_make(parser, node, NODE_PARAMETER));
    TRY(parser_expect_name(parser, &(*node)->name));
    return parser_accept(parser, "=") ? parse_child(parser, *node, parse_expression) : PARE_OK;
}

static pare_status parse_macro(struct parser *parser, struct node **node) {
    struct node *target;
    TRY(node_make(parser, &target, NODE_STORE));
    TRY(parser_expect_name(parser, &target->name));
    TRY(parser_expect(parser, "("));
    TRY(node_make(parser, node, NODE_TUPLE));
    while (!parser_accept(parser, ")")) {
        if ((*node)->count)
            TRY(parser_expect(parser, ","));
        TRY(parse_child(parser, *node, parse_parameter));
    }
    TRY(node_wrap(parser, node, NODE_SCOPE));
    TRY(parse_body(parser, *node, false));
    TRY(node_wrap(parser, node, NODE_MACRO));
    (*node)->name = target->name;
    TRY(node_wrap(parser, node, NODE_SET));
    node_adopt(*node, target);
    return parser_expect(parser, "endmacro");
}

static pare_status parse_generation(struct parser *parser, struct node **node) {
    TRY(node_make(parser, node, NODE_SCOPE));
    TRY(parse_body(parser, *node, false));
    TRY(node_wrap(parser, node, NODE_GENERATION));
    return parser_expect(parser, "endgeneration");
}

static pare_status parse_tag(struct parser *parser, struct node **node) {
    static const struct {
        const char *name;
        parse_function *parse;
    } tags[] = {
        {"if", parse_if},       {"for", parse_for},
        {"set", parse_set},     {"filter", parse_filter_block},
        {"macro", parse_macro}, {"generation", parse_generation},
    };
    for (size_t i = 0; i < COUNT_OF(tags); i++)
        if (parser_accept(parser, tags[i].name))
            return tags[i].parse(parser, node);
    bool is_break = parser_accept(parser, "break");
    if (is_break || parser_accept(parser, "continue"))
        return parser->in_loop ? node_make(parser, node, is_break ? NODE_BREAK : NODE_CONTINUE)
                               : fail(PARE_BAD_INPUT, "break and continue need a loop around them");
    struct span name;
    TRY(parser_expect_name(parser, &name));
    return unsupported("the tag \"%.*s\"", SPAN_QUOTED(name));
}

static pare_status parse_statement(struct parser *parser, struct node **node) {
    if (parser_accept(parser, "{%")) {
        TRY(parse_tag(parser, node));
        return parser_expect(parser, "%}");
    }
    if (parser_accept(parser, "{{")) {
        TRY(parse_commas(parser, node, parse_expression));
        TRY(node_wrap(parser, node, NODE_PRINT));
        return parser_expect(parser, "}}");
    }
    TRY(node_make(parser, node, NODE_LITERAL));
    (*node)->literal = parser->next++->literal;
    return PARE_OK;
}

pare_status parse_template(struct parser *parser, struct node **node) {
    TRY(parse_statements(parser, node));
    if (parser_accept(parser, "{%"))
        return fail(PARE_BAD_INPUT, "\"%.*s\" belongs to no open tag",
                    SPAN_QUOTED(parser->next->text));
    return node_wrap(parser, node, NODE_SCOPE);
}
