/* Walks the tree: expressions in evaluate.c, statements in execute.c, and loops in loop.c. After a
 * failure the machine is not used again, so nothing restores its state on the way out. */
#ifndef PARE_TEXT_TEMPLATE_EVALUATE_H
#define PARE_TEXT_TEMPLATE_EVALUATE_H

#include "text/template/syntax.h"

/* The variables of a scope while it runs. */
struct frame {
    struct frame *outer;
    bool has_ended;
    struct value slots[];
};

struct macro {
    const struct node *node;
    struct frame *outer;
};

static inline struct value *frame_variable(struct frame *frame, struct place place) {
    for (size_t i = 0; i < place.hops; i++)
        frame = frame->outer;
    return &frame->slots[place.slot];
}

/* Returns `status`. The innermost node that fails gives the message its line. */
static inline pare_status machine_ascend(struct machine *machine, const struct node *node,
                                         pare_status status) {
    machine->depth--;
    if (status != PARE_OK && !machine->failed_line)
        machine->failed_line = node->line;
    return status;
}

pare_status frame_make(struct machine *machine, struct frame **frame, const struct node *scope,
                       struct frame *outer);

/* Makes the frame the current one, and gives its variables their first values. */
pare_status frame_enter(struct machine *machine, struct frame *frame, const struct node *scope);

/* Both in one, with a frame inside the current one. */
pare_status scope_enter(struct machine *machine, const struct node *scope);

static inline void frame_leave(struct machine *machine, struct frame *frame) {
    frame->has_ended = true;
    machine->frame = frame->outer;
}

pare_status evaluate(struct machine *machine, struct value *out, const struct node *node);
pare_status execute(struct machine *machine, const struct node *node);
pare_status execute_captured(struct machine *machine, struct value *text, const struct node *node);
pare_status target_assign(struct machine *machine, const struct node *target, struct value value);

pare_status execute_loop(struct machine *machine, const struct node *node);
pare_status loop_attribute(struct machine *machine, struct value *out, struct loop *loop,
                           struct span name);

#endif
