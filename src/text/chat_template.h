/* A model's chat template. It renders as transformers' apply_chat_template does. */
#ifndef PARE_TEXT_CHAT_TEMPLATE_H
#define PARE_TEXT_CHAT_TEMPLATE_H

#include <time.h>

#include "base/json.h"

struct chat_template;

/* Reads the template and the special tokens' texts from a model's folder. PARE_NOT_FOUND if it has
 * no template. */
pare_status chat_template_open(struct chat_template **opened, const char *folder);
void chat_template_close(struct chat_template *chat_template); /* accepts NULL */

/* The same for a model in one file, whose `settings` stand for tokenizer_config.json. With NULL for
 * those, `place` is a folder. */
pare_status chat_template_from_settings(struct chat_template **opened, json_t *settings,
                                        const char *place);

/* The text of a folder's templates "default" and "tool_use", unparsed, as an object. The caller
 * owns it, also on failure. */
pare_status chat_template_sources(json_t **sources, const json_t *settings, const char *folder);

struct chat {
    const json_t *messages;  /* an array of objects */
    const json_t *tools;     /* may be NULL */
    const json_t *variables; /* further ones, such as enable_thinking; may be NULL */
    bool add_generation_prompt;
    /* What strftime_now shows, in UTC. 0 for SOURCE_DATE_EPOCH, or else the local clock. */
    time_t now;
};

struct text_span {
    size_t begin, end; /* in bytes */
};

/* Zeroed, it is ready. It may be used again and again before it is freed. */
struct rendering {
    char *text; /* valid UTF-8, with a terminating zero */
    size_t size, capacity;
    /* What {% generation %} blocks wrote, in order. None if one stands in a macro or in a block
     * whose text is captured, since the text may then end up anywhere. */
    struct text_span *generated;
    size_t generated_count, generated_capacity;
};

/* Threads may share a template. */
pare_status chat_template_render(const struct chat_template *chat_template, const struct chat *chat,
                                 struct rendering *rendering);
void rendering_free(struct rendering *rendering);

#endif
