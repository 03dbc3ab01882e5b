/* The texts with which a template opens and closes the assistant's turns. They are learned from
 * what it makes of a few small chats, so no template needs to be known by name. */
#ifndef PARE_TEXT_CHAT_MARKERS_H
#define PARE_TEXT_CHAT_MARKERS_H

#include "text/buffer.h"
#include "text/chat_template.h"

/* The time that templates see in data, so that rows repeat: 1 January 2025. */
#define DATA_TIME ((time_t)1735689600)

/* Zeroed, it is ready. A marker that the template does not show is empty. */
struct markers {
    /* After a user's turn; and after a tool's result, if that differs. */
    struct span openers[2];
    /* After words; and after a tool call, if that differs. */
    struct span closers[2];
    struct arena arena;
};

/* Fails only if the template refuses the plainest chat. `variables` may be NULL. */
pare_status markers_learn(struct markers *markers, const struct chat_template *chat_template,
                          const json_t *variables);
void markers_free(struct markers *markers);

/* A copy of `value`, or NULL, in whose strings no marker is left, though all keep their lengths.
 * The caller owns it. Sets *changed if there was one. */
pare_status markers_disarm(json_t **copy, bool *changed, const struct markers *markers,
                           const json_t *value);

#endif
