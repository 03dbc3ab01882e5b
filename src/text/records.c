#include "text/records.h"

#include "base/report.h"
#include "text/chat/message.h"
#include "text/tokenizer/fields.h"

pare_status records_open(struct record_reader *reader, const struct data_query *query,
                         enum text_split split) {
    TRY(dataset_open(&reader->dataset, query, split));
    return ALLOC(reader->given, dataset_parts(reader->dataset).count);
}

void records_close(struct record_reader *reader) {
    dataset_close(reader->dataset);
    mem_free(reader->given);
    tokens_free(&reader->tokens);
    mem_free(reader->is_target);
    chat_row_free(&reader->row);
    chat_template_close(reader->chat_template);
    rendering_free(&reader->rendering);
    answers_free(&reader->answers);
    mem_free(reader->borders);
}

static pare_status seek_template(struct record_reader *reader) {
    if (reader->sought_template)
        return PARE_OK;
    reader->sought_template = true;
    pare_status status = tokenizer_open_template(&reader->chat_template, reader->tokenizer);
    return status == PARE_NOT_FOUND ? PARE_OK : status;
}

static pare_status read_chat(struct record_reader *reader) {
    TRY(chat_row_read(&reader->row, reader->record.fields));
    reader->is_empty = json_array_size(reader->row.messages) == 0;
    if (reader->chat_template || reader->row.is_text_pair)
        return PARE_OK;
    return fail(PARE_BAD_INPUT,
                "this is a chat, but %s has no chat template; put a chat_template.jinja there, or "
                "give rows of \"text\", or of \"prompt\" and \"completion\" strings",
                tokenizer_folder(reader->tokenizer));
}

pare_status records_next_of(struct record_reader *reader, size_t part, bool *found) {
    const struct record *record = &reader->record;
    chat_row_free(&reader->row);
    reader->part = part;
    TRY(dataset_next(reader->dataset, part, &reader->record));
    *found = record->text || record->fields || record->tokens;
    reader->is_empty = (record->tokens ? record->tokens->count : record->size) == 0;
    reader->is_chat = false;
    if ((record->text && reader->use == READ_TOKENS) || !row_is_chat(record->fields))
        return PARE_OK;
    TRY(seek_template(reader));
    reader->is_chat = !record->text || (reader->chat_template && row_has_turns(record->fields));
    return reader->is_chat ? dataset_locate(reader->dataset, read_chat(reader)) : PARE_OK;
}

pare_status records_next(struct record_reader *reader, bool *found) {
    return records_next_of(reader, data_part_behind(dataset_parts(reader->dataset), reader->given),
                           found);
}

void records_report_end(const struct record_reader *reader, const pare_reporter *reporter) {
    struct data_name name = dataset_parts(reader->dataset);
    if (name.count > 1)
        report(reporter, PARE_NOTE, "the blend ends with %s, which ran out after %zu tokens",
               name.parts[reader->part].text, reader->given[reader->part]);
}

/* A token that lies partly in a span is a target, as in transformers. */
static pare_status encode_spans(struct record_reader *reader, struct span text,
                                const struct text_span *spans, size_t count) {
    TRY(RESERVE(reader->borders, reader->border_capacity, 2 * count));
    struct token_border *borders = reader->borders;
    for (size_t i = 0; i < count; i++) {
        borders[2 * i].offset = spans[i].begin;
        borders[2 * i + 1].offset = spans[i].end;
    }
    TRY(tokenizer_encode_with_borders(reader->tokenizer, &reader->tokens, text.text, text.size,
                                      borders, 2 * count));
    TRY(RESERVE(reader->is_target, reader->target_capacity, reader->tokens.count + 1));
    memset(reader->is_target, reader->use == LEARN_WHOLE_CHATS, reader->tokens.count);
    for (size_t i = 0; i < count; i++)
        for (size_t at = borders[2 * i].before;
             spans[i].begin < spans[i].end && at < borders[2 * i + 1].after; at++)
            reader->is_target[at] = true;
    return PARE_OK;
}

/* Many templates pass over a role that they do not know, and the answer is left with no question.
 */
