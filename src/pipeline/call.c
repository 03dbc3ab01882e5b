#include "pipeline/call.h"

#include "pipeline/graph.h"
#include "store/data_name.h"

pare_status call_add_input(struct scope *scope, struct input input) {
    struct call *call = &scope->task->call;
    TRY(plan_resolve(&input.path, scope->plan, input.node, input.written));
    return APPEND(&scope->plan->arena, call->inputs, call->input_count, input);
}

pare_status setting_add_word(struct words *words, struct arena *arena,
                             const struct setting *setting, const char *value) {
    const pare_recipe_option *option = setting->option;
    if (option->is_operand)
        return words_add(words, arena, *value == '-' ? arena_printf(arena, "./%s", value) : value);
    return words_add(
        words, arena,
        arena_printf(arena, "--%s%s%s", option->name, value ? "=" : "", value ? value : ""));
}

static pare_status add_data_inputs(struct scope *scope, const struct setting *setting) {
    struct data_name name;
    TRY(error_within(data_name_parse(&name, setting->value, &scope->plan->arena), "%s",
                     setting->node->place));
    for (const struct data_part *part = name.parts; part < name.parts + name.count; part++)
        TRY(call_add_input(scope, (struct input){setting->option->name, part->place,
                                                 .node = setting->node, .data_name = setting->value,
                                                 .is_pattern = part->kind != PLACE_PATH,
                                                 .is_hub_data = part->kind == PLACE_HUB}));
    return PARE_OK;
}

static pare_status add_setting(struct scope *scope, struct setting setting) {
    struct call *call = &scope->task->call;
    struct arena *arena = &scope->plan->arena;
    pare_option_role role = setting.option->role;
    TRY(setting_add_word(&call->arguments, arena, &setting, setting.value));
    if (scope->met_result)
        return PARE_OK;
    if (role == PARE_ROLE_MODEL)
        TRY(call_add_input(scope, (struct input){setting.option->name, setting.value,
                                                 .node = setting.node, .is_model = true}));
    if (role == PARE_ROLE_INPUT)
        TRY(add_data_inputs(scope, &setting));
    return APPEND(arena, call->settings, call->setting_count, setting);
}

static pare_status expand_map(struct words *values, struct scope *scope, const struct node *node) {
    struct arena *arena = &scope->plan->arena;
    TRY(follow_variable(&node, scope));
    if (!node || node->kind != NODE_MAP)
        return expand_list(values, scope, node);
    for (const struct entry *entry = node->entries; entry < node->entries + node->count; entry++) {
        const char *value;
        TRY(expand_text(&value, scope, entry->value));
        if (value)
            TRY(words_add(values, arena, arena_printf(arena, "%s=%s", entry->key, value)));
    }
    return PARE_OK;
}

/* An option has one value at most, but for a list. A flag's is NULL. */
static pare_status read_values(struct words *values, struct scope *scope,
                               const pare_recipe_option *option, const struct node *node) {
    const char *value = NULL;
    bool is_set = false;
    if (option->takes_map)
        return expand_map(values, scope, node);
    if (option->role == PARE_ROLE_LIST)
        return expand_list(values, scope, node);
    if (option->role == PARE_ROLE_FLAG)
        TRY(expand_flag(&is_set, scope, node));
    else if (option->role == PARE_ROLE_OUTPUT)
        value = node_field(&scope->task->outputs, option->name)->text;
    else
        TRY(expand_text(&value, scope, node));
    value = value ? value : option->fallback;
    return value || is_set ? APPEND(&scope->plan->arena, values->items, values->count, value)
                           : PARE_OK;
}

pare_status call_make_command(struct scope *scope) {
    struct task *task = scope->task;
    const pare_recipe_command *command = task->command;
    TRY(words_add(&task->call.arguments, &scope->plan->arena, scope->plan->options->program.path));
    TRY(words_add(&task->call.arguments, &scope->plan->arena, command->name));
    for (size_t i = 0; i < command->option_count; i++) {
        const pare_recipe_option *option = &command->options[i];
        const struct node *node = node_field(task->node, option->name);
        struct words values = {0};
        if (same_key(option->name, "cache")) /* that key is the task's own */
            continue;
        scope->is_input = option->role == PARE_ROLE_MODEL || option->role == PARE_ROLE_INPUT;
        scope->met_result = false;
        TRY(read_values(&values, scope, option, node));
        if (!values.count && option->required && node && node->text)
            return refuse(node,
                          "%s needs %s, but a variable in %s is unset; set it with "
                          "NAME=VALUE after the recipe",
                          task->name, option->name, node->text);
        if (!values.count && option->required)
            return refuse(task->node, "%s needs the key %s", task->name, option->name);
        for (size_t k = 0; k < values.count; k++)
            TRY(add_setting(scope,
                            (struct setting){option, values.items[k], node ? node : task->node}));
    }
    scope->is_input = false;
    return PARE_OK;
}

static pare_status read_environment(struct scope *scope) {
    struct arena *arena = &scope->plan->arena;
    const struct node *map = node_field(scope->task->node, "environment");
    TRY(follow_variable(&map, scope));
    if (!map || map->kind == NODE_NULL)
        return PARE_OK;
    if (map->kind != NODE_MAP)
        return refuse(map, "environment must be a map from names to values");
    for (size_t i = 0; i < map->count; i++) {
        const struct entry *entry = &map->entries[i];
        const char *value = "";
        if (!*entry->key || strchr(entry->key, '='))
            return refuse(entry->value, "'%s' cannot name an environment variable", entry->key);
        if (entry->value->kind != NODE_NULL)
            TRY(expand_text(&value, scope, entry->value));
        if (value)
            TRY(words_add(&scope->task->call.environment, arena,
                          arena_printf(arena, "%s=%s", entry->key, value)));
    }
    return PARE_OK;
}

/* Slurm's own count would be of the parts that had to run. */
static pare_status add_array_variables(struct arena *arena, struct task *task) {
    if (!task->resources.array)
        return PARE_OK;
    return WORDS_ADD(
        &task->call.environment, arena,
        arena_printf(arena, "SLURM_ARRAY_TASK_ID=%zu", task->number),
        arena_printf(arena, "SLURM_ARRAY_TASK_COUNT=%zu", task->resources.array_count));
}

static pare_status read_needs(struct plan *plan, struct task *task) {
    const struct node *node = node_field(task->node, "needs");
    struct words names = {0};
    TRY(expand_list(&names, &(struct scope){.plan = plan}, node));
    for (size_t i = 0; i < names.count; i++) {
        struct task *needed = plan_task(plan, names.items[i]);
        if (!needed) {
            struct choices choices = choices_for(names.items[i]);
            choices_add_keys(&choices, plan->recipe.tasks);
            return refuse(node, "there is no task '%s'; %s", names.items[i],
                          choices_hint(&choices));
        }
        TRY(task_add_edge(plan, task, (struct edge){needed, false}));
    }
    return PARE_OK;
}

pare_status call_make(struct plan *plan, struct task *task, bool has_results) {
    struct scope scope = {.plan = plan, .task = task, .part = task, .has_results = has_results};
    task->call = (struct call){0};
    TRY(task->command ? call_make_command(&scope) : call_make_script(&scope));
    TRY(read_environment(&scope));
    TRY(add_array_variables(&plan->arena, task));
    TRY(read_needs(plan, task));
    return words_quote(&task->stage.line, &task->call.arguments, &plan->arena);
}
