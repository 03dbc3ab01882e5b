/* Experts that are stacked in one tensor, seen as the tensors that they would be one by one.
 * Outputs hold them so, as quantized layouts must. */
#include <string.h>

#include "checkpoint/checkpoint.h"

#define MOST_STACKED ((size_t)1 << 16)

struct stack_kind {
    const char *ending;
    const char *members[2]; /* that share each expert's rows */
};

static const struct stack_kind *kind_of(const struct tensor *tensor, const char *layers) {
    static const struct stack_kind kinds[] = {{".experts.gate_up_proj", {"gate_proj", "up_proj"}},
                                              {".experts.up_proj", {"up_proj"}},
                                              {".experts.down_proj", {"down_proj"}}};
    const char *ending = strstr(tensor->name, ".experts.");
    enum format format;
    if (!ending || strncmp(tensor->name, layers, strlen(layers)) != 0 || tensor->rank != 3 ||
        !tensor->bytes || tensor->shape[0] > MOST_STACKED ||
        !format_from_dense_dtype(&format, tensor->dtype))
        return NULL;
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (strcmp(ending, kinds[i].ending) == 0 && !(kinds[i].members[1] && tensor->shape[1] % 2))
            return &kinds[i];
    return NULL;
}

struct tensor_list {
    struct tensor *items;
    size_t count, capacity;
};

static pare_status add_pieces(struct tensor_list *list, const struct tensor *stack,
                              const struct stack_kind *kind, struct arena *arena) {
    size_t members = kind->members[1] ? 2 : 1, count = members * stack->shape[0];
    int stem = (int)(strrchr(stack->name, '.') - stack->name);
    TRY(RESERVE(list->items, list->capacity, list->count + count));
    for (size_t i = 0; i < count; i++) {
        struct tensor *piece = &list->items[list->count++];
        *piece = (struct tensor){.dtype = stack->dtype,
                                 .rank = 2,
                                 .shape = {stack->shape[1] / members, stack->shape[2]},
                                 .elements = stack->elements / count,
                                 .bytes = stack->bytes / count,
                                 .data = stack->data + stack->bytes / count * i,
                                 .file = stack->file};
        TRY(ARENA_PRINTF(arena, piece->name, "%.*s.%zu.%s.weight", stem, stack->name, i / members,
                         kind->members[i % members]));
    }
    return PARE_OK;
}

static pare_status unstack(struct checkpoint *checkpoint, const char *layers,
                           struct tensor_list *list) {
    size_t count;
    const struct tensor *tensors = tensor_set_all(checkpoint->tensors, &count);
    bool found = false;
    for (size_t i = 0; i < count; i++) {
        const struct stack_kind *kind = kind_of(&tensors[i], layers);
        found |= kind != NULL;
        TRY(kind ? add_pieces(list, &tensors[i], kind, &checkpoint->arena)
                 : RESERVE(list->items, list->capacity, list->count + 1));
        if (!kind)
            list->items[list->count++] = tensors[i];
    }
    if (!found)
        return PARE_OK;
    TRY(tensor_set_replace(checkpoint->tensors, list->items, list->count));
    mem_free(checkpoint->claimed);
    return ALLOC(checkpoint->claimed, list->count);
}

pare_status checkpoint_unstack_experts(struct checkpoint *checkpoint, const char *layers) {
    struct tensor_list list = {0};
    pare_status status = unstack(checkpoint, layers, &list);
    mem_free(list.items);
    return status;
}
