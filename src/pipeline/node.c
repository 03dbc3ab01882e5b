#include "pipeline/node.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdlib.h>

#include "base/random.h"
#include "shell/words.h"

struct node *node_new(struct arena *arena, enum node_kind kind, const char *place,
                      const char *text) {
    struct node *node = arena_alloc(arena, 1, sizeof *node);
    if (node)
        *node = (struct node){.kind = kind, .place = place, .text = text};
    return node;
}

static unsigned char folded(char letter) {
    return letter == '-' ? '_' : (unsigned char)letter;
}

static uint64_t hash_key(const char *key) {
    uint64_t hash = 0;
    for (; key && *key; key++)
        hash = random_mix(hash + folded(*key));
    return hash;
}

bool same_key(const char *a, const char *b) {
    for (; folded(*a) == folded(*b); a++, b++)
        if (!*a)
            return true;
    return false;
}

bool key_is_among(const char *key, const char *const *keys) {
    while (*keys && !same_key(key, *keys))
        keys++;
    return *keys != NULL;
}

pare_status node_add(struct node *parent, struct arena *arena, const char *key,
                     struct node *value) {
    if (!value)
        return PARE_NO_MEMORY;
    return APPEND(arena, parent->entries, parent->count, (struct entry){key, hash_key(key), value});
}

struct entry *node_entry(const struct node *parent, const char *key) {
    if (parent && parent->kind == NODE_LIST) {
        char *end;
        size_t index = strtoul(key, &end, 10);
        bool valid = isdigit((unsigned char)*key) && !*end && index < parent->count;
        return valid ? &parent->entries[index] : NULL;
    }
    uint64_t hash = hash_key(key);
    for (size_t i = 0; parent && i < parent->count; i++)
        if (parent->entries[i].hash == hash && same_key(parent->entries[i].key, key))
            return &parent->entries[i];
    return NULL;
}

struct node *node_field(const struct node *parent, const char *key) {
    const struct entry *entry = node_entry(parent, key);
    return entry && entry->value->kind != NODE_NULL ? entry->value : NULL;
}

void node_error(const struct node *node, const char *format, ...) {
    char text[1536];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    error_set("%s: %s", node->place, text);
}

struct choices choices_for(const char *word) {
    return (struct choices){.guess = {.word = word, .length = strlen(word)}};
}

void choices_add(struct choices *choices, const char *name) {
    pare_guess_consider(&choices->guess, name);
    name_list_add(&choices->known, name);
}

void choices_add_all(struct choices *choices, const char *const *names) {
    for (; *names; names++)
        choices_add(choices, *names);
}

void choices_add_keys(struct choices *choices, const struct node *map) {
    for (size_t i = 0; map && map->kind == NODE_MAP && i < map->count; i++)
        choices_add(choices, map->entries[i].key);
}

const char *choices_hint(struct choices *choices) {
    const char *known = choices->known.text;
    if (choices->guess.name)
        snprintf(choices->hint, sizeof choices->hint, "did you mean %s?", choices->guess.name);
    else if (*known)
        snprintf(choices->hint, sizeof choices->hint, "use %s%s",
                 strchr(known, ',') ? "one of " : "", known);
    else
        return "there are none";
    return choices->hint;
}
