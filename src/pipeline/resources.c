#include "pipeline/resources.h"

#include <ctype.h>
#include <stdlib.h>
#include <strings.h>

#include "pipeline/parts.h"
#include "pipeline/reference.h"

#define MAX_COUNT 1000000
#define DEFAULT_REQUEUES 3

enum key_kind {
    KEY_COUNT,  /* 1 or more */
    KEY_AMOUNT, /* 0 or more */
    KEY_WORD,
    KEY_TIME,
    KEY_MEMORY,
    KEY_TEXT,
    KEY_LIST,
    KEY_FLAG,
    KEY_ARRAY,
    KEY_HOST,
    KEY_UNUSED, /* Model Optimizer's launcher has it */
};

#define FIELD(name) offsetof(struct resources, name)

static const struct key {
    const char *name;
    enum key_kind kind;
    size_t offset;
    const char *variable; /* of the environment, for a recipe that does not say */
} keys[] = {
    {"nodes", KEY_COUNT, .offset = FIELD(nodes)},
    {"ntasks_per_node", KEY_COUNT, .offset = FIELD(tasks_per_node)},
    {"cpus_per_task", KEY_COUNT, .offset = FIELD(cpus_per_task)},
    {"gpus_per_node", KEY_AMOUNT, .offset = FIELD(gpus_per_node)},
    {"segment", KEY_COUNT, .offset = FIELD(segment)},
    {"partition", KEY_WORD, FIELD(partition), "SLURM_PARTITION"},
    {"account", KEY_WORD, FIELD(account), "SLURM_ACCOUNT"},
    {"qos", KEY_WORD, FIELD(qos), "SLURM_QOS"},
    {"time", KEY_TIME, .offset = FIELD(time)},
    {"mem", KEY_MEMORY, FIELD(memory), "SLURM_MEM"},
    {"container", KEY_TEXT, .offset = FIELD(container)},
    {"container_mounts", KEY_LIST, .offset = FIELD(mounts)},
    {"srun_args", KEY_LIST, .offset = FIELD(srun_arguments)},
    {"requeue", KEY_FLAG, .offset = FIELD(requeue)},
    {"max_requeues", KEY_AMOUNT, .offset = FIELD(max_requeues)},
    {"save_seconds", KEY_COUNT, .offset = FIELD(save_seconds)},
    {"max_parallel", KEY_COUNT, .offset = FIELD(max_parallel)},
    {"array", .kind = KEY_ARRAY},
    {"host", .kind = KEY_HOST},
    {"_factory_", .kind = KEY_UNUSED},
    {"port", .kind = KEY_UNUSED},
    {"local", .kind = KEY_UNUSED},
    {"docker_user", .kind = KEY_UNUSED},
    {"modelopt_install_path", .kind = KEY_UNUSED},
};

/* Takes a whole number off the front of *text. */
static bool take_number(size_t *number, const char **text) {
    if (!isdigit((unsigned char)**text))
        return false;
    char *end;
    *number = strtoul(*text, &end, 10);
    *text = end;
    return *number <= MAX_COUNT;
}

static bool take_letter(const char **text, char letter) {
    bool found = **text == letter;
    *text += found;
    return found;
}

bool parse_slurm_time(size_t *seconds, const char *text) {
    static const size_t units[] = {3600, 60, 1};
    size_t parts[3], count = 0, days = 0;
    *seconds = 0;
    if (strcasecmp(text, "unlimited") == 0 || strcasecmp(text, "infinite") == 0)
        return true;
    bool has_days = strchr(text, '-');
    if (has_days && !(take_number(&days, &text) && take_letter(&text, '-')))
        return false;
    do
        if (count == 3 || !take_number(&parts[count++], &text))
            return false;
    while (take_letter(&text, ':'));
    *seconds = days * 24 * units[0];
    for (size_t i = 0; i < count; i++)
        *seconds += parts[i] * units[i + (!has_days && count < 3)];
    return !*text;
}

static pare_status add_index(struct resources *resources, struct arena *arena,
                             const struct node *node, size_t index) {
    if (resources->array_count && index <= resources->array[resources->array_count - 1])
        return refuse(node, "the numbers of an array must rise, and %zu does not", index);
    if (resources->array_count == MAX_PARTS)
        return refuse(node, "an array may have %d numbers at most", MAX_PARTS);
    return APPEND(arena, resources->array, resources->array_count, index);
}

static pare_status read_array(struct resources *resources, struct arena *arena,
                              const struct node *node, const char *text) {
    const char *at = text;
    bool valid;
    do {
        size_t first = 0, step = 1;
        valid = take_number(&first, &at);
        size_t last = first;
        if (valid && take_letter(&at, '-'))
            valid = take_number(&last, &at) && (!take_letter(&at, ':') || take_number(&step, &at));
        valid = valid && first <= last && step;
        for (; valid && first <= last; first += step)
            TRY(add_index(resources, arena, node, first));
    } while (valid && take_letter(&at, ','));
    if (valid && take_letter(&at, '%'))
        valid = take_number(&resources->max_parallel, &at);
    return valid && !*at ? PARE_OK
                         : refuse(node, "array reads like 0-7, 1,3,5 or 0-15:4%%2, not '%s'", text);
}

static pare_status read_count(size_t *count, const struct node *node, const char *name,
                              const char *text, size_t least) {
    const char *at = text;
    if (take_number(count, &at) && !*at && *count >= least)
        return PARE_OK;
    return refuse(node, "%s takes a whole number from %zu to %d, not '%s'", name, least, MAX_COUNT,
                  text);
}

