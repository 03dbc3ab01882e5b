#include "pipeline/graph.h"

#include <fnmatch.h>

#include "pipeline/call.h"
#include "store/folder.h"

bool path_is_within(const char *path, const char *folder) {
    size_t length = strlen(folder);
    return strncmp(path, folder, length) == 0 &&
           (!path[length] || path[length] == '/' || length == 1);
}

pare_status task_add_edge(struct plan *plan, struct task *task, struct edge edge) {
    if (edge.task->whole && edge.task->whole != task)
        edge.task = edge.task->whole;
    for (size_t i = 0; i < task->edge_count; i++)
        if (task->edges[i].task == edge.task) {
            task->edges[i].takes_data |= edge.takes_data;
            return PARE_OK;
        }
    return APPEND(&plan->arena, task->edges, task->edge_count, edge);
}

/* The task that writes `path`, or a folder that it lies in. With `above`, only the second. */
static struct task *find_producer(const struct plan *plan, const char *path, bool above) {
    char ancestor[PATH_MAX];
    snprintf(ancestor, sizeof ancestor, "%s", path);
    if (above)
        path_to_parent(ancestor);
    for (; ancestor[1]; path_to_parent(ancestor)) {
        const json_t *number = json_object_get(plan->producers, ancestor);
        if (number)
            return &plan->tasks[json_integer_value(number)];
    }
    return NULL;
}

static pare_status register_output(struct plan *plan, size_t number, const struct node *output) {
    const struct task *task = &plan->tasks[number];
    const json_t *rival = json_object_get(plan->producers, output->text);
    if (rival)
        return refuse(output, "%s and %s both write %s; give each its own output",
                      plan->tasks[json_integer_value(rival)].name, task->name, output->text);
    if (json_object_set_new_nocheck(plan->producers, output->text,
                                    json_integer((json_int_t)number)) != 0)
        return fail(PARE_NO_MEMORY, "out of memory while planning %s", task->name);
    return PARE_OK;
}

pare_status graph_register_outputs(struct plan *plan) {
    /* A skipped task writes nothing, so another may stand in for it. */
    for (size_t i = 0; i < plan->task_count; i++)
        for (size_t k = 0; !plan->tasks[i].skip && k < plan->tasks[i].outputs.count; k++)
            TRY(register_output(plan, i, plan->tasks[i].outputs.entries[k].value));
    for (const struct task *task = plan->tasks; task < plan->tasks + plan->task_count; task++)
        for (size_t k = 0; !task->skip && k < task->outputs.count; k++) {
            const struct node *output = task->outputs.entries[k].value;
            const struct task *outer = find_producer(plan, output->text, true);
            if (outer && outer != task)
                return refuse(output, "%s writes %s, inside an output of %s; give each its own",
                              task->name, output->text, outer->name);
        }
    return PARE_OK;
}

/* The run's folder is no part of a folder that it lies in. Nor is a command's output part of a
 * model that it was put into; only scripts change models in place. */
static bool is_part_of(const struct plan *plan, const struct input *folder, const char *path,
                       const struct task *producer) {
    if (folder->is_pattern)
        return fnmatch(folder->path, path, 0) == 0;
    return path_is_within(path, folder->path) && !(folder->is_model && producer->command) &&
           (!path_is_within(path, plan->folder) || path_is_within(folder->path, plan->folder));
}

/* A folder that others write into is read only after them. Their outputs become inputs of their
 * own, since the hash of a folder leaves them out. */
static pare_status add_outputs_inside(struct plan *plan, struct task *task, size_t index) {
    const struct input folder = task->call.inputs[index]; /* the array is going to move */
    const char *path;
    json_t *number;
    json_object_foreach(plan->producers, path, number) {
        const struct task *producer = find_producer(plan, path, false);
        if (!producer || producer == task || !is_part_of(plan, &folder, path, producer))
            continue;
        const char *label;
        task->call.inputs[index].holds_outputs = true;
        TRY(ARENA_PRINTF(&plan->arena, label, "%s%s", folder.label,
                         path + (folder.is_pattern ? 0 : strlen(folder.path))));
        TRY(call_add_input(&(struct scope){.plan = plan, .task = task},
                           (struct input){label, path, .node = folder.node}));
    }
    return PARE_OK;
}

pare_status graph_link_inputs(struct plan *plan, struct task *task) {
    for (size_t i = 0; i < task->call.input_count; i++) {
        struct input *input = &task->call.inputs[i];
        struct task *producer = find_producer(plan, input->path, false);
        input->producer = producer;
        if (producer == task)
            return refuse(input->node, "%s would overwrite its own input %s", task->name,
                          input->written);
        if (producer)
            TRY(task_add_edge(plan, task, (struct edge){producer, true}));
        else if (!path_is_file(input->path))
            TRY(add_outputs_inside(plan, task, i));
    }
    return PARE_OK;
}

struct visit {
    size_t next_edge;
    bool is_open, is_placed;
    struct task *from;
};

static pare_status refuse_cycle(const struct plan *plan, const struct visit *visits,
                                const struct task *start, const struct task *end) {
    if (start == end)
        return refuse(start->node, "%s waits for itself", start->name);
    struct name_list names = {0};
    for (const struct task *task = end; task != start; task = visits[task - plan->tasks].from)
        name_list_add(&names, task->name);
    return refuse(start->node, "these tasks wait for each other in a cycle: %s, %s", start->name,
                  names.text);
}

/* Depth first, but without recursion, since a chain may be long. */
static pare_status place(struct plan *plan, struct visit *visits, struct task *task,
                         size_t *placed) {
    while (task && !visits[task - plan->tasks].is_placed) {
        struct visit *visit = &visits[task - plan->tasks];
        visit->is_open = true;
        if (visit->next_edge == task->edge_count) {
            visit->is_placed = true;
            plan->order[(*placed)++] = task;
            task = visit->from;
            continue;
        }
        struct task *next = task->edges[visit->next_edge++].task;
        struct visit *ahead = &visits[next - plan->tasks];
        if (ahead->is_placed)
            continue;
        if (ahead->is_open)
            return refuse_cycle(plan, visits, next, task);
        ahead->from = task;
        task = next;
    }
    return PARE_OK;
}

/* A numbered script that says nothing of what it reads may read anything, and so follows all tasks
 * before it. Edges up to the previous such script are enough. */
static pare_status chain_numbered_scripts(struct plan *plan) {
    for (size_t i = 0, first = 0; i < plan->task_count; i++) {
        struct task *task = plan->order[i];
        const char *name = task->whole ? task->whole->name : task->name;
        if (task->command || task->skip || !is_numbered(name) || task->edge_count ||
            node_entry(task->node, "needs") || node_entry(task->node, "inputs"))
            continue;
        for (size_t k = first; k < i; k++)
            if (!plan->order[k]->whole)
                TRY(task_add_edge(plan, task, (struct edge){plan->order[k], false}));
        first = task->whole ? first : i;
    }
    return PARE_OK;
}

pare_status graph_sort(struct plan *plan) {
    struct visit *visits;
    TRY(ARENA_ALLOC(&plan->arena, visits, plan->task_count));
    TRY(ARENA_ALLOC(&plan->arena, plan->order, plan->task_count));
    for (size_t i = 0, placed = 0; i < plan->task_count; i++)
        TRY(place(plan, visits, &plan->tasks[i], &placed));
    return chain_numbered_scripts(plan);
}
