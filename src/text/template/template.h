/* Jinja, as far as chat templates use it, in the sandbox that transformers sets up. A template is
 * cut into tokens (lexer), parsed (parse_*), given its variables' places (scopes), and then walked
 * (execute, evaluate) any number of times. What is not implemented is PARE_UNSUPPORTED. */
#ifndef PARE_TEXT_TEMPLATE_TEMPLATE_H
#define PARE_TEXT_TEMPLATE_TEMPLATE_H

#include "text/buffer.h"
#include "text/chat_template.h"

/* Zeroed, it may be freed. */
struct template_program {
    struct arena arena;
    const char *name; /* for messages */
    struct node *root;
    struct span *globals; /* the names that it looks for among the caller's variables */
    size_t global_count, global_capacity;
    size_t variable_count; /* of all scopes */
};

/* Fills a zeroed program, which must be freed even after a failure. */
pare_status template_parse(struct template_program *program, struct span source, const char *name);
void template_free(struct template_program *program);

/* `variables` is an object, and `now` as in struct chat. */
pare_status template_render(const struct template_program *program, const json_t *variables,
                            time_t now, struct rendering *rendering);

#endif
