/* The call of a task that is a script, or a line for the shell. */
#include <ctype.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "pipeline/call.h"
#include "pipeline/shell_scanner.h"

#define INLINE_GROWTH 16 /* more than the longest variable over the shortest reference */

static pare_status add_argument(struct scope *scope, const char *word) {
    return words_add(&scope->task->call.arguments, &scope->plan->arena, word);
}

/* Beside the recipe, in the working folder, or on the PATH. One that is nowhere may be another
 * task's output. */
static pare_status locate(const char **found, struct plan *plan, const char *name) {
    char path[PATH_MAX];
    *found = name;
    if (*name == '/')
        return PARE_OK;
    TRY(path_join(path, plan->recipe_folder, name));
    if (!path_is_file(path))
        TRY(path_join(path, ".", name));
    const char *folders = path_is_file(path) || strchr(name, '/') ? NULL : getenv("PATH");
    for (size_t length; folders && *folders; folders += length + (folders[length] == ':')) {
        char candidate[PATH_MAX];
        length = strcspn(folders, ":");
        TRY(path_format(candidate, "%.*s/%s", (int)length, folders, name));
        if (length && path_is_file(candidate) && access(candidate, X_OK) == 0)
            return ARENA_PRINTF(&plan->arena, *found, "%s", candidate);
    }
    return ARENA_PRINTF(&plan->arena, *found, "%s", path);
}

/* For a script that lost its permissions on the way here. */
static const char *interpreter_of(const char *path) {
    const char *ending = strrchr(path, '.');
    if (!ending || access(path, X_OK) == 0)
        return NULL;
    return strcmp(ending, ".sh") == 0 ? "bash" : strcmp(ending, ".py") == 0 ? "python3" : NULL;
}

static pare_status add_script(struct scope *scope, const struct node *node) {
    const char *name, *path;
    scope->is_input = true;
    TRY(expand_text(&name, scope, node));
    scope->is_input = false;
    if (!name || !*name)
        return refuse(node, "the script of %s is empty or unset", scope->task->name);
    if (scope->met_result)
        return add_argument(scope, name);
    TRY(locate(&path, scope->plan, name));
    const char *interpreter = interpreter_of(path);
    if (interpreter)
        TRY(add_argument(scope, interpreter));
    else if (path_is_file(path) && access(path, X_OK) != 0)
        return refuse(node, "%s is not executable; use chmod +x", path);
    if (!path_is_file(path) && strchr(name, ' ') && !strchr(name, '/'))
        return refuse(node,
                      "there is no script '%s'; its arguments go under args, and a line for "
                      "the shell under inline",
                      name);
    TRY(add_argument(scope, path));
    return call_add_input(scope, (struct input){"script", path, .node = node});
}

/* Takes one word off the front of *text, without its quotes. `word` has room for all of *text. */
static pare_status cut_word(char *word, const char **text, const struct node *node) {
    char quote = 0;
    const char *at = *text;
    for (size_t length; *at && (quote || !isspace((unsigned char)*at)); at += length) {
        length = size_max(reference_length(at), 1);
        if (quote ? *at == quote : *at == '"' || *at == '\'')
            quote = (char)(quote ? 0 : *at);
        else
            word = mempcpy(word, at, length);
    }
    *word = 0;
    *text = at + strspn(at, " \t\n\v\f\r");
    return quote ? refuse(node, "a quote is not closed") : PARE_OK;
}

/* "--size 32" is two arguments. The cut is made in the recipe's own text, before any value is put
 * in. */
static pare_status add_flag_with_values(struct scope *scope, const struct node *item) {
    struct words words = {0};
    bool unset = false;
    char *word;
    TRY(ARENA_ALLOC(&scope->plan->arena, word, strlen(item->text) + 1));
    for (const char *rest = item->text, *text; *rest;) {
        TRY(cut_word(word, &rest, item));
        TRY(expand_pattern(&text, scope, item, word));
        unset |= !text;
        if (text)
            TRY(words_add(&words, &scope->plan->arena, text));
    }
    for (size_t i = 0; !unset && i < words.count; i++)
        TRY(add_argument(scope, words.items[i]));
    return PARE_OK;
}

