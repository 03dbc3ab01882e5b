#include "pipeline/reference.h"

#include <stdlib.h>
#include <strings.h>

#include "pipeline/call.h"
#include "pipeline/graph.h"
#include "text/buffer.h"

#define VARIABLES "global_vars"
#define ESCAPE "\\<<"
#define MAX_VALUE_BYTES (128 * KIB - 1) /* what Linux passes in one argument */
#define MAX_EXPANSION (128 * MIB)
#define REFERENCE_COST 256
#define MAX_DEPTH 32

/* A reference, and how far it has been read. */
struct reference {
    const struct node *node;
    char whole[512], parts[512];
    char *rest;
};

static size_t name_length(const char *text) {
    size_t length = strspn(text, name_letters);
    while (length && text[length] == '.' && strspn(text + length + 1, name_letters))
        length += 1 + strspn(text + length + 1, name_letters);
    return length;
}

size_t reference_length(const char *text) {
    if (strncmp(text, ESCAPE, strlen(ESCAPE)) == 0)
        return strlen(ESCAPE);
    if (strncmp(text, "<<", 2) != 0)
        return 0;
    const char *name = text + 2 + strspn(text + 2, " "), *end = name + name_length(name);
    size_t length = (size_t)(end - name), whole = (size_t)(end - text) + strspn(end, " ") + 2;
    /* A shell's `cat <<EOF >>file` is none. */
    bool plain = whole == length + 4 || memchr(name, '.', length);
    return length && plain && strncmp(text + whole - 2, ">>", 2) == 0 ? whole : 0;
}

pare_status check_plain_text(const struct node *node, const char *text) {
    bool has_opening = text[0] == '<' && text[1] == '<';
    if (has_opening && memchr(text + 2, '.', name_length(text + 2)))
        return refuse(node, "'%.60s' lacks the >> that ends a reference", text);
    return PARE_OK;
}

static pare_status begin(struct reference *reference, const struct node *node, const char *text) {
    text += 2 + strspn(text + 2, " ");
    size_t length = name_length(text);
    if (length >= sizeof reference->whole)
        return refuse(node, "the reference <<%.40s...>> is too long", text);
    *reference = (struct reference){.node = node, .rest = reference->parts};
    memcpy(reference->whole, text, length);
    memcpy(reference->parts, text, length);
    return PARE_OK;
}

/* Empty at the end. */
static const char *next_part(struct reference *reference) {
    return reference->rest ? strsep(&reference->rest, ".") : "";
}

static pare_status refuse_part(const struct reference *reference, const char *kind,
                               struct choices *choices) {
    return refuse(reference->node, "<<%s>>: there is no %s '%s'; %s", reference->whole, kind,
                  choices->guess.word, choices_hint(choices));
}

static pare_status find_part(const struct node **node, struct reference *reference,
                             const char *kind) {
    const char *part = next_part(reference);
    const struct entry *entry = node_entry(*node, part);
    if (!entry) {
        struct choices choices = choices_for(part);
        choices_add_keys(&choices, *node);
        return refuse_part(reference, kind, &choices);
    }
    *node = entry->value;
    return PARE_OK;
}

static pare_status find_variable(const struct node **node, const struct scope *scope,
                                 struct reference *reference) {
    *node = scope->plan->recipe.variables;
    do
        TRY(find_part(node, reference, "variable"));
    while (reference->rest);
    return PARE_OK;
}

static pare_status find_output(const char **text, struct scope *scope, struct task *task,
                               struct reference *reference, bool by_name) {
    const struct node *output = &task->outputs;
    TRY(task_read_outputs(scope->plan, task));
    if (!output->count)
        return refuse(reference->node, "<<%s>>: the task %s has no output%s", reference->whole,
                      task->name, task->command ? "" : "; declare one with the key output");
    if (by_name)
        TRY(find_part(&output, reference, "output"));
    else
        output = output->entries[0].value;
    *text = output->text;
    return PARE_OK;
}

/* One part's first output by its number, or else the folder that holds those of all. */
static pare_status find_parts_output(const char **text, struct scope *scope, struct task *whole,
                                     struct reference *reference, bool by_number) {
    struct plan *plan = scope->plan;
    if (by_number) {
        const char *name;
        TRY(ARENA_PRINTF(&plan->arena, name, "%s.%s", whole->name, next_part(reference)));
        if (!plan_task(plan, name))
            return refuse(reference->node, "<<%s>>: there is no part %s", reference->whole, name);
        return find_output(text, scope, plan_task(plan, name), reference, false);
    }
    TRY(ARENA_PRINTF(&plan->arena, *text, "%s/%s", plan->folder, whole->home));
    for (struct task *part = whole->parts; part < whole; part++) {
        const char *path;
        TRY(find_output(&path, scope, part, reference, false));
        if (!path_is_within(path, *text))
            return refuse(reference->node, "<<%s>>: %s writes outside %s; use <<%s.outputs.%zu>>",
                          reference->whole, part->name, *text, whole->name, part->number);
    }
    return PARE_OK;
}

