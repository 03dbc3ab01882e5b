/* The tree of a parsed template. */
#ifndef PARE_TEXT_TEMPLATE_SYNTAX_H
#define PARE_TEXT_TEMPLATE_SYNTAX_H

#include "text/template/template.h"
#include "text/template/value.h"

/* The comments list a node's children. */
enum node_kind {
    /* Expressions */
    NODE_LITERAL, /* also the statement for plain text */
    NODE_VARIABLE,
    NODE_LIST,      /* items */
    NODE_TUPLE,     /* items; or targets, where it is assigned to */
    NODE_DICT,      /* key, value, key, value... */
    NODE_ATTRIBUTE, /* object */
    NODE_ITEM,      /* object, key */
    NODE_SLICE,     /* object, start, stop, step */
    NODE_CALL,      /* function, arguments */
    NODE_FILTER,    /* subject, arguments */
    NODE_TEST,      /* subject, arguments */
    NODE_KEYWORD,   /* value; an argument with a name */
    NODE_NOT,       /* operand */
    NODE_SIGN,      /* operand; `literal` is 1 or -1 */
    NODE_AND,       /* left, right */
    NODE_OR,        /* left, right */
    NODE_BINARY,    /* left, right */
    NODE_COMPARE,   /* operand, then a NODE_OPERAND for each link of the chain */
    NODE_OPERAND,   /* value */
    NODE_CHOICE,    /* value, test, [value otherwise] */
    NODE_CAPTURE,   /* block; gives its text */
    NODE_MACRO,     /* scope of (tuple of parameters, block) */
    NODE_SCOPE,     /* the variables that are set in its children stay inside it */

    /* Targets */
    NODE_STORE,
    NODE_PARAMETER, /* [default]; is set when its scope is entered */
    NODE_MEMBER,    /* namespace */

    /* Statements */
    NODE_BLOCK, /* statements */
    NODE_PRINT, /* value */
    NODE_SET,   /* value, target */
    NODE_IF,    /* test, block, test, block..., [block] */
    /* items, scope of (target, `loop`, block), scope of (else block), [scope of (target, test)] */
    NODE_FOR,
    NODE_BREAK,
    NODE_CONTINUE,
    NODE_GENERATION, /* scope of (block) */
};

/* A variable is in the frame `hops` scopes out. */
struct place {
    size_t hops, slot;
};

/* A variable of a scope, and what it holds when the scope is entered. */
struct binding {
    struct span name;
    enum {
        STARTS_UNDEFINED,
        STARTS_AS_PARAMETER,
        STARTS_AS_GLOBAL, /* the one numbered from.slot */
        STARTS_AS_OUTER,  /* a copy of the variable at `from` */
    } start;
    struct place from;
    struct binding *next;
};

struct node {
    enum node_kind kind;
    int line;
    struct node *first, *last, *next; /* children, and the next sibling */
    size_t count, height;
    struct span name;
    union {
        struct value literal;
        enum operation operation;
        struct place place;
        const struct builtin *builtin; /* NULL for a filter or test that is not implemented */
        struct {
            struct binding *bindings;
            size_t binding_count;
        };
    };
};

/* Gives each scope its bindings and each variable its place. *line tells where it failed. */
pare_status scopes_resolve(struct template_program *program, int *line);

#endif