static pare_status check_is_rendered(struct record_reader *reader, struct chat chat, size_t index) {
    const json_t *role = json_field(json_array_get(chat.messages, index), "role");
    json_t *others = json_copy((json_t *)chat.messages);
    struct rendering without = {0};
    chat.messages = others;
    bool is_missed = json_array_remove(others, index) == 0 &&
                     chat_template_render(reader->chat_template, &chat, &without) == PARE_OK &&
                     without.size == reader->rendering.size;
    rendering_free(&without);
    json_decref(others);
    if (!is_missed)
        return PARE_OK;
    return fail(PARE_BAD_INPUT,
                "the chat template prints nothing for the role \"%.40s\"; use system, user, "
                "assistant or tool",
                json_string_value(role));
}

static pare_status encode_chat(struct record_reader *reader) {
    const struct chat_row *row = &reader->row;
    struct chat chat = {.messages = row->messages,
                        .tools = row->tools,
                        .variables = row->variables,
                        .now = DATA_TIME};
    TRY(chat_template_render(reader->chat_template, &chat, &reader->rendering));
    for (size_t i = 0; i < json_array_size(row->messages); i++)
        if (!message_has_usual_role(json_array_get(row->messages, i))) {
            TRY(check_is_rendered(reader, chat, i));
            break; /* each costs a rendering, and a chat seldom has two such roles */
        }
    if (reader->use == LEARN_ANSWERS)
        TRY(answers_find(&reader->answers, reader->chat_template, &chat, &reader->rendering));
    return encode_spans(reader, (struct span){reader->rendering.text, reader->rendering.size},
                        reader->answers.spans, reader->answers.count);
}

static pare_status encode_text_pair(struct record_reader *reader, struct buffer *joined,
                                    bool special) {
    struct text_span completion = {0};
    for (size_t i = 0; i < 2; i++) {
        completion.begin = joined->size;
        TRY(buffer_append(
            joined, json_span(json_field(json_array_get(reader->row.messages, i), "content"))));
    }
    completion.end = joined->size;
    const struct tokens *opening = tokenizer_opening(reader->tokenizer);
    TRY(tokens_append(&reader->tokens, opening->ids, special ? opening->count : 0));
    TRY(encode_spans(reader, buffer_span(joined), &completion, 1));
    if (reader->use == READ_TOKENS || reader->eos == NO_TOKEN)
        return PARE_OK;
    reader->is_target[reader->tokens.count] = true;
    return tokens_append(&reader->tokens, &reader->eos, 1);
}

static pare_status take_stored(struct record_reader *reader, bool special) {
    const struct tokens *stored = reader->record.tokens;
    const struct tokens *opening = tokenizer_opening(reader->tokenizer);
    for (size_t i = 0; i < stored->count; i++)
        if ((size_t)stored->ids[i] >= tokenizer_size(reader->tokenizer))
            return fail(PARE_BAD_INPUT,
                        "it has the id %d, but the tokenizer of %s ends at %zu; tokenize the text "
                        "again with this model",
                        stored->ids[i], tokenizer_folder(reader->tokenizer),
                        tokenizer_size(reader->tokenizer) - 1);
    if (special && opening->count && stored->count && stored->ids[0] != opening->ids[0])
        TRY(tokens_append(&reader->tokens, opening->ids, opening->count));
    return tokens_append(&reader->tokens, stored->ids, stored->count);
}

static pare_status encode(struct record_reader *reader, bool special) {
    const struct record *record = &reader->record;
    if (record->tokens)
        return dataset_locate(reader->dataset, take_stored(reader, special));
    if (!reader->is_chat)
        return tokenizer_encode(reader->tokenizer, &reader->tokens, record->text, record->size,
                                special);
    if (reader->is_empty)
        return PARE_OK;
    struct buffer joined = {0};
    pare_status status =
        reader->chat_template ? encode_chat(reader) : encode_text_pair(reader, &joined, special);
    buffer_free(&joined);
    return dataset_locate(reader->dataset, status);
}

pare_status records_encode(struct record_reader *reader, bool special) {
    reader->tokens.count = 0;
    TRY(encode(reader, special));
    reader->given[reader->part] += reader->tokens.count;
    return PARE_OK;
}
