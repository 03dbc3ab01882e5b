#include "text/chat/message.h"

#include <strings.h>

#include "text/json_fields.h"
#include "text/tokenizer/fields.h"

pare_status nested_json_read(json_t **value, const json_t *object, const char *key,
                             json_type type) {
    json_t *field = FIRST_FIELD(object, key);
    *value = NULL;
    if (!field || (json_is_string(field) && text_is_blank(json_span(field))))
        return PARE_OK;
    json_t *read = json_is_string(field) ? json_row_parse(json_span(field)) : json_incref(field);
    bool fits = read && (json_typeof(read) == type || json_is_null(read));
    if (fits && json_array_size(read) + json_object_size(read))
        *value = read;
    else
        json_decref(read);
    return fits ? PARE_OK
                : fail(PARE_BAD_INPUT, "\"%s\" must be %s, or a string that holds one in JSON", key,
                       type == JSON_ARRAY ? "a list" : "an object");
}

/* NULL for a name that is not known. */
static const char *usual_role(const char *name) {
    static const char *const names[][2] = {
        {"system", "system"},       {"user", "user"},      {"human", "user"},
        {"assistant", "assistant"}, {"gpt", "assistant"},  {"chatgpt", "assistant"},
        {"model", "assistant"},     {"bot", "assistant"},  {"ai", "assistant"},
        {"bard", "assistant"},      {"bing", "assistant"}, {"function_call", "assistant"},
        {"tool", "tool"},           {"function", "tool"},  {"observation", "tool"},
    };
    struct span word = text_trim((struct span){name, strlen(name)});
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (word.size == strlen(names[i][0]) && strncasecmp(word.text, names[i][0], word.size) == 0)
            return names[i][1];
    return NULL;
}

bool message_has_usual_role(const json_t *message) {
    return usual_role(json_string_value(json_field(message, "role"))) != NULL;
}

static pare_status join_parts(struct buffer *text, const json_t *parts) {
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const json_t *part = json_array_get(parts, i);
        const json_t *words = json_is_string(part) ? part : json_field(part, "text");
        const char *type = json_text(json_field(part, "type"));
        if (!json_is_string(words))
            return fail(PARE_UNSUPPORTED,
                        "a part of type \"%.40s\" has no text, and pare reads only text",
                        type ? type : "");
        TRY(buffer_append(text, i ? SPAN("\n") : SPAN("")));
        TRY(buffer_append(text, json_span(words)));
    }
    return PARE_OK;
}

static pare_status put_content(json_t *message, json_t *content) {
    /* A tool's result may be any value. It is for the template to print it. */
    bool is_result = json_is_text(json_field(message, "role"), "tool") &&
                     !json_is_text(json_field(json_array_get(content, 0), "type"), "text");
    if (json_is_string(content) || (content && is_result))
        return json_put(message, "content", json_incref(content));
    if (content && !json_is_array(content))
        return fail(PARE_BAD_INPUT, "its content must be a string, a list of parts or null");
    struct buffer text = {0};
    pare_status status = join_parts(&text, content);
    if (status == PARE_OK)
        status = json_put(message, "content", json_stringn(buffer_span(&text).text, text.size));
    buffer_free(&text);
    return status;
}

/* Templates print arguments as JSON, so those that come in a string would be escaped twice. */
static pare_status add_call(json_t *calls, json_t *call) {
    bool wrapped = json_field(call, "function") != NULL;
    json_t *given = wrapped ? json_field(call, "function") : call, *arguments;
    if (!json_is_string(json_field(given, "name")))
        return fail(PARE_BAD_INPUT, "a tool call needs a \"function\" with a \"name\"");
    TRY(json_push(
        calls, wrapped ? json_copy(call)
                       : json_pack("{ss sO*}", "type", "function", "id", json_field(call, "id"))));
    json_t *added = json_array_get(calls, json_array_size(calls) - 1);
    TRY(json_put(added, "function",
                 wrapped ? json_copy(given)
                         : json_pack("{sO}", "name", json_field(given, "name"))));
    TRY(nested_json_read(&arguments, given, "arguments", JSON_OBJECT));
    return json_put(json_field(added, "function"), "arguments",
                    arguments ? arguments : json_object());
}

/* `calls` is a list, or one call. Templates take even an empty list to mean a call. */
static pare_status put_calls(json_t *message, json_t *calls) {
    json_object_del(message, "tool_calls");
    size_t count = json_is_array(calls) ? json_array_size(calls) : calls != NULL;
    if (count)
        TRY(json_put(message, "tool_calls", json_array()));
    for (size_t i = 0; i < count; i++)
        TRY(add_call(json_field(message, "tool_calls"),
                     json_is_array(calls) ? json_array_get(calls, i) : calls));
    return PARE_OK;
}

/* In ShareGPT, a turn from "function_call" has its calls as its text. */
static pare_status read_calls(json_t **calls, json_t **content, const json_t *turn,
                              const char *speaker) {
    if (strcasecmp(speaker, "function_call") != 0) {
        TRY(nested_json_read(calls, turn, "tool_calls", JSON_ARRAY));
        return *calls ? PARE_OK : nested_json_read(calls, turn, "function_call", JSON_OBJECT);
    }
    *calls = json_is_string(*content) ? json_row_parse(json_span(*content)) : NULL;
    *content = NULL;
    return *calls ? PARE_OK : fail(PARE_BAD_INPUT, "a function_call must hold its call in JSON");
}

static pare_status copy_other_fields(json_t *message, json_t *turn) {
    for (void *at = json_object_iter(turn); at; at = json_object_iter_next(turn, at)) {
        const char *key = json_object_iter_key(at);
        if (json_field(turn, key) && strcmp(key, "from") != 0 && strcmp(key, "value") != 0)
            TRY(json_put(message, key, json_incref(json_object_iter_value(at))));
    }
    if (json_is_string(json_field(turn, "reasoning")) && !json_field(turn, "reasoning_content"))
        TRY(json_put(message, "reasoning_content", json_incref(json_field(turn, "reasoning"))));
    return PARE_OK;
}

pare_status message_add(json_t *messages, json_t *turn) {
    bool sharegpt = !json_field(turn, "role");
    const char *speaker = json_text(json_field(turn, sharegpt ? "from" : "role"));
    if (!speaker || !*speaker)
        return fail(PARE_BAD_INPUT, "expected an object with a \"role\" and a \"content\"");
    const char *role = usual_role(speaker);
    if (!role && sharegpt)
        return fail(PARE_BAD_INPUT, "it is from \"%.40s\"; use system, human, gpt or tool",
                    speaker);
    TRY(json_push(messages, json_object()));
    json_t *message = json_array_get(messages, json_array_size(messages) - 1), *calls;
    TRY(copy_other_fields(message, turn));
    TRY(json_put(message, "role", json_string(role ? role : speaker)));

    const char *key = json_object_get(turn, "content") ? "content" : "value";
    json_t *content = json_field(turn, key);
    TRY(read_calls(&calls, &content, turn, speaker));
    pare_status status = put_calls(message, calls);
    json_decref(calls);
    TRY(status);
    if (!json_object_get(turn, key) && !json_field(message, "tool_calls"))
        return fail(PARE_BAD_INPUT, "it has no \"%s\"", sharegpt ? "value" : "content");
    return put_content(message, content);
}
