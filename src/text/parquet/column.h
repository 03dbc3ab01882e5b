/* The entries of one leaf of the schema, with one page and one dictionary in memory. An entry is a
 * value, or marks a null or an empty list somewhere above it. */
#ifndef PARE_TEXT_PARQUET_COLUMN_H
#define PARE_TEXT_PARQUET_COLUMN_H

#include "text/parquet/encodings.h"
#include "text/parquet/page.h"

/* Set the first two fields, and zero the rest. */
struct column {
    const struct parquet_file *file;
    const struct schema_node *leaf; /* NULL in a column that is not read */
    /* The next entry. Past the last of a row group, both levels are 0. */
    bool has_entry;
    unsigned repeated, defined;

    struct column_chunk chunk; /* what is left of it */
    struct page page;
    struct runs repeated_levels, defined_levels;
    struct values values;
    struct buffer dictionary_bytes;
    struct parquet_value *dictionary;
    size_t dictionary_size, dictionary_capacity;
};

/* Whether the values of a leaf are decoded. Others, which no text needs, are only stepped over. */
bool leaf_is_decoded(const struct schema_node *leaf);

pare_status column_begin(struct column *column, const struct column_chunk *chunk);

/* Once for each entry that is a value. A string lasts until the column moves on. */
pare_status column_value(struct column *column, struct parquet_value *value);
pare_status column_advance(struct column *column);

/* For entries that do not fit the schema, or those of other columns. */
pare_status column_damaged(const struct column *column);

void column_free(struct column *column);

#endif
