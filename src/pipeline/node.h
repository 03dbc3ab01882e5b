/* A recipe as a tree of texts, lists and maps, in which every node knows where it was written. */
#ifndef PARE_PIPELINE_NODE_H
#define PARE_PIPELINE_NODE_H

#include "base/memory.h"
#include "base/names.h"
#include "pare/spelling.h"

enum node_kind {
    NODE_NULL,
    NODE_TEXT, /* numbers and truth values too: whoever reads one gives it its type */
    NODE_LIST,
    NODE_MAP,
};

struct entry {
    const char *key; /* NULL in a list */
    uint64_t hash;
    struct node *value;
};

struct node {
    enum node_kind kind;
    const char *place; /* "recipe.yaml:12", or the override that set it */
    const char *text;
    struct entry *entries;
    size_t count;
};

/* A text, or with a NULL `text` an empty node of any kind. NULL if memory is short. */
struct node *node_new(struct arena *arena, enum node_kind kind, const char *place,
                      const char *text);

/* `key` is NULL for a list. `value` may be the NULL of a failed node_new. */
pare_status node_add(struct node *parent, struct arena *arena, const char *key, struct node *value);

/* In keys, as in flags, a dash and an underscore are the same. */
bool same_key(const char *a, const char *b);

/* A map's entry by its key, or a list's by its number from 0. NULL if there is none. */
struct entry *node_entry(const struct node *parent, const char *key);

/* The entry's value; NULL also if that is null. */
struct node *node_field(const struct node *parent, const char *key);

/* return refuse(node, "%s takes one value", key); The message begins with the node's place. */
PRINTF_LIKE(2) void node_error(const struct node *node, const char *format, ...);
#define refuse(node, ...) (node_error((node), __VA_ARGS__), PARE_BAD_OPTION)

/* The names that an unknown word might have been. */
struct choices {
    pare_guess guess;
    struct name_list known;
    char hint[sizeof(struct name_list) + 32];
};

struct choices choices_for(const char *word);
void choices_add(struct choices *choices, const char *name);
void choices_add_all(struct choices *choices, const char *const *names); /* up to a NULL */
void choices_add_keys(struct choices *choices, const struct node *map);

/* "did you mean samples?", or else "use one of model, data, samples" */
const char *choices_hint(struct choices *choices);

/* Whether `key` is among the NULL-ended `keys`. */
bool key_is_among(const char *key, const char *const *keys);

#endif
