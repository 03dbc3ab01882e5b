#include "rl/question.h"

#include <stdlib.h>

#include "base/names.h"
#include "text/buffer.h"
#include "text/chat/message.h"

static const char *const prompt_fields[] = {"messages", "prompt", "question", "problem", NULL};
static const char *const answer_fields[] = {"answer", "ground_truth", "expected_answer", "solution",
                                            NULL};

static json_t *first_field(const json_t *fields, const char *const *keys) {
    while (*keys && !json_field(fields, *keys))
        keys++;
    return *keys ? json_field(fields, *keys) : NULL;
}

static pare_status refuse_without_prompt(const json_t *fields, const char *field) {
    struct name_list keys = {0};
    json_t *object = (json_t *)fields;
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at))
        name_list_add(&keys, json_object_iter_key(at));
    return fail(PARE_BAD_INPUT, "no \"%s\" field (found: %.200s)%s",
                field ? field : "messages\", \"prompt\" or \"question",
                *keys.text ? keys.text : "none",
                field ? "" : "; name the prompt's with --text-field");
}

static pare_status read_chat(struct chat_row *chat, const json_t *fields, const char *field,
                             const char *system) {
    json_t *prompt = field ? json_field(fields, field) : first_field(fields, prompt_fields);
    if (!prompt)
        return refuse_without_prompt(fields, field);
    if (!json_string_length(prompt) && !json_array_size(prompt))
        return fail(PARE_BAD_INPUT,
                    "the prompt must be a text or a list of messages, and not empty");
    json_t *own_system = json_field(fields, "system");
    json_t *row = json_pack(
        "{so so* sO* sO*}", "messages",
        json_is_array(prompt) ? json_incref(prompt)
                              : json_pack("[{ss sO}]", "role", "user", "content", prompt),
        "system", json_string_length(own_system) ? json_incref(own_system) : json_string(system),
        "tools", json_field(fields, "tools"), "chat_template_kwargs",
        json_field(fields, "chat_template_kwargs"));
    pare_status status =
        row ? chat_row_read(chat, row) : fail(PARE_NO_MEMORY, "out of memory for a prompt");
    json_decref(row);
    return status;
}

static json_t *last_message(const struct question *question) {
    const json_t *messages = question->chat.messages;
    return json_array_get(messages, json_array_size(messages) - 1);
}

/* A chat's closing answer is no part of the prompt, and serves where the record has no other. */
static pare_status read_answer(struct question *question, const json_t *fields) {
    json_t *answer = first_field(fields, answer_fields), *messages = question->chat.messages;
    bool is_answered = message_is_answer(last_message(question));
    if (!answer)
        answer = json_field(json_field(fields, "reward_model"), "ground_truth");
    if (!answer && is_answered)
        answer = json_field(last_message(question), "content");
    if (json_is_string(answer)) {
        question->answer = json_incref(answer);
    } else if (answer) {
        /* Fifteen digits give back a decimal as it was written. */
        char *text = json_dumps(answer, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
        question->answer = json_string(text);
        free(text);
        if (!question->answer)
            return fail(PARE_NO_MEMORY, "out of memory for an answer");
    }
    if (is_answered)
        json_array_remove(messages, json_array_size(messages) - 1);
    if (!last_message(question) ||
        json_is_text(json_field(last_message(question), "role"), "system"))
        return fail(PARE_BAD_INPUT, "the chat has no turn to answer");
    return PARE_OK;
}

static pare_status apply_frame(json_t *message, const char *frame) {
    const json_t *content = json_field(message, "content");
    const char *mark = strstr(frame, QUESTION_MARK);
    if (!json_is_string(content) || !json_is_text(json_field(message, "role"), "user"))
        return fail(PARE_BAD_INPUT, "prompt-template needs a chat that ends with the user's text");
    return json_put(message, "content",
                    json_pack("s%+%+", frame, (size_t)(mark - frame), json_string_value(content),
                              json_string_length(content), mark + strlen(QUESTION_MARK)));
}

static pare_status encode(struct question *question, const struct phrasing *phrasing) {
    const struct chat_row *row = &question->chat;
    if (phrasing->chat_template) {
        struct chat chat = {row->messages, row->tools, row->variables,
                            .add_generation_prompt = true};
        TRY(chat_template_render(phrasing->chat_template, &chat, &question->rendering));
        /* The template writes the BOS, if the model wants one. */
        return tokenizer_encode(phrasing->tokenizer, &question->tokens, question->rendering.text,
                                question->rendering.size, false);
    }
    const json_t *text = question_prompt(question, phrasing);
    if (json_array_size(row->messages) > 1 || !json_is_string(text))
        return fail(PARE_BAD_INPUT,
                    "without a chat template a prompt is one text, and this one has more turns");
    return tokenizer_encode(phrasing->tokenizer, &question->tokens, json_string_value(text),
                            json_string_length(text), true);
}

pare_status question_read(struct question *question, const json_t *fields, const char *field,
                          const struct phrasing *phrasing) {
    chat_row_free(&question->chat);
    json_decref(question->answer);
    question->answer = NULL;
    question->tokens.count = 0;
    TRY(read_chat(&question->chat, fields, field, phrasing->system));
    TRY(read_answer(question, fields));
    if (phrasing->frame)
        TRY(apply_frame(last_message(question), phrasing->frame));
    TRY(encode(question, phrasing));
    return question->tokens.count ? PARE_OK : fail(PARE_BAD_INPUT, "the prompt has no tokens");
}

json_t *question_prompt(const struct question *question, const struct phrasing *phrasing) {
    return phrasing->chat_template ? question->chat.messages
                                   : json_field(last_message(question), "content");
}

void question_free(struct question *question) {
    chat_row_free(&question->chat);
    json_decref(question->answer);
    rendering_free(&question->rendering);
    tokens_free(&question->tokens);
}
