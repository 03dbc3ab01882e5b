#include "pipeline/yaml.h"

#include <yaml.h>

#define MAX_YAML_BYTES (4 * MIB)

enum {
    MAX_DEPTH = 32,
    MAX_KEYS = 10000,   /* of a map, and anchors of a file */
    MAX_NODES = 200000, /* with every alias written out */
    MAX_KEY_BYTES = 256,
};

struct reader {
    yaml_parser_t parser;
    yaml_event_t event;
    struct arena *arena;
    struct span text;
    const char *source;
    bool by_line;
    const char *place; /* of the current event */
    size_t line, nodes;
    struct node anchors;
};

#define malformed(reader, ...)                                                                     \
    (node_error(&(struct node){.place = (reader)->place}, __VA_ARGS__), PARE_BAD_INPUT)

bool yaml_is_null(const char *text) {
    return key_is_among(text, (const char *const[]){"", "~", "null", "Null", "NULL", NULL});
}

static pare_status move_to_line(struct reader *reader, size_t line) {
    if (!reader->by_line || line + 1 == reader->line)
        return PARE_OK;
    reader->line = line + 1;
    return ARENA_PRINTF(reader->arena, reader->place, "%s:%zu", reader->source, reader->line);
}

/* Two causes that cannot be seen on the page, and that libyaml does not name. */
static const char *invisible_cause(const struct reader *reader) {
    struct span text = reader->text;
    if (memmem(text.text, text.size, "\n\t", 2) || memmem(text.text, text.size, " \t", 2))
        return "; the file has tabs, and YAML is indented with spaces";
    if (memmem(text.text, text.size, "\xC2\xA0", 2))
        return "; the file has no-break spaces, which YAML takes for letters";
    return "";
}

static pare_status explain_failure(struct reader *reader) {
    const yaml_parser_t *parser = &reader->parser;
    if (parser->error == YAML_MEMORY_ERROR)
        return fail(PARE_NO_MEMORY, "out of memory while reading %s", reader->source);
    if (parser->error == YAML_READER_ERROR) {
        size_t line = 0; /* this part of libyaml counts only bytes */
        for (size_t i = 0; i < size_min(parser->problem_offset, reader->text.size); i++)
            line += reader->text.text[i] == '\n';
        TRY(move_to_line(reader, line));
        return malformed(reader, "%s; save the file as UTF-8", parser->problem);
    }
    TRY(move_to_line(reader, parser->problem_mark.line));
    if (!parser->context)
        return malformed(reader, "this is not YAML: %s%s", parser->problem,
                         invisible_cause(reader));
    return malformed(reader, "this is not YAML: %s, %s from line %zu%s", parser->problem,
                     parser->context, parser->context_mark.line + 1, invisible_cause(reader));
}

static pare_status advance(struct reader *reader) {
    yaml_event_delete(&reader->event);
    if (!yaml_parser_parse(&reader->parser, &reader->event))
        return explain_failure(reader);
    return move_to_line(reader, reader->event.start_mark.line);
}

static pare_status make_node(struct node **node, struct reader *reader, enum node_kind kind,
                             size_t depth) {
    if (depth > MAX_DEPTH)
        return malformed(reader, "values may be nested %d deep at most", MAX_DEPTH);
    if (++reader->nodes > MAX_NODES)
        return malformed(reader, "a recipe may hold %d values at most, with aliases written out",
                         MAX_NODES);
    *node = node_new(reader->arena, kind, reader->place, NULL);
    return *node ? PARE_OK : PARE_NO_MEMORY;
}

static pare_status copy_node(struct node **copy, struct reader *reader, const struct node *original,
                             size_t depth) {
    TRY(make_node(copy, reader, original->kind, depth));
    (*copy)->place = original->place;
    (*copy)->text = original->text;
    for (size_t i = 0; i < original->count; i++) {
        struct node *value;
        TRY(copy_node(&value, reader, original->entries[i].value, depth + 1));
        TRY(node_add(*copy, reader->arena, original->entries[i].key, value));
    }
    return PARE_OK;
}

static pare_status read_alias(struct node **node, struct reader *reader, size_t depth) {
    const char *name = (const char *)reader->event.data.alias.anchor;
    const struct entry *anchor = node_entry(&reader->anchors, name);
    if (!anchor)
        return malformed(reader,
                         "*%s has no finished anchor &%s before it; if it is text, put it "
                         "in quotes",
                         name, name);
    return copy_node(node, reader, anchor->value, depth);
}

static pare_status scalar_text(const char **text, struct reader *reader) {
    const char *value = (const char *)reader->event.data.scalar.value;
    if (strlen(value) != reader->event.data.scalar.length)
        return malformed(reader, "a value cannot hold a NUL character");
    return ARENA_PRINTF(reader->arena, *text, "%s", value);
}

static pare_status read_scalar(struct node **node, struct reader *reader, size_t depth) {
    const char *text;
    TRY(scalar_text(&text, reader));
    const char *tag = (const char *)reader->event.data.scalar.tag;
    bool is_null = tag ? strcmp(tag, YAML_NULL_TAG) == 0
                       : reader->event.data.scalar.plain_implicit && yaml_is_null(text);
    TRY(make_node(node, reader, is_null ? NODE_NULL : NODE_TEXT, depth));
    (*node)->text = is_null ? NULL : text;
    return PARE_OK;
}

static pare_status read_node(struct node **node, struct reader *reader, size_t depth);

