/* Where the assistant's turns lie in a rendered chat: from after the role's header to the end of
 * the token that ends the turn. */
#ifndef PARE_TEXT_CHAT_ANSWERS_H
#define PARE_TEXT_CHAT_ANSWERS_H

#include "text/chat/markers.h"

/* Zeroed, it is ready. It serves one template. */
struct answers {
    struct text_span *spans; /* of the latest chat, in order */
    size_t count, capacity;
    struct markers markers;
    bool knows_markers;
    json_t *variables; /* for which they hold */
    struct rendering disarmed;
};

/* `rendering` is that of `chat`. Leaves out the answers whose "weight" is 0. */
pare_status answers_find(struct answers *answers, const struct chat_template *chat_template,
                         const struct chat *chat, const struct rendering *rendering);
void answers_free(struct answers *answers);

#endif