static pare_status output_text(const char **text, struct scope *scope, struct task *task,
                               struct reference *reference, bool by_name) {
    if (scope->part && scope->part->whole == task)
        task = scope->part;
    TRY((task->parts ? find_parts_output : find_output)(text, scope, task, reference, by_name));
    if (!scope->task || scope->task == task || scope->is_input)
        return PARE_OK;
    const char *label;
    TRY(ARENA_PRINTF(&scope->plan->arena, label, "<<%s>>", reference->whole));
    return call_add_input(scope, (struct input){label, *text, .node = reference->node});
}

static pare_status result_part(json_t **value, struct reference *reference) {
    const char *part = next_part(reference), *key;
    char *end;
    long index = strtol(part, &end, 10), size = (long)json_array_size(*value);
    json_t *found = json_is_array(*value) && !*end
                        ? json_array_get(*value, (size_t)(index < 0 ? index + size : index))
                        : json_object_get(*value, part);
    if (found) {
        *value = found;
        return PARE_OK;
    }
    if (json_is_array(*value))
        return refuse(reference->node, "<<%s>>: a list of %ld items has no item '%s'",
                      reference->whole, size, part);
    struct choices choices = choices_for(part);
    json_object_foreach(*value, key, found) choices_add(&choices, key);
    return refuse_part(reference, "key", &choices);
}

static pare_status result_text(const char **text, struct scope *scope, struct task *task,
                               struct reference *reference) {
    struct arena *arena = &scope->plan->arena;
    if (!scope->task)
        return refuse(reference->node, "<<%s>>: this value must be known before anything runs",
                      reference->whole);
    TRY(task_add_edge(scope->plan, scope->task, (struct edge){task, true}));
    if (!scope->has_results) {
        scope->met_result = scope->task->call.incomplete = true;
        reference->rest = NULL;
        return ARENA_PRINTF(arena, *text, "<<%s>>", reference->whole);
    }
    json_t *value = json_field(task->manifest, "result");
    if (!value)
        return refuse(reference->node,
                      "<<%s>>: %s has left no result, which is a JSON object at "
                      "the end of its stdout",
                      reference->whole, task->name);
    while (reference->rest)
        TRY(result_part(&value, reference));
    if (json_is_null(value) || json_text(value)) {
        *text = json_text(value);
        return PARE_OK;
    }
    char *dump = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    pare_status status = dump ? ARENA_PRINTF(arena, *text, "%s", dump)
                              : fail(PARE_NO_MEMORY, "out of memory while reading a result");
    free(dump);
    return status;
}

static pare_status task_text(const char **text, struct scope *scope, struct task *task,
                             struct reference *reference) {
    static const char *const parts[] = {"output", "outputs", "result", NULL};
    const char *part = next_part(reference);
    if (strcmp(part, "result") == 0)
        return result_text(text, scope, task, reference);
    if (key_is_among(part, parts))
        return output_text(text, scope, task, reference, strcmp(part, "outputs") == 0);
    struct choices choices = choices_for(part);
    choices_add_all(&choices, parts);
    return refuse_part(reference, "part", &choices);
}

static pare_status reference_text(const char **text, struct scope *scope,
                                  struct reference *reference) {
    static const char *const builtins[] = {"recipe_dir", "job_name", "run_dir", NULL};
    const struct plan *plan = scope->plan;
    const char *first = next_part(reference);
    const char *const values[] = {plan->recipe_folder, plan->job_name, plan->folder};
    for (size_t i = 0; builtins[i]; i++)
        if (strcmp(first, builtins[i]) == 0)
            return (*text = values[i]) ? PARE_OK
                                       : refuse(reference->node, "<<%s>> is not yet known", first);
    if (strcmp(reference->whole, "item") == 0)
        return scope->part && (*text = scope->part->item)
                   ? PARE_OK
                   : refuse(reference->node, "<<item>> stands only in the options, arguments, "
                                             "environment and paths of a task with for_each");
    if (strcmp(first, VARIABLES) == 0) {
        const struct node *variable;
        TRY(find_variable(&variable, scope, reference));
        if (variable->kind == NODE_LIST || variable->kind == NODE_MAP)
            return refuse(reference->node, "<<%s>> is a list or a map, and one value belongs here",
                          reference->whole);
        return expand_text(text, scope, variable);
    }
    if (plan_task(plan, first))
        return task_text(text, scope, plan_task(plan, first), reference);
    if (node_entry(plan->recipe.variables, first))
        return refuse(reference->node, "<<%s>>: did you mean <<" VARIABLES ".%s>>?",
                      reference->whole, reference->whole);
    struct choices choices = choices_for(first);
    choices_add(&choices, VARIABLES);
    choices_add_all(&choices, builtins);
    choices_add_keys(&choices, plan->recipe.tasks);
    return refuse(reference->node,
                  "<<%s>>: '%s' is unknown (the text << is written " ESCAPE "); %s",
                  reference->whole, first, choices_hint(&choices));
}

