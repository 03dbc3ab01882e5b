#include "text/chat/answers.h"

#include "text/chat/message.h"

#define REMEDY                                                                                     \
    "put {%% generation %%} tags around the answers in the template, or use --train-on-prompts"

static pare_status add_span(struct answers *answers, size_t begin, size_t end) {
    TRY(RESERVE(answers->spans, answers->capacity, answers->count + 1));
    answers->spans[answers->count++] = (struct text_span){begin, end};
    return PARE_OK;
}

/* The size of the one of two markers that `text` starts with, or 0. */
static size_t marker_at(struct span text, const struct span markers[static 2]) {
    for (size_t i = 0; i < 2; i++)
        if (markers[i].size && text.size && text.text[0] == markers[i].text[0] &&
            span_starts_with(text, markers[i]))
            return markers[i].size;
    return 0;
}

/* Some templates close their {% generation %} before the token that ends the turn, and a model
 * trained by them never learns to stop. */
static pare_status take_generated(struct answers *answers, const struct rendering *rendering) {
    struct span text = {rendering->text, rendering->size};
    for (size_t i = 0; i < rendering->generated_count; i++) {
        struct text_span span = rendering->generated[i];
        size_t next =
            i + 1 < rendering->generated_count ? rendering->generated[i + 1].begin : text.size;
        struct span rest = text_skip_blanks(span_slice(text, span.end, size_max(next, span.end)));
        size_t closer = marker_at(rest, answers->markers.closers);
        TRY(add_span(answers, span.begin,
                     closer ? (size_t)(rest.text - text.text) + closer : span.end));
    }
    return PARE_OK;
}

/* An answer runs to a closer from the last opener before it. Where the opener is only the end of
 * the turn before, as Mistral's is, it also follows turns that no answer does. */
static pare_status scan(struct answers *answers, struct span text) {
    size_t begin = 0;
    for (size_t at = 0; at < text.size;) {
        struct span rest = span_slice(text, at, text.size);
        size_t opener = marker_at(rest, answers->markers.openers);
        size_t closer = opener ? 0 : marker_at(rest, answers->markers.closers);
        at += size_max(opener + closer, 1);
        if (closer && begin)
            TRY(add_span(answers, begin, at));
        if (opener || closer)
            begin = opener ? at : 0;
    }
    return PARE_OK;
}

/* A chat's own words may imitate the markers. If so, a second rendering with those words changed
 * shows which of them are the template's. */
static pare_status render_disarmed(struct span *text, struct answers *answers,
                                   const struct chat_template *chat_template,
                                   const struct chat *chat) {
    json_t *messages = NULL, *tools = NULL;
    bool changed = false;
    pare_status status = markers_disarm(&messages, &changed, &answers->markers, chat->messages);
    if (status == PARE_OK)
        status = markers_disarm(&tools, &changed, &answers->markers, chat->tools);
    if (status == PARE_OK && changed) {
        struct chat disarmed = *chat;
        disarmed.messages = messages;
        disarmed.tools = tools;
        status = chat_template_render(chat_template, &disarmed, &answers->disarmed);
        *text = (struct span){answers->disarmed.text, answers->disarmed.size};
    }
    json_decref(messages);
    json_decref(tools);
    return status;
}

static pare_status find_by_markers(struct answers *answers,
                                   const struct chat_template *chat_template,
                                   const struct chat *chat, const struct rendering *rendering) {
    const struct markers *markers = &answers->markers;
    if (!markers->openers[0].size || !markers->closers[0].size)
        return fail(PARE_UNSUPPORTED,
                    "the chat template does not mark where the assistant's turns %s; " REMEDY,
                    markers->closers[0].size ? "begin" : "end");
    struct span text = {rendering->text, rendering->size};
    TRY(render_disarmed(&text, answers, chat_template, chat));
    if (text.size != rendering->size)
        return fail(PARE_UNSUPPORTED,
                    "a message imitates the chat template's role markers, and the template acts "
                    "on that; " REMEDY);
    return scan(answers, text);
}

static bool is_context(const json_t *message) {
    const json_t *weight = json_field(message, "weight");
    return json_is_number(weight) ? json_number_value(weight) == 0
                                  : json_is_false(weight) || json_is_text(weight, "0");
}

static pare_status know_markers(struct answers *answers, const struct chat_template *chat_template,
                                const json_t *variables) {
    if (answers->knows_markers &&
        (variables ? json_equal(variables, answers->variables) : !answers->variables))
        return PARE_OK;
    json_decref(answers->variables);
    answers->variables = json_deep_copy(variables);
    pare_status status = markers_learn(&answers->markers, chat_template, variables);
    answers->knows_markers = status == PARE_OK;
    return error_within(status, "the chat template refuses a question and its answer");
}

pare_status answers_find(struct answers *answers, const struct chat_template *chat_template,
                         const struct chat *chat, const struct rendering *rendering) {
    size_t turns = 0, context = 0;
    for (size_t i = 0; i < json_array_size(chat->messages); i++) {
        const json_t *message = json_array_get(chat->messages, i);
        turns += message_is_answer(message);
        context += message_is_answer(message) && is_context(message);
    }
    answers->count = 0;
    if (turns == context)
        return PARE_OK;
    pare_status status = know_markers(answers, chat_template, chat->variables);
    if (rendering->generated_count && !context && status != PARE_NO_MEMORY)
        return take_generated(answers, rendering);
    TRY(status);
    TRY(rendering->generated_count == turns
            ? take_generated(answers, rendering)
            : find_by_markers(answers, chat_template, chat, rendering));
    if (answers->count != turns)
        return fail(
            PARE_UNSUPPORTED,
            "the chat has %zu assistant's turns, but the template's text shows %zu; " REMEDY, turns,
            answers->count);

    answers->count = 0;
    for (size_t i = 0, turn = 0; i < json_array_size(chat->messages); i++) {
        const json_t *message = json_array_get(chat->messages, i);
        if (message_is_answer(message) && !is_context(message))
            answers->spans[answers->count++] = answers->spans[turn];
        turn += message_is_answer(message);
    }
    return PARE_OK;
}

void answers_free(struct answers *answers) {
    mem_free(answers->spans);
    markers_free(&answers->markers);
    json_decref(answers->variables);
    rendering_free(&answers->disarmed);
}
