/* What a Parquet file says of itself: its schema, and where the columns of each row group lie. */
#ifndef PARE_TEXT_PARQUET_FOOTER_H
#define PARE_TEXT_PARQUET_FOOTER_H

#include "text/parquet/bytes.h"

/* The numbers are the format's. */
enum parquet_type {
    PARQUET_BOOLEAN,
    PARQUET_INT32,
    PARQUET_INT64,
    PARQUET_INT96,
    PARQUET_FLOAT,
    PARQUET_DOUBLE,
    PARQUET_BYTES,
    PARQUET_FIXED_BYTES,
    PARQUET_GROUP,
};

/* What an annotation changes about a node. */
enum parquet_meaning {
    MEANS_ITSELF,
    MEANS_LIST,
    MEANS_MAP,
    MEANS_JSON,
    MEANS_UNSIGNED,
    MEANS_DECIMAL,
};

/* A node's children follow it, each with all of its own. */
struct schema_node {
    struct span name;
    enum parquet_type type;
    enum parquet_meaning meaning;
    bool is_optional, is_repeated;
    size_t children, size;      /* `size` counts the node and all below it */
    size_t first_leaf, leaves;  /* among the file's columns */
    unsigned defined, repeated; /* the levels at which it is there, and goes on */
};

struct column_chunk {
    uint64_t start, size;
    size_t values, codec;
};

struct parquet_file {
    const char *path;
    int fd;
    uint64_t size;
    struct schema_node *schema;
    size_t groups_left;
    char *footer;
    struct bytes groups; /* those that are left */
};

/* The first three fields are set. */
pare_status footer_read(struct parquet_file *file);
void footer_free(struct parquet_file *file);

/* Gives a chunk for each leaf. */
pare_status footer_next_group(struct parquet_file *file, size_t *rows, struct column_chunk *chunks);

#endif
