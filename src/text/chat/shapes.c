#include "text/chat/shapes.h"

#include <string.h>

#include "text/chat/message.h"
#include "text/json_fields.h"

static json_t *turns_of(const json_t *fields) {
    json_t *turns = FIRST_FIELD(fields, "messages", "conversations", "conversation");
    return json_is_array(turns) ? turns : NULL;
}

static json_t *answer_of(const json_t *fields) {
    return FIRST_FIELD(fields, "completion", "output", "response");
}

bool row_is_chat(const json_t *fields) {
    return turns_of(fields) || (FIRST_FIELD(fields, "instruction", "prompt") && answer_of(fields));
}

bool row_has_turns(const json_t *fields) {
    const json_t *turns = turns_of(fields);
    return turns ? json_is_object(json_array_get(turns, 0)) : !json_is_text(answer_of(fields), "");
}

static pare_status add_turns(json_t *messages, const json_t *turns) {
    for (size_t i = 0; i < json_array_size(turns); i++)
        TRY(error_within(message_add(messages, json_array_get(turns, i)), "message %zu", i + 1));
    return PARE_OK;
}

static pare_status add_text(json_t *messages, const char *role, json_t *text, const char *name) {
    if (!json_is_string(text))
        return fail(PARE_BAD_INPUT, "%s must be a string", name);
    return json_push(messages, json_pack("{ss sO}", "role", role, "content", text));
}

static pare_status add_text_or_turns(json_t *messages, const char *role, json_t *value,
                                     const char *name) {
    return json_is_array(value) ? error_within(add_turns(messages, value), "%s", name)
                                : add_text(messages, role, value, name);
}

static pare_status add_history(json_t *messages, const json_t *history) {
    static const char name[] = "each half of a pair in \"history\"";
    for (size_t i = 0; i < json_array_size(history); i++) {
        const json_t *pair = json_array_get(history, i);
        if (json_array_size(pair) != 2)
            return fail(PARE_BAD_INPUT,
                        "item %zu of \"history\" must be a question and its answer, in a list",
                        i + 1);
        TRY(add_text(messages, "user", json_array_get(pair, 0), name));
        TRY(add_text(messages, "assistant", json_array_get(pair, 1), name));
    }
    return PARE_OK;
}

/* The string `key`, with the row's input after a blank line. */
static pare_status add_question(json_t *messages, const json_t *fields, const char *key) {
    const json_t *question = FIRST_FIELD(fields, key);
    const json_t *input = FIRST_FIELD(fields, "input", "context");
    if (!json_is_string(question) || (input && !json_is_string(input)))
        return fail(PARE_BAD_INPUT, "\"%s\" and its input must be strings", key);
    bool both = json_string_length(question) && json_string_length(input);
    return json_push(messages, json_pack("{ss ss%++%}", "role", "user", "content",
                                         json_string_value(question), json_string_length(question),
                                         both ? "\n\n" : "", input ? json_string_value(input) : "",
                                         json_string_length(input)));
}

/* The answers inside a prompt are context. */
static pare_status add_prompt(json_t *messages, const json_t *fields) {
    json_t *prompt = FIRST_FIELD(fields, "prompt");
    const json_t *input = FIRST_FIELD(fields, "input");
    /* A prompt that was made from the input holds it already. */
    bool lacks_input =
        json_text(prompt) && json_text(input) && !strstr(json_text(prompt), json_text(input));
    TRY(lacks_input ? add_question(messages, fields, "prompt")
                    : add_text_or_turns(messages, "user", prompt, "\"prompt\""));
    for (size_t i = 0; i < json_array_size(messages); i++)
        if (message_is_answer(json_array_get(messages, i)))
            TRY(json_put(json_array_get(messages, i), "weight", json_integer(0)));
    return PARE_OK;
}

static pare_status read_messages(struct chat_row *row, const json_t *fields) {
    json_t *messages = row->messages, *answer = answer_of(fields), *history;
    if (turns_of(fields))
        return add_turns(messages, turns_of(fields));
    TRY(nested_json_read(&history, fields, "history", JSON_ARRAY));
    pare_status status = add_history(messages, history);
    json_decref(history);
    TRY(status);
    /* Alpaca rows often come with a "prompt" that repeats the instruction in a frame of its own. */
    const json_t *instruction = FIRST_FIELD(fields, "instruction");
    if (instruction && instruction == FIRST_FIELD(fields, "instruction", "prompt")) {
        TRY(add_question(messages, fields, "instruction"));
    } else {
        TRY(add_prompt(messages, fields));
        row->is_text_pair = json_is_string(FIRST_FIELD(fields, "prompt")) && json_is_string(answer);
    }
    return add_text_or_turns(messages, "assistant", answer, "the answer");
}

static pare_status add_system(json_t *messages, json_t *system) {
    if (system && !json_is_string(system))
        return fail(PARE_BAD_INPUT, "\"system\" must be a string");
    if (!json_string_length(system) ||
        json_is_text(json_field(json_array_get(messages, 0), "role"), "system"))
        return PARE_OK;
    json_t *message = json_pack("{ss sO}", "role", "system", "content", system);
    return json_array_insert_new(messages, 0, message) == 0
               ? PARE_OK
               : fail(PARE_NO_MEMORY, "out of memory while reading a chat");
}

pare_status chat_row_read(struct chat_row *row, const json_t *fields) {
    *row = (struct chat_row){.messages = json_array()};
    TRY(read_messages(row, fields));
    TRY(add_system(row->messages, FIRST_FIELD(fields, "system")));
    row->is_text_pair &= json_array_size(row->messages) == 2;
    TRY(nested_json_read(&row->tools, fields, "tools", JSON_ARRAY));
    return nested_json_read(&row->variables, fields, "chat_template_kwargs", JSON_OBJECT);
}

void chat_row_free(struct chat_row *row) {
    json_decref(row->messages);
    json_decref(row->tools);
    json_decref(row->variables);
    *row = (struct chat_row){0};
}
