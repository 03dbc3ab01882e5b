#include "text/template/evaluate.h"

#include "text/template/builtin.h"

static pare_status evaluate_items(struct machine *machine, struct value *out,
                                  const struct node *node) {
    TRY(list_make(machine, out, node->count));
    out->kind = node->kind == NODE_LIST ? VALUE_LIST : VALUE_TUPLE;
    for (const struct node *item = node->first; item; item = item->next)
        TRY(evaluate(machine, &out->items[out->size++], item));
    return PARE_OK;
}

static pare_status evaluate_dict(struct machine *machine, struct value *out,
                                 const struct node *node) {
    TRY(dict_make(machine, out, node->count / 2));
    for (const struct node *key = node->first; key; key = key->next->next) {
        struct pair pair;
        TRY(evaluate(machine, &pair.key, key));
        TRY(evaluate(machine, &pair.value, key->next));
        TRY(dict_put(machine, out, pair));
    }
    return PARE_OK;
}

static pare_status evaluate_slice(struct machine *machine, struct value *out, struct value object,
                                  const struct node *bound) {
    struct value bounds[3];
    for (size_t i = 0; i < COUNT_OF(bounds); i++, bound = bound->next)
        TRY(evaluate(machine, &bounds[i], bound));
    return value_slice(machine, out, object, bounds);
}

static pare_status evaluate_chain(struct machine *machine, struct value *out, struct value left,
                                  const struct node *link) {
    for (*out = bool_value(true); link && out->integer; link = link->next) {
        struct value right;
        TRY(evaluate(machine, &right, link->first));
        TRY(value_operate(machine, out, left, link->operation, right));
        left = right;
    }
    return PARE_OK;
}

static pare_status set_parameters(struct call *call, const struct node *macro) {
    struct machine *machine = call->machine;
    const struct node *parameters = macro->first->first;
    size_t i = 0, used = 0;
    for (const struct node *at = parameters->first; at; at = at->next, i++) {
        struct value *given = i < call->list.size ? &call->list.items[i] : NULL;
        if (!given)
            TRY(dict_find(machine, &given, call->dict, string_value(at->name)));
        if (given)
            TRY(target_assign(machine, at, *given));
        used += given != NULL;
    }
    if (used != (size_t)call->list.size + call->dict.size)
        return fail(PARE_BAD_INPUT,
                    "the macro \"%.*s\" was given an argument that it does not take",
                    SPAN_QUOTED(macro->name));
    for (const struct node *at = parameters->first; at; at = at->next) {
        struct value fallback;
        if (!at->first || frame_variable(machine->frame, at->place)->kind != VALUE_ABSENT)
            continue;
        TRY(evaluate(machine, &fallback, at->first));
        TRY(target_assign(machine, at, fallback));
    }
    return PARE_OK;
}

static pare_status call_macro(struct call *call, struct value *out, const struct macro *macro) {
    struct machine *machine = call->machine;
    const struct node *scope = macro->node->first;
    struct frame *caller = machine->frame, *frame;
    for (const struct frame *around = macro->outer; around; around = around->outer)
        if (around->has_ended)
            return unsupported("%s", "calling a macro after the block that defined it");
    TRY(frame_make(machine, &frame, scope, macro->outer));
    TRY(frame_enter(machine, frame, scope));
    TRY(set_parameters(call, macro->node));
    TRY(execute_captured(machine, out, scope->last));
    machine->frame = caller;
    return PARE_OK;
}

static pare_status call_subject(struct call *call, struct value *out) {
    struct value callee = call->subject;
    if (callee.kind == VALUE_MACRO)
        return call_macro(call, out, callee.macro);
    if (callee.kind == VALUE_FUNCTION)
        return builtin_call(call, out, callee.function, "function", span_of(callee.function->name));
    if (callee.kind != VALUE_METHOD)
        return value_cannot(callee, "be called");
    struct span name = value_span(callee.inner[1]);
    call->subject = callee.inner[0];
    if (call->subject.is_markup)
        return unsupported("%s", "a method of a string that was marked safe");
    return builtin_call(call, out, builtin_method(call->subject, name), "method", name);
}

