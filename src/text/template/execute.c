#include "text/template/evaluate.h"

pare_status frame_make(struct machine *machine, struct frame **frame, const struct node *scope,
                       struct frame *outer) {
    *frame =
        machine_alloc(machine, 1, sizeof **frame + scope->binding_count * sizeof(struct value));
    if (!*frame)
        return PARE_NO_MEMORY;
    (*frame)->outer = outer;
    (*frame)->has_ended = false;
    return PARE_OK;
}

pare_status frame_enter(struct machine *machine, struct frame *frame, const struct node *scope) {
    struct value *slot = frame->slots;
    for (const struct binding *at = scope->bindings; at; at = at->next, slot++) {
        if (at->start == STARTS_AS_OUTER)
            *slot = *frame_variable(frame, at->from);
        else if (at->start == STARTS_AS_GLOBAL)
            *slot = machine->globals[at->from.slot];
        else
            *slot = (struct value){0};
    }
    machine->frame = frame;
    return machine_spend(machine, scope->binding_count / 4);
}

pare_status scope_enter(struct machine *machine, const struct node *scope) {
    struct frame *frame;
    TRY(frame_make(machine, &frame, scope, machine->frame));
    return frame_enter(machine, frame, scope);
}

static pare_status assign_member(struct machine *machine, const struct node *target,
                                 struct value value) {
    struct value owner, *found;
    TRY(evaluate(machine, &owner, target->first));
    if (owner.kind != VALUE_NAMESPACE)
        return value_cannot(owner, "have an attribute set; only a namespace can");
    struct value *dict = owner.inner, old = *dict;
    TRY(dict_find(machine, &found, old, string_value(target->name)));
    if (found) {
        *found = value;
        return PARE_OK;
    }
    TRY(dict_make(machine, dict, (size_t)old.size + 1));
    memcpy(dict->pairs, old.pairs, old.size * sizeof *old.pairs);
    dict->pairs[old.size] = (struct pair){string_value(target->name), value};
    dict->size = old.size + 1;
    return PARE_OK;
}

pare_status target_assign(struct machine *machine, const struct node *target, struct value value) {
    if (target->kind == NODE_MEMBER)
        return assign_member(machine, target, value);
    if (target->kind != NODE_TUPLE) {
        *frame_variable(machine->frame, target->place) = value;
        return PARE_OK;
    }
    TRY(value_iterate(machine, &value, value));
    if (value.size != target->count)
        return fail(PARE_BAD_INPUT, "%u values cannot be unpacked into %zu", value.size,
                    target->count);
    for (const struct node *part = target->first; part; part = part->next)
        TRY(target_assign(machine, part, *value.items++));
    return machine_spend(machine, value.size);
}

pare_status execute_captured(struct machine *machine, struct value *text, const struct node *node) {
    size_t start = machine->text.size;
    machine->captures++;
    TRY(execute(machine, node));
    machine->captures--;
    return machine_take(machine, text, start);
}

static pare_status execute_if(struct machine *machine, const struct node *node) {
    const struct node *at = node->first;
    for (; at && at->next; at = at->next->next) {
        struct value test;
        TRY(evaluate(machine, &test, at));
        if (value_is_true(test))
            return execute(machine, at->next);
    }
    return at ? execute(machine, at) : PARE_OK;
}

static pare_status execute_generation(struct machine *machine, const struct node *node) {
    struct rendering *rendering = machine->rendering;
    size_t begin = machine->text.size, count = rendering->generated_count;
    machine->lost_generation |= machine->captures > 0;
    TRY(execute(machine, node->first));
    TRY(RESERVE(rendering->generated, rendering->generated_capacity, count + 1));
    rendering->generated[count] = (struct text_span){begin, machine->text.size};
    rendering->generated_count = count + 1; /* it covers any that were inside it */
    return PARE_OK;
}

static pare_status execute_node(struct machine *machine, const struct node *node) {
    struct value value;
    TRY(machine_descend(machine));
    switch (node->kind) {
    case NODE_BLOCK:
        for (const struct node *at = node->first; at && !machine->jump; at = at->next)
            TRY(execute(machine, at));
        return PARE_OK;
    case NODE_SCOPE:
        TRY(scope_enter(machine, node));
        TRY(execute(machine, node->first));
        frame_leave(machine, machine->frame);
        return PARE_OK;
    case NODE_PRINT:
        TRY(evaluate(machine, &value, node->first));
        return value_write(machine, value);
    case NODE_SET:
        TRY(evaluate(machine, &value, node->first));
        return target_assign(machine, node->last, value);
    case NODE_IF:
        return execute_if(machine, node);
    case NODE_FOR:
        return execute_loop(machine, node);
    case NODE_BREAK:
    case NODE_CONTINUE:
        machine->jump = node->kind == NODE_BREAK ? JUMP_BREAK : JUMP_CONTINUE;
        return PARE_OK;
    case NODE_GENERATION:
        return execute_generation(machine, node);
    default:
        return value_write(machine, node->literal);
    }
}

pare_status execute(struct machine *machine, const struct node *node) {
    return machine_ascend(machine, node, execute_node(machine, node));
}
