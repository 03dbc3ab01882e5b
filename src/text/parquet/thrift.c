#include "text/parquet/thrift.h"

#define DEEPEST 32
#define LONG_LIST 15

enum type {
    STOP,
    YES,
    NO,
    BYTE,
    INT16,
    INT32,
    INT64,
    DOUBLE,
    BINARY,
    LIST,
    SET,
    MAP,
    STRUCT,
    UUID,
};

static size_t list_header(struct bytes *bytes, int *type) {
    uint64_t header = bytes_fixed(bytes, 1);
    uint64_t count = header >> 4 == LONG_LIST ? bytes_varint(bytes) : header >> 4;
    *type = (int)(header & 0xF);
    if (count > bytes->rest.size)
        bytes_spoil(bytes);
    return bytes->is_spoiled ? 0 : count;
}

static bool field_header(struct thrift_field *field) {
    uint64_t header = bytes_fixed(field->bytes, 1);
    field->type = (int)(header & 0xF);
    if (field->type != STOP)
        field->id =
            (int16_t)(header >> 4 ? field->id + (int)(header >> 4) : bytes_zigzag(field->bytes));
    /* A flag's value is its type. */
    field->is_pending = field->type > NO;
    return field->type != STOP;
}

static void skip(struct bytes *bytes, int type, int depth) {
    static const size_t fixed[] = {[YES] = 1, [NO] = 1, [BYTE] = 1, [DOUBLE] = 8, [UUID] = 16};
    if (type == STOP || type > UUID || depth > DEEPEST) {
        bytes_spoil(bytes);
    } else if (fixed[type]) {
        bytes_take(bytes, fixed[type]);
    } else if (type <= INT64) {
        bytes_varint(bytes);
    } else if (type == BINARY) {
        bytes_take(bytes, bytes_varint(bytes));
    } else if (type == STRUCT) {
        for (struct thrift_field field = {.bytes = bytes}; field_header(&field);)
            if (field.is_pending)
                skip(bytes, field.type, depth + 1);
    } else if (type == MAP) {
        uint64_t count = bytes_varint(bytes), types = count ? bytes_fixed(bytes, 1) : 0;
        for (; count && !bytes->is_spoiled; count--) {
            skip(bytes, (int)(types >> 4), depth + 1);
            skip(bytes, (int)(types & 0xF), depth + 1);
        }
    } else {
        for (size_t count = list_header(bytes, &type); count; count--)
            skip(bytes, type, depth + 1);
    }
}

bool thrift_next(struct thrift_field *field) {
    if (field->is_pending)
        skip(field->bytes, field->type, 0);
    return field_header(field);
}

static struct bytes *take(struct thrift_field *field, enum type first, enum type last) {
    if (field->type < (int)first || field->type > (int)last)
        bytes_spoil(field->bytes);
    field->is_pending = false;
    return field->bytes;
}

int64_t thrift_integer(struct thrift_field *field) {
    return bytes_zigzag(take(field, INT16, INT64));
}

size_t thrift_count(struct thrift_field *field) {
    int64_t value = thrift_integer(field);
    if (value < 0)
        bytes_spoil(field->bytes);
    return value < 0 ? 0 : (size_t)value;
}

bool thrift_flag(const struct thrift_field *field) {
    return field->type == YES;
}

struct span thrift_text(struct thrift_field *field) {
    return bytes_take(field->bytes, bytes_varint(take(field, BINARY, BINARY)));
}

struct thrift_field thrift_enter(struct thrift_field *field) {
    return (struct thrift_field){.bytes = take(field, STRUCT, STRUCT)};
}

size_t thrift_list(struct thrift_field *field) {
    int type;
    size_t count = list_header(take(field, LIST, LIST), &type);
    if (count && type != STRUCT)
        bytes_spoil(field->bytes);
    return field->bytes->is_spoiled ? 0 : count;
}
