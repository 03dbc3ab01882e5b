#include "text/dataset/fields.h"

#include "base/json_text.h"
#include "base/names.h"
#include "text/chat/shapes.h"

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
        if (span_equals_in_any_case(wanted, name))
            return true;
    return false;
}

pare_status refuse_without(json_t *fields, struct span name, const char *remedy) {
    struct name_list keys = {0};
    for (void *at = json_object_iter(fields); at; at = json_object_iter_next(fields, at)) {
        const json_t *value = json_object_iter_value(at);
        char key[80];
        snprintf(key, sizeof key, "%.60s%s", json_object_iter_key(at),
                 json_is_null(value)       ? " (null)"
                 : json_is_text(value, "") ? " (empty)"
                                           : "");
        if (json_object_iter_key_len(at))
            name_list_add(&keys, key);
    }
    return fail(PARE_BAD_INPUT, "no \"%.*s\" field (found: %.200s); %s", SPAN_QUOTED(name),
                *keys.text ? keys.text : "none", remedy);
}

static pare_status refuse_type(struct span name, const json_t *value) {
    return fail(PARE_BAD_INPUT, "\"%.*s\" must be a string%s", SPAN_QUOTED(name),
                json_is_null(value) ? ", not null" : "");
}

/* In JSON, or as Python prints it, which is how pandas saves a list in CSV. */
static bool looks_like_turns(const json_t *value) {
    static const char *const keys[][2] = {{"\"role\"", "\"content\""},
                                          {"'role'", "'content'"},
                                          {"\"from\"", "\"value\""},
                                          {"'from'", "'value'"}};
    const char *text = json_string_value(value);
    if (!text || strncmp(text, "[{", 2) != 0)
        return false;
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (strstr(text, keys[i][0]) && strstr(text, keys[i][1]))
            return true;
    return false;
}

pare_status turns_read(json_t **turns, json_t *value) {
    *turns = json_is_array(value) ? json_incref(value) : NULL;
    if (!json_is_string(value) || !span_starts_with(text_skip_blanks(json_span(value)), SPAN("[")))
        return PARE_OK;
    json_t *list;
    json_error_t error;
    TRY(json_parse(&list, json_string_value(value), json_string_length(value), NULL, &error));
    if (!list && looks_like_turns(value))
        return fail(PARE_BAD_INPUT,
                    "a string looks like a list of messages, but is not valid JSON: %s",
                    error.text);
    const json_t *first = json_array_get(list, 0);
    if (json_object_get(first, "role") || json_object_get(first, "from"))
        *turns = list;
    else
        json_decref(list);
    return PARE_OK;
}

/* Under the key's usual spelling, which find_field prefers. */
static pare_status unpack_turns(json_t *fields, const char *key, bool is_required) {
    json_t *packed = FIRST_FIELD(fields, key), *turns;
    if (!json_string_length(packed) || !(is_required || looks_like_turns(packed)))
        return PARE_OK;
    TRY(turns_read(&turns, packed));
    if (turns)
        return json_put(fields, key, turns);
    return is_required
               ? fail(PARE_BAD_INPUT, "\"%s\" is a string, and must be a list, or one in JSON", key)
               : PARE_OK;
}

static pare_status unpack_chat(json_t *fields) {
    if (!row_is_chat(fields) || !row_has_turns(fields)) {
        TRY(unpack_turns(fields, "messages", true));
        TRY(unpack_turns(fields, "conversations", true));
        TRY(unpack_turns(fields, "conversation", false));
    }
    if (FIRST_FIELD(fields, "messages", "conversations", "conversation", "instruction", "prompt") !=
        FIRST_FIELD(fields, "prompt"))
        return PARE_OK;
    TRY(unpack_turns(fields, "prompt", false));
    /* After a plain prompt, such JSON is what the model should learn to write. */
    return json_is_array(FIRST_FIELD(fields, "prompt")) ? unpack_turns(fields, "completion", false)
                                                        : PARE_OK;
}

/* A table cannot tell an empty text from none. */
static pare_status settle_usual(json_t *fields) {
    json_t *text = find_field(fields, SPAN("text"));
    if (!json_string_length(text)) {
        TRY(unpack_chat(fields));
        if (row_is_chat(fields)) {
            json_object_del(fields, "text");
            return PARE_OK;
        }
    }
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
        json_t *turns = NULL;
        if (is_alone)
            TRY(turns_read(&turns, value));
        if (turns)
            return json_put(settled, "messages", turns);
        if (!json_is_string(value))
            return refuse_type(name, value);
        if (joined->size && json_string_length(value))
            TRY(buffer_append(joined, SPAN("\n\n")));
        TRY(buffer_append(joined, json_span(value)));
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
