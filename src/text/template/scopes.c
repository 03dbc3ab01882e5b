/* Jinja decides where a variable lives before anything runs. A scope owns every name that is set
 * in it, wherever that happens, and every name that it reads and no scope around it owns. */
#include "text/template/syntax.h"

enum {
    MOST_NAMES = 4000 /* they are searched one by one */
};

struct scope {
    struct node *node; /* NULL outside the template */
    const struct scope *outer;
    bool in_macro;
    size_t depth; /* in scopes, within the innermost macro */
    struct template_program *program;
    int *line;
};

static struct binding *find(const struct scope *scope, struct span name, struct place *place) {
    for (*place = (struct place){0}; scope->node; scope = scope->outer, place->hops++) {
        place->slot = 0;
        for (struct binding *at = scope->node->bindings; at; at = at->next, place->slot++)
            if (span_equals(at->name, name))
                return at;
    }
    return NULL;
}

static pare_status number_global(struct template_program *program, struct binding *binding) {
    size_t i = 0;
    while (i < program->global_count && !span_equals(program->globals[i], binding->name))
        i++;
    TRY(RESERVE(program->globals, program->global_capacity, i + 1));
    program->globals[i] = binding->name;
    program->global_count = size_max(program->global_count, i + 1);
    binding->from.slot = i;
    return PARE_OK;
}

static pare_status add_binding(const struct scope *scope, struct binding binding) {
    if (scope->program->variable_count++ == MOST_NAMES)
        return fail(PARE_BAD_INPUT, "there are more than %d variables", MOST_NAMES);
    struct binding **end = &scope->node->bindings;
    while (*end)
        end = &(*end)->next;
    TRY(ARENA_ALLOC(&scope->program->arena, *end, 1));
    **end = binding;
    scope->node->binding_count++;
    return binding.start == STARTS_AS_GLOBAL ? number_global(scope->program, *end) : PARE_OK;
}

static pare_status declare_name(const struct scope *scope, const struct node *node, bool in_if) {
    struct binding binding = {.name = node->name};
    struct binding *known = find(scope, node->name, &binding.from);
    bool is_own = known && !binding.from.hops;
    *scope->line = node->line;
    if (node->kind == NODE_PARAMETER)
        (is_own ? known : &binding)->start = STARTS_AS_PARAMETER;
    else if (known)
        binding.start = STARTS_AS_OUTER;
    else
        binding.start = node->kind == NODE_VARIABLE || in_if ? STARTS_AS_GLOBAL : STARTS_UNDEFINED;
    return is_own || (known && node->kind == NODE_VARIABLE) ? PARE_OK : add_binding(scope, binding);
}

static bool is_variable(const struct node *node) {
    return node->kind == NODE_VARIABLE || node->kind == NODE_STORE || node->kind == NODE_PARAMETER;
}

static pare_status declare_children(const struct scope *scope, const struct node *parent,
                                    bool in_if) {
    for (const struct node *node = parent->first; node; node = node->next) {
        if (is_variable(node))
            TRY(declare_name(scope, node, in_if));
        if (node->kind != NODE_SCOPE)
            TRY(declare_children(scope, node, in_if || node->kind == NODE_IF));
    }
    return PARE_OK;
}

/* Jinja gives these names a meaning of their own. */
static bool is_reserved(const struct scope *scope, struct span name) {
    return span_equals(name, SPAN("self")) ||
           (scope->in_macro &&
            (span_equals(name, SPAN("varargs")) || span_equals(name, SPAN("kwargs")) ||
             span_equals(name, SPAN("caller"))));
}

static pare_status resolve(const struct scope *around, struct node *node) {
    struct scope scope = *around;
    if (node->kind == NODE_MACRO || node->kind == NODE_GENERATION) {
        scope.in_macro = true;
        scope.depth = 0;
    } else if (node->kind == NODE_SCOPE) {
        scope.depth++;
        scope.node = node;
        scope.outer = around;
        TRY(declare_children(&scope, node, false));
    } else if (is_variable(node)) {
        const struct binding *binding = find(&scope, node->name, &node->place);
        *scope.line = node->line;
        bool is_parameter =
            binding && binding->start == STARTS_AS_PARAMETER && node->place.hops < scope.depth;
        if (is_reserved(&scope, node->name) && !is_parameter)
            return unsupported("the variable \"%.*s\"", SPAN_QUOTED(node->name));
    }
    for (struct node *child = node->first; child; child = child->next)
        TRY(resolve(&scope, child));
    return PARE_OK;
}

pare_status scopes_resolve(struct template_program *program, int *line) {
    return resolve(&(struct scope){.program = program, .line = line}, program->root);
}
