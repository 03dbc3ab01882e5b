/* The operators, from the tightest to the loosest. */
#include "text/template/parser.h"

struct spelling {
    const char *text;
    enum operation operation;
};

/* `spellings` ends in a zeroed entry. */
static const struct spelling *accept_one_of(struct parser *parser,
                                            const struct spelling *spellings) {
    for (; spellings->text; spellings++)
        if (parser_accept(parser, spellings->text))
            return spellings;
    return NULL;
}

static pare_status parse_binary(struct parser *parser, struct node **node,
                                const struct spelling *spellings, parse_function *parse_side) {
    TRY(parse_side(parser, node));
    for (const struct spelling *found; (found = accept_one_of(parser, spellings));) {
        TRY(node_wrap(parser, node, NODE_BINARY));
        (*node)->operation = found->operation;
        TRY(parse_child(parser, *node, parse_side));
    }
    return PARE_OK;
}

static pare_status parse_product(struct parser *parser, struct node **node) {
    static const struct spelling spellings[] = {
        {"*", OPERATION_MULTIPLY},
        {"/", OPERATION_DIVIDE},
        {"//", OPERATION_FLOOR_DIVIDE},
        {"%", OPERATION_MODULO},
        {0},
    };
    return parse_binary(parser, node, spellings, parse_operand);
}

static pare_status parse_joined(struct parser *parser, struct node **node) {
    static const struct spelling spellings[] = {{"~", OPERATION_JOIN}, {0}};
    return parse_binary(parser, node, spellings, parse_product);
}

static pare_status parse_sum(struct parser *parser, struct node **node) {
    static const struct spelling spellings[] = {
        {"+", OPERATION_ADD}, {"-", OPERATION_SUBTRACT}, {0}};
    return parse_binary(parser, node, spellings, parse_joined);
}

static pare_status parse_comparison(struct parser *parser, struct node **node) {
    static const struct spelling spellings[] = {
        {"==", OPERATION_EQUAL},   {"!=", OPERATION_UNEQUAL}, {"<", OPERATION_LESS},
        {"<=", OPERATION_AT_MOST}, {">", OPERATION_GREATER},  {">=", OPERATION_AT_LEAST},
        {"in", OPERATION_IN},      {"not", OPERATION_NOT_IN}, {0},
    };
    TRY(parse_sum(parser, node));
    const struct spelling *found = accept_one_of(parser, spellings);
    if (found)
        TRY(node_wrap(parser, node, NODE_COMPARE));
    for (; found; found = accept_one_of(parser, spellings)) {
        if (found->operation == OPERATION_NOT_IN)
            TRY(parser_expect(parser, "in"));
        struct node *operand;
        TRY(node_make(parser, &operand, NODE_OPERAND));
        operand->operation = found->operation;
        TRY(parse_child(parser, operand, parse_sum));
        node_adopt(*node, operand);
    }
    return PARE_OK;
}

static pare_status parse_not(struct parser *parser, struct node **node) {
    if (!parser_accept(parser, "not"))
        return parse_comparison(parser, node);
    TRY(node_make(parser, node, NODE_NOT));
    return parse_child(parser, *node, parse_not);
}

static pare_status parse_logical(struct parser *parser, struct node **node, const char *word,
                                 enum node_kind kind, parse_function *parse_side) {
    TRY(parse_side(parser, node));
    while (parser_accept(parser, word)) {
        TRY(node_wrap(parser, node, kind));
        TRY(parse_child(parser, *node, parse_side));
    }
    return PARE_OK;
}

static pare_status parse_and(struct parser *parser, struct node **node) {
    return parse_logical(parser, node, "and", NODE_AND, parse_not);
}

pare_status parse_condition(struct parser *parser, struct node **node) {
    return parse_logical(parser, node, "or", NODE_OR, parse_and);
}

pare_status parse_expression(struct parser *parser, struct node **node) {
    TRY(parse_condition(parser, node));
    while (parser_accept(parser, "if")) {
        TRY(node_wrap(parser, node, NODE_CHOICE));
        TRY(parse_child(parser, *node, parse_condition));
        if (parser_accept(parser, "else"))
            TRY(parse_child(parser, *node, parse_expression));
    }
    return PARE_OK;
}
