#include "text/chat/markers.h"

#include <ctype.h>

#include "text/tokenizer/fields.h"

/* Words that no template holds, and that none changes. Mistral's want ids of nine characters. */
#define QUESTION "Zq1question"
#define ANSWER "Zq2answer"
#define RESULT "Zq3result"
#define CALL_ID "Zq4callid"

#define MESSAGE(role, content) "{\"role\": \"" role "\", \"content\": \"" content "\"}"
#define ASKS MESSAGE("user", QUESTION)
#define ANSWERS MESSAGE("assistant", ANSWER)
#define ASKS_AGAIN MESSAGE("user", "More")
#define CALLS                                                                                      \
    "{\"role\": \"assistant\", \"content\": \"\", \"tool_calls\": [{\"type\": \"function\", "      \
    "\"id\": \"" CALL_ID "\", \"function\": {\"name\": \"f\", \"arguments\": {}}}]}"
#define RETURNS                                                                                    \
    "{\"role\": \"tool\", \"name\": \"f\", \"tool_call_id\": \"" CALL_ID "\", "                    \
    "\"content\": \"" RESULT "\"}"

struct lesson {
    const struct chat_template *chat_template;
    const json_t *variables;
    struct arena *arena;
    struct rendering rendering;
};

static pare_status render(struct span *text, struct lesson *lesson, const char *messages,
                          bool add_generation_prompt) {
    json_t *parsed = json_loads(messages, 0, NULL);
    if (!parsed)
        return fail(PARE_NO_MEMORY, "out of memory while studying the chat template");
    pare_status status =
        chat_template_render(lesson->chat_template,
                             &(struct chat){.messages = parsed,
                                            .variables = lesson->variables,
                                            .now = DATA_TIME,
                                            .add_generation_prompt = add_generation_prompt},
                             &lesson->rendering);
    json_decref(parsed);
    TRY(status);
    TRY(ARENA_PRINTF(lesson->arena, text->text, "%s", lesson->rendering.text));
    text->size = strlen(text->text);
    return PARE_OK;
}

/* All of `text` if `part` is not in it. */
static struct span after_last(struct span text, struct span part) {
    for (size_t at; (at = span_find(text, part)) < text.size;)
        text = span_slice(text, at + part.size, text.size);
    return text;
}

static struct span before(struct span text, struct span part) {
    return span_slice(text, 0, span_find(text, part));
}

static bool contains(struct span text, struct span part) {
    return span_find(text, part) < text.size;
}

static struct span between(struct span text, struct span first, struct span last) {
    bool has_both = contains(text, last) && contains(before(text, last), first);
    return has_both ? after_last(before(text, last), first) : SPAN("");
}

static struct span common_start(struct span a, struct span b) {
    size_t size = 0;
    while (size < a.size && size < b.size && a.text[size] == b.text[size])
        size++;
    return span_slice(a, 0, size);
}

/* What follows an answer whether the chat ends there or not, up to a blank. */
static struct span closer_of(struct span at_end, struct span midway) {
    at_end = text_skip_blanks(at_end);
    struct span shared = common_start(at_end, text_skip_blanks(midway));
    for (size_t size = 0; size < shared.size; size++)
        if (isspace((uint8_t)shared.text[size]))
            return span_slice(shared, 0, size);
    /* The two may part in the middle of a further tag. */
    bool whole = shared.size == at_end.size || isspace((uint8_t)at_end.text[shared.size]);
    while (!whole && shared.size && shared.text[shared.size - 1] != '>')
        shared.size--;
    return shared;
}

/* What leads from the turn before to an answer, both when the model is prompted and in a finished
 * chat. Reasoning belongs to the answer, even where the template opens it. */
static struct span opener_of(struct span prompted, struct span answered, struct span closer) {
    struct span shared = before(common_start(prompted, answered), SPAN("<think>"));
    return text_skip_blanks(after_last(shared, closer));
}

static pare_status learn_from_words(struct markers *markers, struct lesson *lesson) {
    struct span prompted, answered, continued;
    TRY(render(&prompted, lesson, "[" ASKS "]", true));
    TRY(render(&answered, lesson, "[" ASKS "," ANSWERS "]", false));
    TRY(render(&continued, lesson, "[" ASKS "," ANSWERS "," ASKS_AGAIN "]", false));
    struct span lead = between(continued, SPAN(QUESTION), SPAN(ANSWER));
    if (!contains(answered, SPAN(ANSWER)))
        return PARE_OK;
    markers->closers[0] =
        closer_of(after_last(answered, SPAN(ANSWER)), after_last(continued, SPAN(ANSWER)));
    markers->openers[0] =
        opener_of(after_last(prompted, SPAN(QUESTION)), lead, markers->closers[0]);
    return PARE_OK;
}

