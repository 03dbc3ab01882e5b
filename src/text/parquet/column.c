#include "text/parquet/column.h"

#include <inttypes.h>

#define LARGEST_DICTIONARY ((size_t)1 << 24)

bool leaf_is_decoded(const struct schema_node *leaf) {
    return leaf->type != PARQUET_INT96 && leaf->type != PARQUET_FIXED_BYTES &&
           leaf->meaning != MEANS_DECIMAL;
}

static pare_status in_page(const struct column *column, pare_status status) {
    return error_within(status, "the Parquet page of \"%.*s\" at offset %" PRIu64,
                        SPAN_QUOTED(column->leaf->name), column->page.offset);
}

pare_status column_damaged(const struct column *column) {
    in_page(column, fail(PARE_BAD_INPUT, "its values are damaged"));
    return PARE_BAD_INPUT;
}

static pare_status take_dictionary(struct column *column) {
    struct page *page = &column->page;
    struct buffer spare = column->dictionary_bytes;
    column->dictionary_bytes = page->contents;
    page->contents = spare;
    if (page->count > 8 * column->dictionary_bytes.size || page->count > LARGEST_DICTIONARY)
        return fail(PARE_BAD_INPUT, "its dictionary is damaged, or has over %zu entries",
                    LARGEST_DICTIONARY);
    TRY(RESERVE(column->dictionary, column->dictionary_capacity, page->count));
    values_begin(&column->values, ENCODING_PLAIN, buffer_span(&column->dictionary_bytes));
    for (size_t i = 0; i < page->count; i++)
        TRY(values_next(&column->values, &column->dictionary[i]));
    column->dictionary_size = page->count;
    return values_are_spoiled(&column->values) ? fail(PARE_BAD_INPUT, "its dictionary is damaged")
                                               : PARE_OK;
}

static struct runs take_levels(struct bytes *bytes, const struct page *page, unsigned highest,
                               size_t stated_size) {
    unsigned width = 0;
    while (highest >> width)
        width++;
    size_t size = page->kind == PAGE_DATA && highest ? bytes_fixed(bytes, 4) : stated_size;
    return (struct runs){{.rest = bytes_take(bytes, size)}, .width = width};
}

static pare_status take_data(struct column *column) {
    const struct schema_node *leaf = column->leaf;
    const struct page *page = &column->page;
    struct bytes bytes = {.rest = buffer_span(&page->contents)};
    if (page->has_old_levels && leaf->defined)
        return fail(PARE_UNSUPPORTED, "it has an obsolete encoding; write the file anew");
    column->repeated_levels = take_levels(&bytes, page, leaf->repeated, page->repeated_bytes);
    column->defined_levels = take_levels(&bytes, page, leaf->defined, page->defined_bytes);
    if (page->count > column->chunk.values)
        return fail(PARE_BAD_INPUT, "it has more values than the footer says");
    if (leaf_is_decoded(leaf) && !values_begin(&column->values, page->encoding, bytes.rest))
        return fail(PARE_UNSUPPORTED, "it has the unknown encoding %zu; write the file anew",
                    page->encoding);
    return PARE_OK;
}

static pare_status turn_page(struct column *column) {
    struct page *page = &column->page;
    TRY(page_read(page, column->file, &column->chunk));
    if (page->kind == PAGE_DATA || page->kind == PAGE_DATA_V2)
        return take_data(column);
    if (page->kind == PAGE_DICTIONARY && leaf_is_decoded(column->leaf))
        TRY(take_dictionary(column));
    page->count = 0;
    return PARE_OK;
}

pare_status column_advance(struct column *column) {
    const struct schema_node *leaf = column->leaf;
    column->repeated = column->defined = 0;
    column->has_entry = column->chunk.values > 0;
    if (!column->has_entry)
        return PARE_OK;
    while (!column->page.count)
        TRY(in_page(column, turn_page(column)));
    column->page.count--;
    column->chunk.values--;
    uint64_t repeated = leaf->repeated ? runs_next(&column->repeated_levels) : 0;
    uint64_t defined = leaf->defined ? runs_next(&column->defined_levels) : 0;
    if (repeated > leaf->repeated || defined > leaf->defined ||
        column->repeated_levels.bytes.is_spoiled || column->defined_levels.bytes.is_spoiled)
        return column_damaged(column);
    column->repeated = (unsigned)repeated;
    column->defined = (unsigned)defined;
    return PARE_OK;
}

pare_status column_begin(struct column *column, const struct column_chunk *chunk) {
    column->chunk = *chunk;
    column->values.type = column->leaf->type;
    column->page.count = column->dictionary_size = 0;
    return column_advance(column);
}

pare_status column_value(struct column *column, struct parquet_value *value) {
    size_t encoding = column->values.encoding;
    bool is_index = encoding == ENCODING_DICTIONARY || encoding == ENCODING_OLD_DICTIONARY;
    TRY(values_next(&column->values, value));
    if (values_are_spoiled(&column->values) || (is_index && value->bits >= column->dictionary_size))
        return column_damaged(column);
    if (is_index)
        *value = column->dictionary[value->bits];
    return PARE_OK;
}

void column_free(struct column *column) {
    buffer_free(&column->page.contents);
    buffer_free(&column->values.latest);
    buffer_free(&column->dictionary_bytes);
    mem_free(column->dictionary);
}
