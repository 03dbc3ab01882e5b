#include "pipeline/parts.h"

#include "pipeline/identity.h"
#include "pipeline/record.h"
#include "pipeline/reference.h"

#define MAX_TASKS 20000

struct fan {
    struct resources resources;
    struct words items;
};

static pare_status read_fan(struct fan *fan, struct plan *plan, const struct entry *task) {
    const struct resources *resources = &fan->resources;
    const struct node *list = node_field(task->value, "for_each");
    TRY(resources_read(&fan->resources, plan, task->value));
    if (list && resources->array)
        return refuse(list, "%s has both for_each and an array; keep one", task->key);
    TRY(expand_list(&fan->items, &(struct scope){.plan = plan}, list));
    if (list && (!fan->items.count || fan->items.count > MAX_PARTS))
        return refuse(list, "for_each takes from 1 to %d values, not %zu", MAX_PARTS,
                      fan->items.count);
    for (size_t i = 0; i < resources->array_count; i++)
        TRY(words_add(&fan->items, &plan->arena,
                      arena_printf(&plan->arena, "%zu", resources->array[i])));
    return PARE_OK;
}

/* Fills the parts, and after them the whole. */
static pare_status spread(struct task *tasks, struct plan *plan, struct node *names,
                          const struct entry *entry, const struct fan *fan) {
    struct arena *arena = &plan->arena;
    struct task *whole = tasks + fan->items.count;
    *whole = (struct task){.name = entry->key,
                           .home = entry->key,
                           .node = entry->value,
                           .outputs = {.kind = NODE_MAP},
                           .resources = fan->resources};
    for (size_t i = 0; i < fan->items.count; i++) {
        struct task *part = &tasks[i];
        *part = *whole;
        part->whole = whole;
        part->item = fan->items.items[i];
        part->number = fan->resources.array ? fan->resources.array[i] : i;
        TRY(ARENA_PRINTF(arena, part->name, "%s.%zu", whole->name, part->number));
        TRY(ARENA_PRINTF(arena, part->home, "%s/%zu", whole->name, part->number));
        TRY(node_add(names, arena, part->name, entry->value));
    }
    whole->part_count = fan->items.count;
    whole->parts = whole->part_count ? tasks : NULL;
    return node_add(names, arena, whole->name, entry->value);
}

pare_status parts_make_tasks(struct plan *plan) {
    const struct node *written = plan->recipe.tasks;
    struct fan *fans;
    struct task *tasks;
    size_t count = 0;
    TRY(ARENA_ALLOC(&plan->arena, fans, written->count));
    for (size_t i = 0; i < written->count; i++) {
        TRY(read_fan(&fans[i], plan, &written->entries[i]));
        if ((count += fans[i].items.count + 1) > MAX_TASKS)
            return refuse(written->entries[i].value,
                          "a recipe may have %d tasks at most, with their parts", MAX_TASKS);
    }
    struct node *names = node_new(&plan->arena, NODE_MAP, written->place, NULL);
    if (!names)
        return PARE_NO_MEMORY;
    TRY(ARENA_ALLOC(&plan->arena, tasks, count));
    for (size_t i = 0; i < written->count; i++)
        TRY(spread(tasks + names->count, plan, names, &written->entries[i], &fans[i]));
    plan->recipe.tasks = names;
    plan->tasks = tasks;
    plan->task_count = count;
    return PARE_OK;
}

static pare_status gather(struct plan *plan, struct task *whole, json_t *identity, json_t *result,
                          json_t *outputs) {
    pare_stage *stage = &whole->stage;
    stage->seconds = 0;
    for (const struct task *part = whole->parts; part < whole; part++) {
        TRY(json_put(identity, part->name, json_pack("O?", json_field(part->manifest, "started"))));
        TRY(json_push(json_object_get(result, "parts"),
                      json_pack("O?", json_field(part->manifest, "result"))));
        stage->seconds += part->stage.seconds;
    }
    bool has_failed = stage->state == PARE_STAGE_FAILED;
    if (!has_failed)
        TRY(reason_to_run(&stage->reason, plan, whole, identity));
    if (!stage->reason) {
        stage->state = PARE_STAGE_CACHED;
        return stage_take_result(plan, whole);
    }
    if (plan_only_looks(plan))
        return PARE_OK;
    TRY(stage_manifest_draft(whole, identity));
    stage->state = has_failed ? PARE_STAGE_FAILED : PARE_STAGE_DONE;
    TRY(stage_manifest_end(plan, whole, outputs, has_failed ? NULL : result));
    return stage_take_result(plan, whole);
}

pare_status parts_gather(struct plan *plan, struct task *whole) {
    json_t *identity = json_object(), *result = json_pack("{s[]}", "parts"),
           *outputs = json_object();
    pare_status status = gather(plan, whole, identity, result, outputs);
    json_decref(identity);
    json_decref(result);
    json_decref(outputs);
    return status;
}
