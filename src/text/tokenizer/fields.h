/* Typed fields of tokenizer.json. Errors name the field; callers add the place. */
#ifndef PARE_TEXT_TOKENIZER_FIELDS_H
#define PARE_TEXT_TOKENIZER_FIELDS_H

#include "text/json_fields.h"

/* These two leave their output as it is if the field is absent. */
pare_status field_flag(bool *flag, const json_t *object, const char *key);
pare_status field_choice(int *choice, const json_t *object, const char *key,
                         const char *const *names, size_t count);

pare_status field_count(size_t *count, const json_t *object, const char *key);

/* The text is copied into the arena. */
pare_status field_text(struct span *text, struct arena *arena, const json_t *object,
                       const char *key);
pare_status field_character(struct span *character, struct arena *arena, const json_t *object,
                            const char *key);

/* A normalizer, pre-tokenizer, post-processor or decoder is a list of parts, nested in any way by
 * parts of type Sequence. */
enum {
    MOST_PARTS = 32
};

struct parts {
    const json_t *items[MOST_PARTS];
    size_t count;
};

/* `list_key` is the field in which a Sequence holds its members. NULL has no parts. */
pare_status parts_flatten(struct parts *parts, const json_t *component, const char *list_key);

const char *part_type(const json_t *part);
bool part_is(const json_t *part, const char *type);

#define refuse_part(part, known)                                                                   \
    fail(PARE_UNSUPPORTED, "the type %.80s is not implemented; pare has %s", part_type(part), known)

#endif