static pare_status read_list(struct node **list, struct reader *reader, size_t depth) {
    TRY(make_node(list, reader, NODE_LIST, depth));
    for (;;) {
        struct node *item;
        TRY(advance(reader));
        if (reader->event.type == YAML_SEQUENCE_END_EVENT)
            return PARE_OK;
        TRY(read_node(&item, reader, depth + 1));
        TRY(node_add(*list, reader->arena, NULL, item));
    }
}

static pare_status add_key(struct reader *reader, struct node *map, const char *key,
                           struct node *value) {
    if (map->count == MAX_KEYS)
        return malformed(reader, "a map may have %d keys at most, and a file as many anchors",
                         MAX_KEYS);
    if (strlen(key) > MAX_KEY_BYTES)
        return malformed(reader, "a name may have %d bytes at most", MAX_KEY_BYTES);
    return node_add(map, reader->arena, key, value);
}

/* A map's own keys win over merged ones, and earlier maps of a list over later ones. */
static pare_status merge(struct reader *reader, struct node *map, const struct node *source) {
    if (source->kind != NODE_MAP && source->kind != NODE_LIST)
        return refuse(source, "<< takes a map, or a list of maps");
    for (size_t i = 0; i < source->count; i++) {
        const struct entry *entry = &source->entries[i];
        if (!entry->key)
            TRY(merge(reader, map, entry->value));
        else if (!node_entry(map, entry->key))
            TRY(add_key(reader, map, entry->key, entry->value));
    }
    return PARE_OK;
}

static pare_status read_map(struct node **map, struct reader *reader, size_t depth) {
    struct node *merged = NULL;
    TRY(make_node(map, reader, NODE_MAP, depth));
    for (;;) {
        TRY(advance(reader));
        if (reader->event.type == YAML_MAPPING_END_EVENT)
            return merged ? merge(reader, *map, merged) : PARE_OK;
        if (reader->event.type != YAML_SCALAR_EVENT)
            return malformed(reader, "a key must be a name");
        const char *key, *place = reader->place;
        TRY(scalar_text(&key, reader));
        bool merges = strcmp(key, "<<") == 0;
        const struct entry *twin = node_entry(*map, key);
        if (merges && merged)
            return malformed(reader, "<< comes twice; merge several maps with <<: [*a, *b]");
        if (twin)
            return malformed(reader, "the key %s comes twice; it is also at %s", key,
                             twin->value->place);
        struct node *value;
        TRY(advance(reader));
        TRY(read_node(&value, reader, depth + 1));
        value->place = place;
        if (merges)
            merged = value;
        else
            TRY(add_key(reader, *map, key, value));
    }
}

static pare_status remember(struct reader *reader, const char *anchor, struct node *node) {
    struct entry *earlier = node_entry(&reader->anchors, anchor);
    if (!earlier)
        return add_key(reader, &reader->anchors, anchor, node);
    earlier->value = node;
    return PARE_OK;
}

/* Reads the value that the current event begins. */
static pare_status read_node(struct node **node, struct reader *reader, size_t depth) {
    const yaml_event_t *event = &reader->event;
    if (event->type == YAML_ALIAS_EVENT)
        return read_alias(node, reader, depth);
    /* The events of scalars, lists and maps all begin with these two fields. */
    const char *anchor = (const char *)event->data.scalar.anchor;
    const char *tag = (const char *)event->data.scalar.tag;
    if (tag && !key_is_among(tag, (const char *const[]){YAML_NULL_TAG, YAML_BOOL_TAG, YAML_STR_TAG,
                                                        YAML_INT_TAG, YAML_FLOAT_TAG, YAML_SEQ_TAG,
                                                        YAML_MAP_TAG, NULL}))
        return malformed(reader, "the tag %s has no meaning here; if it is text, put it in quotes",
                         tag);
    if (anchor)
        TRY(ARENA_PRINTF(reader->arena, anchor, "%s", (const char *)event->data.scalar.anchor));
    if (event->type == YAML_SCALAR_EVENT)
        TRY(read_scalar(node, reader, depth));
    else if (event->type == YAML_SEQUENCE_START_EVENT)
        TRY(read_list(node, reader, depth));
    else
        TRY(read_map(node, reader, depth));
    return anchor ? remember(reader, anchor, *node) : PARE_OK;
}

static pare_status read_stream(struct node **root, struct reader *reader) {
    TRY(advance(reader));
    TRY(make_node(root, reader, NODE_NULL, 0));
    for (;;) {
        TRY(advance(reader));
        if (reader->event.type == YAML_STREAM_END_EVENT)
            return PARE_OK;
        struct node *document;
        TRY(advance(reader));
        TRY(read_node(&document, reader, 0));
        if (document->kind != NODE_NULL && (*root)->kind != NODE_NULL)
            return refuse(document, "a second document begins here, and a recipe is one");
        if (document->kind != NODE_NULL)
            *root = document;
        TRY(advance(reader));
    }
}

pare_status yaml_read(struct node **root, struct arena *arena, struct span text, const char *source,
                      bool by_line) {
    if (text.size > MAX_YAML_BYTES)
        return fail(PARE_BAD_INPUT, "%s is over %zu MiB, which is too large for a recipe", source,
                    MAX_YAML_BYTES / MIB);
    struct reader reader = {.arena = arena,
                            .text = text,
                            .source = source,
                            .by_line = by_line,
                            .place = source,
                            .anchors = {.kind = NODE_MAP}};
    if (!yaml_parser_initialize(&reader.parser))
        return fail(PARE_NO_MEMORY, "out of memory while reading %s", source);
    yaml_parser_set_input_string(&reader.parser, (const unsigned char *)text.text, text.size);
    pare_status status = read_stream(root, &reader);
    yaml_event_delete(&reader.event);
    yaml_parser_delete(&reader.parser);
    return status;
}
