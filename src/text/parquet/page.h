/* One page of a column: its header read, its checksum checked, and its bytes unpacked. */
#ifndef PARE_TEXT_PARQUET_PAGE_H
#define PARE_TEXT_PARQUET_PAGE_H

#include "text/parquet/footer.h"

/* The numbers are the format's. */
enum page_kind {
    PAGE_DATA,
    PAGE_INDEX,
    PAGE_DICTIONARY,
    PAGE_DATA_V2,
};

/* Zeroed, it is ready. */
struct page {
    uint64_t offset;
    size_t kind, count, encoding;
    bool has_old_levels;
    size_t repeated_bytes, defined_bytes; /* of the levels; stated only in a PAGE_DATA_V2 */
    struct buffer contents;
};

/* Takes the page off the front of the chunk. */
pare_status page_read(struct page *page, const struct parquet_file *file,
                      struct column_chunk *chunk);

#endif