/* What the reference at `pattern` stands for. */
static pare_status replacement(const char **text, struct scope *scope, const struct node *node,
                               const char *pattern) {
    struct reference reference;
    TRY(begin(&reference, node, pattern));
    if (scope->depth == MAX_DEPTH)
        return refuse(node, "<<%s>> leads back to itself, or through more than %d variables",
                      reference.whole, MAX_DEPTH);
    scope->depth++;
    pare_status status = reference_text(text, scope, &reference);
    scope->depth--;
    if (status == PARE_OK && reference.rest)
        return refuse(node, "<<%s>>: take off '.%s'", reference.whole, reference.rest);
    return status;
}

static pare_status expand_into(struct buffer *text, bool *unset, struct scope *scope,
                               const struct node *node, const char *pattern) {
    for (size_t length; *pattern; pattern += length) {
        struct span piece = {pattern, 1 + strcspn(pattern + 1, "<\\")};
        if (!(length = reference_length(pattern))) {
            TRY(check_plain_text(node, pattern));
            length = piece.size;
        } else if (*pattern == '\\') {
            piece = SPAN("<<");
        } else {
            TRY(replacement(&piece.text, scope, node, pattern));
            *unset |= !piece.text;
            piece.size = piece.text ? strlen(piece.text) : 0;
        }
        if (text->size + piece.size > MAX_VALUE_BYTES)
            return refuse(node, "a value may have %zu bytes at most", MAX_VALUE_BYTES);
        if ((scope->plan->expansion += REFERENCE_COST + piece.size) > MAX_EXPANSION)
            return refuse(node, "the recipe is too large once its references are written out");
        TRY(buffer_append(text, piece));
    }
    return PARE_OK;
}

pare_status expand_pattern(const char **text, struct scope *scope, const struct node *node,
                           const char *pattern) {
    struct buffer buffer = {0};
    bool unset = false;
    *text = NULL;
    pare_status status = expand_into(&buffer, &unset, scope, node, pattern);
    if (status == PARE_OK && !unset)
        status = ARENA_PRINTF(&scope->plan->arena, *text, "%.*s", (int)buffer.size,
                              buffer_span(&buffer).text);
    buffer_free(&buffer);
    return status;
}

pare_status expand_text(const char **text, struct scope *scope, const struct node *node) {
    *text = NULL;
    if (!node || node->kind == NODE_NULL)
        return PARE_OK;
    if (node->kind != NODE_TEXT)
        return refuse(node, "one value belongs here, not a %s; if it is text, put it in quotes",
                      node->kind == NODE_LIST ? "list" : "map");
    return expand_pattern(text, scope, node, node->text);
}

pare_status follow_variable(const struct node **node, const struct scope *scope) {
    const struct node *end = *node;
    for (size_t depth = 0; end && end->kind == NODE_TEXT && depth < MAX_DEPTH; depth++) {
        struct reference reference;
        if (*end->text != '<' || end->text[reference_length(end->text)])
            return PARE_OK;
        TRY(begin(&reference, end, end->text));
        if (strcmp(next_part(&reference), VARIABLES) != 0)
            return PARE_OK;
        TRY(find_variable(&end, scope, &reference));
        *node = end;
    }
    return PARE_OK;
}

static pare_status add_value(struct words *values, struct scope *scope, const struct node *node) {
    const char *text;
    TRY(expand_text(&text, scope, node));
    return text ? words_add(values, &scope->plan->arena, text) : PARE_OK;
}

pare_status expand_list(struct words *values, struct scope *scope, const struct node *node) {
    TRY(follow_variable(&node, scope));
    if (!node || node->kind != NODE_LIST)
        return add_value(values, scope, node);
    for (size_t i = 0; i < node->count; i++)
        TRY(add_value(values, scope, node->entries[i].value));
    return PARE_OK;
}

pare_status expand_flag(bool *flag, struct scope *scope, const struct node *node) {
    static const char *const spellings[] = {"false", "true", "no", "yes", "off", "on", "0", "1"};
    const char *text;
    scope->met_result = false;
    TRY(expand_text(&text, scope, node));
    if (!text || scope->met_result)
        return PARE_OK;
    for (size_t i = 0; i < COUNT_OF(spellings); i++)
        if (strcasecmp(text, spellings[i]) == 0) {
            *flag = i % 2;
            return PARE_OK;
        }
    return refuse(node, "this is true or false, not '%s'", text);
}
