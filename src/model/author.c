#include "model/author.h"

#include "base/random.h"
#include "base/report.h"
#include "model/draft.h"
#include "text/chat/markers.h"

/* Longer texts would cost more attention, and small models soon repeat themselves. */
#define LONGEST_COMPLETION ((size_t)512)
#define LONGEST_QUESTION ((size_t)96)
#define SHORTEST_USEFUL_QUESTION ((size_t)8)
#define TEXTS_FOR_A_CHAT ((size_t)4)

/* Stands where the user's words go. */
#define PLACEHOLDER "Zq1question"

static pare_status render_question(struct author *author, struct span question) {
    json_t *messages =
        json_pack("[{ss ss%}]", "role", "user", "content", question.text, question.size);
    if (!messages)
        return fail(PARE_NO_MEMORY, "out of memory while writing a chat");
    pare_status status = chat_template_render(
        author->chat_template,
        &(struct chat){.messages = messages, .add_generation_prompt = true, .now = DATA_TIME},
        &author->rendering);
    json_decref(messages);
    return status;
}

/* A chat model that is given only the header of the user's turn writes a question of the kind that
 * it was tuned on. */
static pare_status study_template(struct author *author) {
    TRY(tokenizer_open_template(&author->chat_template, author->tokenizer));
    TRY(render_question(author, SPAN(PLACEHOLDER)));
    struct span text = {author->rendering.text, author->rendering.size};
    size_t begin = span_find(text, SPAN(PLACEHOLDER)), end = begin + strlen(PLACEHOLDER);
    if (!begin || end >= text.size)
        return fail(PARE_UNSUPPORTED, "the chat template puts no marks around the user's turn");
    struct tokens *stops = &author->user_stops;
    TRY(tokenizer_encode(author->tokenizer, &author->user_header, text.text, begin, false));
    TRY(tokenizer_encode(author->tokenizer, stops, text.text + end, text.size - end, false));
    size_t frame = author->user_header.count + stops->count;
    stops->count = size_min(stops->count, 1);
    TRY(tokens_append(stops, author->stop_ids->ids, author->stop_ids->count));
    size_t room = author->length - size_min(author->length, frame);
    if (room / 3 < SHORTEST_USEFUL_QUESTION)
        return fail(PARE_UNSUPPORTED, "the chat template's own %zu tokens leave no room in a row",
                    frame);
    author->question_tokens = size_min(room / 3, LONGEST_QUESTION);
    return PARE_OK;
}

pare_status author_open(struct author *author, const pare_reporter *reporter) {
    pare_status status = study_template(author);
    if (status != PARE_OK && status != PARE_NOT_FOUND && status != PARE_NO_MEMORY)
        report(reporter, PARE_WARNING, "the teacher writes documents, but no chats: %s",
               pare_error_message());
    return status == PARE_NO_MEMORY ? status : PARE_OK;
}

void author_close(struct author *author) {
    chat_template_close(author->chat_template);
    rendering_free(&author->rendering);
    tokens_free(&author->user_header);
    tokens_free(&author->user_stops);
}

/* Every other text goes its own way after `header`, if there is one. */
static pare_status add_prompts(const struct author *author, struct rows *prompts,
                               const struct tokens *header, uint64_t seed, size_t count) {
    for (size_t i = 0; i < count; i++) {
        TRY(rows_append(prompts, header->ids, header->count));
        if (header->count && (i % 2 == 0 || header->count + 1 >= author->length))
            continue;
        int32_t id = random_token(author->teacher, author->tokenizer, seed, i);
        TRY(tokens_append(&prompts->tokens, &id, 1));
        prompts->ends[prompts->count - 1]++;
    }
    return PARE_OK;
}

static pare_status complete(const struct author *author, struct draft *draft, uint64_t seed,
                            size_t max_tokens, const struct tokens *stop_ids) {
    return draft_write(draft, (struct generation){.model = author->teacher,
                                                  .max_tokens = max_tokens,
                                                  .seed = seed,
                                                  .stop_ids = stop_ids,
                                                  .on_token = author->on_token,
                                                  .user = author->user});
}

/* A question that ran on is cut back to its last whole sentence, if it has one. */
static struct span finished(struct span question, bool stopped) {
    size_t end = question.size;
    while (!stopped && end && !strchr(".?!\n", question.text[end - 1]))
        end--;
    return end ? span_slice(question, 0, end) : question;
}

