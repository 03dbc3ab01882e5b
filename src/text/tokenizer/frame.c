#include "text/tokenizer/frame.h"

static pare_status append_id(struct tokens *side, const struct vocabulary *vocabulary,
                             const json_t *value, const char *name) {
    if (!json_is_integer(value) || !vocabulary_has(vocabulary, json_integer_value(value)))
        return fail(PARE_BAD_INPUT, "the id of \"%.80s\" is not in the vocabulary", name);
    int32_t id = (int32_t)json_integer_value(value);
    return tokens_append(side, &id, 1);
}

static pare_status append_special(struct tokens *side, const struct vocabulary *vocabulary,
                                  const json_t *part, const json_t *item) {
    const char *name = json_text(json_field(json_field(item, "SpecialToken"), "id"));
    if (!name)
        return fail(PARE_BAD_INPUT, "each item of \"single\" must be a SpecialToken or Sequence A");
    const json_t *ids = json_field(json_field(json_field(part, "special_tokens"), name), "ids");
    if (!json_is_array(ids))
        return fail(PARE_BAD_INPUT, "\"special_tokens\" gives no ids for \"%.80s\"", name);
    for (size_t i = 0; i < json_array_size(ids); i++)
        TRY(append_id(side, vocabulary, json_array_get(ids, i), name));
    return PARE_OK;
}

static pare_status read_template(struct frame *frame, const struct vocabulary *vocabulary,
                                 const json_t *part) {
    const json_t *items = json_field(part, "single");
    size_t texts = 0;
    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *item = json_array_get(items, i);
        if (json_is_text(json_field(json_field(item, "Sequence"), "id"), "A"))
            texts++;
        else
            TRY(append_special(texts ? &frame->after : &frame->before, vocabulary, part, item));
    }
    if (texts != 1)
        return fail(PARE_UNSUPPORTED, "the template \"single\" must hold Sequence A exactly once");
    return PARE_OK;
}

static pare_status read_part(struct frame *frame, const struct vocabulary *vocabulary,
                             const json_t *part) {
    if (part_is(part, "TemplateProcessing"))
        return read_template(frame, vocabulary, part);
    if (!part_is(part, "RobertaProcessing") && !part_is(part, "BertProcessing"))
        return refuse_part(part,
                           "TemplateProcessing, ByteLevel, RobertaProcessing and BertProcessing");
    TRY(append_id(&frame->before, vocabulary, json_array_get(json_field(part, "cls"), 1), "cls"));
    return append_id(&frame->after, vocabulary, json_array_get(json_field(part, "sep"), 1), "sep");
}

pare_status frame_read(struct frame *frame, const struct vocabulary *vocabulary,
                       const json_t *post_processor) {
    struct parts parts;
    TRY(parts_flatten(&parts, post_processor, "processors"));
    for (size_t i = 0; i < parts.count; i++) {
        if (part_is(parts.items[i], "ByteLevel")) /* it only moves offsets */
            continue;
        if (frame->before.count || frame->after.count)
            return fail(PARE_UNSUPPORTED, "%.80s after a part that adds tokens is not implemented",
                        part_type(parts.items[i]));
        TRY(read_part(frame, vocabulary, parts.items[i]));
    }
    return PARE_OK;
}

void frame_free(struct frame *frame) {
    tokens_free(&frame->before);
    tokens_free(&frame->after);
}
