/* Thrift's compact protocol, in which Parquet writes its footer and its page headers:
 *
 *     for (struct thrift_field field = {bytes}; thrift_next(&field);)
 *         if (field.id == 1)
 *             count = thrift_count(&field);
 *
 * A field that is not taken is skipped. One of another type than expected spoils the bytes. */
#ifndef PARE_TEXT_PARQUET_THRIFT_H
#define PARE_TEXT_PARQUET_THRIFT_H

#include "text/parquet/bytes.h"

struct thrift_field {
    struct bytes *bytes;
    int id, type;
    bool is_pending;
};

bool thrift_next(struct thrift_field *field);

int64_t thrift_integer(struct thrift_field *field);
size_t thrift_count(struct thrift_field *field); /* not negative */
bool thrift_flag(const struct thrift_field *field);
struct span thrift_text(struct thrift_field *field);

/* Before the first field of the struct that this one holds. */
struct thrift_field thrift_enter(struct thrift_field *field);

/* The length of a list of structs, which the caller then reads. At most the bytes left. */
size_t thrift_list(struct thrift_field *field);

#endif
