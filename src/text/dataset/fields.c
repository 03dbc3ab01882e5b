#include "text/dataset/fields.h"

#include <strings.h>

#include "base/names.h"
#include "text/chat/shapes.h"
#include "text/dataset/json_row.h"

static bool equals_in_any_case(struct span a, struct span b) {
    return a.size == b.size && strncasecmp(a.text, b.text, a.size) == 0;
}

/* Takes the first name off the list; false after the last. */
static bool next_name(const char **list, struct span *name) {
    if (!*list)
        return false;
    *name = (struct span){*list, strcspn(*list, ",")};
    *list = name->text[name->size] ? name->text + name->size + 1 : NULL;
    return true;
}

bool field_is_wanted(const void *text_field, struct span name) {
    const char *list = text_field ? text_field : "text," CHAT_FIELDS;
    for (struct span wanted; next_name(&list, &wanted);)
        if (equals_in_any_case(wanted, name))
            return true;
    return false;
}

json_t *find_field(json_t *fields, struct span name) {
    json_t *value = json_object_getn(fields, name.text, name.size);
    for (void *at = json_object_iter(fields); at && !value; at = json_object_iter_next(fields, at))
        if (equals_in_any_case(
                (struct span){json_object_iter_key(at), json_object_iter_key_len(at)}, name))
            value = json_object_iter_value(at);
    return value;
}

pare_status refuse_without(json_t *fields, struct span name, const char *remedy) {
    struct name_list keys = {0};
    for (void *at = json_object_iter(fields); at; at = json_object_iter_next(fields, at)) {
        char key[80];
        snprintf(key, sizeof key, "%.60s%s", json_object_iter_key(at),
                 json_is_null(json_object_iter_value(at)) ? " (null)" : "");
        name_list_add(&keys, key);
    }
    return fail(PARE_BAD_INPUT, "no \"%.*s\" field (found: %.200s); %s", SPAN_QUOTED(name),
                *keys.text ? keys.text : "none", remedy);
}

static pare_status refuse_type(struct span name, const json_t *value) {
    return fail(PARE_BAD_INPUT, "\"%.*s\" must be a string%s", SPAN_QUOTED(name),
                json_is_null(value) ? ", not null" : "");
}

static struct span span_of_string(const json_t *string) {
    return (struct span){json_string_value(string), json_string_length(string)};
}

json_t *turns_in(json_t *value) {
    if (!json_is_string(value) ||
        !span_starts_with(text_skip_blanks(span_of_string(value)), SPAN("[")))
        return json_is_array(value) ? json_incref(value) : NULL;
    json_t *turns = json_row_parse(span_of_string(value), NULL);
    const json_t *first = json_array_get(turns, 0);
    if (json_object_get(first, "role") || json_object_get(first, "from"))
        return turns;
    json_decref(turns);
    return NULL;
}

static pare_status unpack_turns(json_t *fields, const char *key) {
    json_t *packed = json_object_get(fields, key);
    if (!json_string_length(packed))
        return PARE_OK;
    json_t *turns = turns_in(packed);
    return turns ? json_put(fields, key, turns)
                 : fail(PARE_BAD_INPUT, "\"%s\" is a string, and must be a list, or one in JSON",
                        key);
}

/* A table cannot tell an empty text from none. */
static pare_status settle_usual(json_t *fields) {
    json_t *text = find_field(fields, SPAN("text"));
    if (!json_string_length(text) && !row_is_chat(fields)) {
        TRY(unpack_turns(fields, "messages"));
        TRY(unpack_turns(fields, "conversations"));
        if (row_is_chat(fields))
            json_object_del(fields, "text");
    }
    if (row_is_chat(fields))
        return PARE_OK;
    if (text)
        return json_is_string(text) ? json_put(fields, "text", json_incref(text))
                                    : refuse_type(SPAN("text"), text);
    return refuse_without(fields, SPAN("text"),
                          "name the field with --text-field, or give a chat as a list of "
                          "\"messages\", as \"instruction\" and \"output\", or as "
                          "\"prompt\" and \"completion\"");
}

static pare_status gather(json_t *settled, struct buffer *joined, json_t *fields,
                          const char *text_field) {
    bool is_alone = !strchr(text_field, ',');
    for (struct span name; next_name(&text_field, &name);) {
        json_t *value = find_field(fields, name);
        if (!value)
            return refuse_without(fields, name, "name one of these");
        json_t *turns = is_alone ? turns_in(value) : NULL;
        if (turns)
            return json_put(settled, "messages", turns);
        if (!json_is_string(value))
            return refuse_type(name, value);
        if (joined->size && json_string_length(value))
            TRY(buffer_append(joined, SPAN("\n\n")));
        TRY(buffer_append(joined, span_of_string(value)));
    }
    return json_put(settled, "text", json_stringn_nocheck(buffer_span(joined).text, joined->size));
}

pare_status fields_settle(json_t **fields, const char *text_field) {
    if (!text_field)
        return settle_usual(*fields);
    json_t *settled = json_object();
    struct buffer joined = {0};
    pare_status status = gather(settled, &joined, *fields, text_field);
    buffer_free(&joined);
    json_decref(*fields);
    *fields = settled;
    return status;
}