static pare_status add_arguments(struct scope *scope, const struct node *list) {
    struct words *arguments = &scope->task->call.arguments;
    if (list->kind == NODE_TEXT && list->text[reference_length(list->text)])
        return refuse(list, "args must be a list, such as [--size, 32]");
    if (list->kind != NODE_LIST)
        return expand_list(arguments, scope, list);
    for (size_t i = 0; i < list->count; i++) {
        const struct node *item = list->entries[i].value;
        const char *text = item->text;
        if (text && *text == '-' && text[strcspn(text, " =")] == ' ')
            TRY(add_flag_with_values(scope, item));
        else
            TRY(expand_list(arguments, scope, item));
    }
    return PARE_OK;
}

/* The shell never parses a value: it gets a variable in its place. ${X+"$X"} is one word both
 * inside double quotes and outside them. */
static pare_status add_shell_variable(char **line, struct scope *scope, const struct node *node,
                                      const char *reference, enum shell_place place) {
    struct arena *arena = &scope->plan->arena;
    struct words *environment = &scope->task->call.environment;
    const char *pattern, *value;
    TRY(ARENA_PRINTF(arena, pattern, "%.*s", (int)reference_length(reference), reference));
    TRY(expand_pattern(&value, scope, node, pattern));
    if (!value)
        return refuse(node, "%s is unset, and cannot be left out of a line for the shell", pattern);
    if (place == SHELL_LITERAL_DOCUMENT)
        return refuse(node,
                      "%s is in a quoted here-document, where the shell expands nothing; pass it "
                      "in environment, or as an argument",
                      pattern);
    const char *gap = place == SHELL_SINGLE_QUOTES ? "'" : "";
    size_t number = environment->count;
    *line += place == SHELL_DOCUMENT ? sprintf(*line, "${PARE_VALUE_%zu}", number)
                                     : sprintf(*line, "%s${PARE_VALUE_%zu+\"$PARE_VALUE_%zu\"}%s",
                                               gap, number, number, gap);
    return words_add(environment, arena, arena_printf(arena, "PARE_VALUE_%zu=%s", number, value));
}

static pare_status add_inline(struct scope *scope, const struct node *node) {
    if (node->kind != NODE_TEXT)
        return refuse(node, "inline must be text for the shell; put it in quotes");
    char *line;
    TRY(ARENA_ALLOC(&scope->plan->arena, line, INLINE_GROWTH * strlen(node->text) + 1));
    char *end = line;
    struct shell_scanner scanner = {0};
    for (const char *at = node->text; *at;) {
        size_t length = reference_length(at);
        if (length && *at != '\\') {
            TRY(add_shell_variable(&end, scope, node, at, shell_scanner_place(&scanner)));
            shell_scanner_step(&scanner, "x");
        } else if (length) {
            length = size_max(shell_scanner_step(&scanner, ++at), 2);
            end = mempcpy(end, at, length);
        } else {
            TRY(check_plain_text(node, at));
            length = shell_scanner_step(&scanner, at);
            end = mempcpy(end, at, length);
        }
        at += length;
    }
    TRY(add_argument(scope, "/bin/sh"));
    TRY(add_argument(scope, "-ec"));
    return add_argument(scope, line);
}

static pare_status add_inputs(struct scope *scope, const struct node *node) {
    struct words paths = {0};
    scope->is_input = true;
    scope->met_result = false;
    TRY(expand_list(&paths, scope, node));
    scope->is_input = false;
    for (size_t i = 0; i < paths.count; i++) {
        if (scope->met_result && strstr(paths.items[i], "<<"))
            continue;
        const char *label;
        TRY(ARENA_PRINTF(&scope->plan->arena, label, "inputs.%zu", i));
        TRY(call_add_input(scope, (struct input){label, paths.items[i], .node = node}));
    }
    return PARE_OK;
}

pare_status call_make_script(struct scope *scope) {
    const struct node *task = scope->task->node, *script = node_field(task, "script");
    const struct node *arguments = node_field(task, "args");
    if (!script && arguments)
        return refuse(arguments, "args go with script, not with inline");
    TRY(script ? add_script(scope, script) : add_inline(scope, node_field(task, "inline")));
    if (arguments)
        TRY(add_arguments(scope, arguments));
    return add_inputs(scope, node_field(task, "inputs"));
}