/* These go into #SBATCH lines, where nothing could quote them reliably. */
static pare_status check_word(const struct key *key, const struct node *node, const char *text) {
    size_t number;
    const char *at = text;
    if (key->kind == KEY_TIME && !parse_slurm_time(&number, text))
        return refuse(node, "time reads like 30, 04:00:00 or 1-12, not '%s'", text);
    at += strspn(at, "0123456789");
    if (key->kind == KEY_MEMORY &&
        (at == text ||
         (*at && (!strchr("KMGTkmgt", *at) || at[1 + (toupper((unsigned char)at[1]) == 'B')]))))
        return refuse(node, "mem reads like 500M, 64G or 0 for all, not '%s'", text);
    for (at = text; key->kind == KEY_WORD && *at; at++)
        if (!strchr(name_letters, *at) && !strchr(".,:+@/", *at))
            return refuse(node, "'%s' cannot name a %s", text, key->name);
    return PARE_OK;
}

static pare_status read_key(struct resources *resources, struct plan *plan, const struct key *key,
                            const struct node *node) {
    struct scope scope = {.plan = plan};
    void *field = (char *)resources + key->offset;
    const char *text;
    if (key->kind == KEY_LIST)
        return expand_list(field, &scope, node);
    if (key->kind == KEY_FLAG)
        return expand_flag(field, &scope, node);
    if (key->kind == KEY_UNUSED)
        return PARE_OK;
    TRY(expand_text(&text, &scope, node));
    if (!text || !*text)
        return PARE_OK;
    switch (key->kind) {
    case KEY_COUNT:
    case KEY_AMOUNT:
        return read_count(field, node, key->name, text, key->kind == KEY_COUNT);
    case KEY_ARRAY:
        return read_array(resources, &plan->arena, node, text);
    case KEY_HOST:
        if (strcmp(text, "localhost") != 0)
            return refuse(node, "pare submits where it runs; run it on %s, and unset host", text);
        return PARE_OK;
    default:
        *(const char **)field = text;
        return check_word(key, node, text);
    }
}

static pare_status find_config(const struct node **config, struct plan *plan,
                               const struct node *parent) {
    *config = node_field(parent, "slurm_config");
    TRY(follow_variable(config, &(struct scope){.plan = plan}));
    if (*config && (*config)->kind != NODE_MAP && (*config)->kind != NODE_NULL)
        return refuse(*config, "slurm_config must be a map of keys");
    for (size_t i = 0; *config && i < (*config)->count; i++) {
        const struct entry *entry = &(*config)->entries[i];
        struct choices choices = choices_for(entry->key);
        bool known = false;
        for (const struct key *key = keys; key < keys + COUNT_OF(keys); key++) {
            known |= same_key(entry->key, key->name);
            if (key->kind < KEY_HOST)
                choices_add(&choices, key->name);
        }
        if (!known)
            return refuse(entry->value, "slurm_config has no key %s; %s", entry->key,
                          choices_hint(&choices));
    }
    return PARE_OK;
}

static pare_status read_config(struct resources *resources, struct plan *plan,
                               const struct node *task) {
    const struct node *own, *shared;
    TRY(find_config(&shared, plan, plan->recipe.pipeline));
    TRY(find_config(&own, plan, task));
    for (const struct key *key = keys; key < keys + COUNT_OF(keys); key++) {
        /* A task's null takes back what the pipeline says. */
        const struct entry *entry = node_entry(own, key->name);
        entry = entry ? entry : node_entry(shared, key->name);
        const char *inherited =
            key->variable && plan->options->slurm ? getenv(key->variable) : NULL;
        struct node fallback = {NODE_TEXT, .place = key->variable, .text = inherited};
        if (entry || inherited)
            TRY(read_key(resources, plan, key, entry ? entry->value : &fallback));
    }
    size_t limit;
    if (resources->time && parse_slurm_time(&limit, resources->time) && limit &&
        resources->save_seconds >= limit)
        return refuse(task, "with save_seconds of %zu, a time of %s leaves none to work",
                      resources->save_seconds, resources->time);
    return PARE_OK;
}

pare_status resources_read(struct resources *resources, struct plan *plan,
                           const struct node *task) {
    *resources = (struct resources){.nodes = 1, .max_requeues = DEFAULT_REQUEUES};
    return plan_is_on_slurm(plan) ? read_config(resources, plan, task) : PARE_OK;
}

pare_status resources_fit(struct plan *plan, struct task *task) {
    struct resources *resources = &task->resources;
    const struct node *node = node_field(task->node, "ranks");
    const char *text;
    size_t slots = resources->nodes * size_max(resources->tasks_per_node, 1);
    /* A script may well start ranks of its own, so it gets several only if it says so. */
    resources->ranks = task->command ? slots : 1;
    TRY(expand_text(&text, &(struct scope){.plan = plan}, node));
    if (text)
        TRY(read_count(&resources->ranks, node, "ranks", text, 1));
    if (task->command && !task->command->shares_work) {
        if (text && resources->ranks > 1)
            return refuse(node, "%s runs in one process; take ranks off %s", task->command->name,
                          task->name);
        resources->ranks = resources->nodes = resources->tasks_per_node = 1;
        resources->segment = 0;
    }
    if (!resources->tasks_per_node)
        resources->tasks_per_node = (resources->ranks + resources->nodes - 1) / resources->nodes;
    if (resources->ranks > resources->nodes * resources->tasks_per_node)
        return refuse(node ? node : task->node,
                      "%zu ranks do not fit nodes of %zu times ntasks_per_node of %zu",
                      resources->ranks, resources->nodes, resources->tasks_per_node);
    return PARE_OK;
}