/* The <...> that `text` ends with, if any. */
static struct span last_tag(struct span text) {
    size_t size = after_last(text, SPAN("<")).size + 1;
    bool is_tag = size <= text.size && text.text[text.size - 1] == '>';
    return span_slice(text, is_tag ? text.size - size : text.size, text.size);
}

static pare_status learn_from_tools(struct markers *markers, struct lesson *lesson) {
    struct span called, answered;
    TRY(render(&called, lesson, "[" ASKS "," CALLS "]", false));
    called = text_trim(after_last(called, markers->openers[0]));
    if (!contains(called, markers->closers[0]))
        markers->closers[1] = last_tag(called);

    TRY(render(&answered, lesson, "[" ASKS "," CALLS "," RETURNS "," ANSWERS "]", false));
    struct span lead = after_last(between(answered, SPAN(RESULT), SPAN(ANSWER)), SPAN(CALL_ID));
    if (!contains(lead, markers->openers[0]))
        markers->openers[1] = opener_of(lead, lead, markers->closers[0]);
    return PARE_OK;
}

pare_status markers_learn(struct markers *markers, const struct chat_template *chat_template,
                          const json_t *variables) {
    markers_free(markers);
    struct lesson lesson = {chat_template, variables, &markers->arena, {0}};
    pare_status status = learn_from_words(markers, &lesson);
    /* Many templates refuse tools. */
    if (status == PARE_OK && learn_from_tools(markers, &lesson) == PARE_NO_MEMORY)
        status = PARE_NO_MEMORY;
    rendering_free(&lesson.rendering);
    return status;
}

void markers_free(struct markers *markers) {
    arena_free(&markers->arena);
    *markers = (struct markers){0};
}

/* Changes a letter, since JSON's escapes and a template's trimming treat all letters alike. The
 * marker's blanks are left out of the search, as the template may supply them. */
static void disarm_marker(struct buffer *text, bool *changed, struct span marker) {
    marker = marker.size ? text_trim(marker) : marker;
    size_t letter = 0;
    while (letter < marker.size && !isalpha((uint8_t)marker.text[letter]))
        letter++;
    for (size_t at = 0; letter < marker.size; at++) {
        at += span_find(span_slice(buffer_span(text), at, text->size), marker);
        if (at == text->size)
            return;
        text->text[at + letter] = marker.text[letter] == 'x' ? 'y' : 'x';
        *changed = true;
    }
}

struct disarming {
    const struct markers *markers;
    bool changed;
};

/* NULL if memory runs out. */
static json_t *disarm_text(struct disarming *disarming, struct span text) {
    const struct markers *markers = disarming->markers;
    struct buffer copy = {0};
    if (buffer_append(&copy, text) != PARE_OK)
        return NULL;
    for (size_t i = 0; i < COUNT_OF(markers->openers); i++) {
        disarm_marker(&copy, &disarming->changed, markers->openers[i]);
        disarm_marker(&copy, &disarming->changed, markers->closers[i]);
    }
    json_t *string = json_stringn_nocheck(buffer_span(&copy).text, copy.size);
    buffer_free(&copy);
    return string;
}

/* NULL if memory runs out. The parser has limited the depth. */
static json_t *disarm(struct disarming *disarming, json_t *value) {
    if (json_is_string(value))
        return disarm_text(disarming, json_span(value));
    if (!json_is_array(value) && !json_is_object(value))
        return json_incref(value);
    json_t *copy = json_is_array(value) ? json_array() : json_object();
    bool failed = !copy;
    for (size_t i = 0; i < json_array_size(value); i++)
        failed |= json_array_append_new(copy, disarm(disarming, json_array_get(value, i))) != 0;
    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at)) {
        const char *name = json_object_iter_key(at);
        json_t *key = disarm_text(disarming, (struct span){name, strlen(name)});
        failed |= json_object_set_new(copy, json_string_value(key),
                                      disarm(disarming, json_object_iter_value(at))) != 0;
        json_decref(key);
    }
    if (failed)
        json_decref(copy);
    return failed ? NULL : copy;
}

pare_status markers_disarm(json_t **copy, bool *changed, const struct markers *markers,
                           const json_t *value) {
    struct disarming disarming = {markers, false};
    *copy = value ? disarm(&disarming, (json_t *)value) : NULL;
    *changed |= disarming.changed;
    return value && !*copy ? fail(PARE_NO_MEMORY, "out of memory while reading a chat") : PARE_OK;
}