/* As text, a question can be put through the template, just as a user's would be. */
static pare_status add_question(struct author *author, struct rows *prompts,
                                const struct rows *written, bool stopped) {
    size_t header = author->user_header.count;
    char *text;
    size_t size;
    TRY(tokenizer_decode(author->tokenizer, &text, &size, written->tokens.ids + header,
                         written->tokens.count - header, true));
    pare_status status = render_question(author, finished((struct span){text, size}, stopped));
    mem_free(text);
    TRY(status);
    struct tokens prompt = {0};
    status = tokenizer_encode(author->tokenizer, &prompt, author->rendering.text,
                              author->rendering.size, false);
    if (status == PARE_OK && size && prompt.count + author->question_tokens <= author->length)
        status = rows_append(prompts, prompt.ids, prompt.count);
    tokens_free(&prompt);
    return status;
}

struct desk {
    struct draft questions, texts;
    struct rows scratch;
};

static pare_status copy_to_scratch(struct desk *desk, const struct draft *draft, size_t index,
                                   size_t count) {
    desk->scratch.count = desk->scratch.tokens.count = 0;
    return draft_copy(draft, index, count, &desk->scratch);
}

static pare_status write_questions(struct author *author, struct desk *desk, uint64_t seed,
                                   size_t count) {
    TRY(add_prompts(author, &desk->questions.prompts, &author->user_header, seed, count));
    TRY(complete(author, &desk->questions, seed, author->question_tokens, &author->user_stops));
    for (size_t i = 0; i < count; i++) {
        const struct completion *question = &desk->questions.completions[i];
        TRY(copy_to_scratch(desk, &desk->questions, i, question->tokens.count - question->stopped));
        TRY(add_question(author, &desk->texts.prompts, &desk->scratch, question->stopped));
    }
    return PARE_OK;
}

/* A text ends before any id from the padding of the teacher's vocabulary. */
static pare_status keep_text(const struct author *author, struct chapter *chapter,
                             struct desk *desk, size_t index, bool is_chat) {
    TRY(copy_to_scratch(desk, &desk->texts, index, desk->texts.completions[index].tokens.count));
    const struct tokens *text = &desk->scratch.tokens;
    size_t prompt = row_length(&desk->texts.prompts, index), count = 0;
    while (count < text->count && (size_t)text->ids[count] < author->vocabulary)
        count++;
    if (count <= prompt)
        return PARE_OK;
    size_t start = chapter->texts.rows.tokens.count;
    TRY(sequences_append(&chapter->texts, text->ids, NULL, count));
    if (is_chat && !author->train_on_prompts)
        memset(chapter->texts.is_target + start, false, prompt);
    chapter->chats += is_chat;
    return PARE_OK;
}

static pare_status write_chapter(struct author *author, struct chapter *chapter, struct desk *desk,
                                 uint64_t seed, size_t count) {
    struct rows *prompts = &desk->texts.prompts;
    if (author->question_tokens && count >= TEXTS_FOR_A_CHAT)
        TRY(write_questions(author, desk, random_mix(seed), count / TEXTS_FOR_A_CHAT));
    size_t chats = prompts->count, longest = 0;
    TRY(add_prompts(author, prompts, tokenizer_opening(author->tokenizer), seed, count - chats));
    for (size_t i = 0; i < count; i++)
        longest = size_max(longest, row_length(prompts, i));
    if (longest >= author->length)
        return fail(PARE_BAD_OPTION, "a row of %zu tokens leaves the teacher no room to write",
                    author->length);
    TRY(complete(author, &desk->texts, seed, size_min(author->length - longest, LONGEST_COMPLETION),
                 author->stop_ids));
    for (size_t i = 0; i < count; i++)
        TRY(keep_text(author, chapter, desk, i, i < chats));
    if (chapter->texts.rows.count > chapter->chats)
        return PARE_OK;
    return fail(PARE_BAD_INPUT, "%s writes only ids that its tokenizer lacks; give --data",
                author->teacher->checkpoint.name);
}

pare_status author_write(struct author *author, struct chapter *chapter, uint64_t seed,
                         size_t count) {
    struct desk desk = {0};
    sequences_clear(&chapter->texts);
    chapter->chats = 0;
    pare_status status = write_chapter(author, chapter, &desk, seed, count);
    draft_free(&desk.questions);
    draft_free(&desk.texts);
    rows_free(&desk.scratch);
    return status;
}