static pare_status evaluate_call(struct machine *machine, struct value *out, struct value subject,
                                 const struct node *node) {
    struct call call = {.machine = machine, .subject = subject};
    TRY(list_make(machine, &call.list, node->count - 1));
    TRY(dict_make(machine, &call.dict, node->last->kind == NODE_KEYWORD ? node->count - 1 : 0));
    for (const struct node *at = node->first->next; at; at = at->next) {
        struct value value;
        TRY(evaluate(machine, &value, at));
        if (at->kind == NODE_KEYWORD)
            TRY(dict_put(machine, &call.dict, (struct pair){string_value(at->name), value}));
        else
            call.list.items[call.list.size++] = value;
    }
    if (node->kind == NODE_CALL)
        return call_subject(&call, out);
    return builtin_call(&call, out, node->builtin, node->kind == NODE_TEST ? "test" : "filter",
                        node->name);
}

/* For the nodes that begin by evaluating their first child, which gave `first`. */
static pare_status evaluate_rest(struct machine *machine, struct value *out, struct value first,
                                 const struct node *node) {
    struct value second;
    *out = first;
    switch (node->kind) {
    case NODE_ATTRIBUTE:
        return value_attribute(machine, out, first, node->name);
    case NODE_ITEM:
        TRY(evaluate(machine, &second, node->last));
        return value_item(machine, out, first, second);
    case NODE_SLICE:
        return evaluate_slice(machine, out, first, node->first->next);
    case NODE_CALL:
    case NODE_FILTER:
    case NODE_TEST:
        return evaluate_call(machine, out, first, node);
    case NODE_NOT:
        *out = bool_value(!value_is_true(first));
        return PARE_OK;
    case NODE_SIGN:
        if (!value_is_number(first))
            return value_cannot(first, "have a sign");
        return value_operate(machine, out, first, OPERATION_MULTIPLY, node->literal);
    case NODE_AND:
    case NODE_OR:
        return value_is_true(first) == (node->kind == NODE_AND) ? evaluate(machine, out, node->last)
                                                                : PARE_OK;
    case NODE_BINARY:
        TRY(evaluate(machine, &second, node->last));
        return value_operate(machine, out, first, node->operation, second);
    case NODE_COMPARE:
        return evaluate_chain(machine, out, first, node->first->next);
    default: /* a keyword argument */
        return PARE_OK;
    }
}

static pare_status evaluate_choice(struct machine *machine, struct value *out,
                                   const struct node *node) {
    const struct node *test = node->first->next;
    TRY(evaluate(machine, out, test));
    const struct node *chosen = value_is_true(*out) ? node->first : test->next;
    *out = undefined_value(SPAN(""));
    return chosen ? evaluate(machine, out, chosen) : PARE_OK;
}

static pare_status make_macro(struct machine *machine, struct value *out, const struct node *node) {
    struct macro *macro;
    TRY(MACHINE_ALLOC(machine, macro, 1));
    *macro = (struct macro){node, machine->frame};
    *out = (struct value){VALUE_MACRO, .macro = macro};
    return PARE_OK;
}

static pare_status evaluate_node(struct machine *machine, struct value *out,
                                 const struct node *node) {
    TRY(machine_descend(machine));
    switch (node->kind) {
    case NODE_LITERAL:
        *out = node->literal;
        return PARE_OK;
    case NODE_VARIABLE:
        *out = *frame_variable(machine->frame, node->place);
        if (out->kind == VALUE_ABSENT)
            *out = undefined_value(node->name);
        return PARE_OK;
    case NODE_LIST:
    case NODE_TUPLE:
        return evaluate_items(machine, out, node);
    case NODE_DICT:
        return evaluate_dict(machine, out, node);
    case NODE_CHOICE:
        return evaluate_choice(machine, out, node);
    case NODE_CAPTURE:
        return execute_captured(machine, out, node->first);
    case NODE_MACRO:
        return make_macro(machine, out, node);
    case NODE_SCOPE:
        TRY(scope_enter(machine, node));
        TRY(evaluate(machine, out, node->first));
        frame_leave(machine, machine->frame);
        return PARE_OK;
    default:
        TRY(evaluate(machine, out, node->first));
        return evaluate_rest(machine, out, *out, node);
    }
}

pare_status evaluate(struct machine *machine, struct value *out, const struct node *node) {
    return machine_ascend(machine, node, evaluate_node(machine, out, node));
}
