#include "text/parquet/encodings.h"

#define LARGEST_BLOCK ((uint64_t)1 << 31)

/* Number `index` of those that are packed from the lowest bit on. */
static uint64_t unpack(struct bytes *owner, struct span packed, uint64_t index, unsigned width) {
    uint64_t first = index * width, value = 0;
    if (first + width > 8 * packed.size) {
        bytes_spoil(owner);
        return 0;
    }
    for (unsigned done = 0; done < width; done += 8 - (first + done) % 8)
        value |= (uint64_t)((uint8_t)packed.text[(first + done) / 8] >> (first + done) % 8) << done;
    return width < 64 ? value & (((uint64_t)1 << width) - 1) : value;
}

/* Some writers leave out the padding of a page's last run. */
static struct span take_packed(struct bytes *bytes, uint64_t count, unsigned width) {
    return bytes_take(bytes, size_min(count / 8 * width, bytes->rest.size));
}

uint64_t runs_next(struct runs *runs) {
    if (!runs->left) {
        uint64_t header = bytes_varint(&runs->bytes);
        if (header < 2 || header > UINT32_MAX || runs->width > 32) {
            bytes_spoil(&runs->bytes);
            return 0;
        }
        bool is_packed = header & 1;
        runs->left = (header >> 1) * (is_packed ? 8 : 1);
        runs->index = 0;
        runs->packed =
            is_packed ? take_packed(&runs->bytes, runs->left, runs->width) : (struct span){0};
        runs->value = is_packed ? 0 : bytes_fixed(&runs->bytes, divide_up(runs->width, 8));
    }
    runs->left--;
    return runs->packed.text ? unpack(&runs->bytes, runs->packed, runs->index++, runs->width)
                             : runs->value;
}

static void begin_part(struct deltas *deltas) {
    if (!deltas->widths.size) {
        deltas->least_step = (uint64_t)bytes_zigzag(&deltas->bytes);
        deltas->widths = bytes_take(&deltas->bytes, deltas->parts);
    }
    struct bytes widths = {.rest = deltas->widths};
    deltas->width = (unsigned)bytes_fixed(&widths, 1);
    deltas->widths = widths.rest;
    deltas->index = 0;
    if (deltas->width > 64)
        bytes_spoil(&deltas->bytes);
    deltas->packed = take_packed(&deltas->bytes, deltas->part_size, deltas->width);
}

/* Gives the bytes that follow the last of them. */
static struct bytes deltas_begin(struct deltas *deltas, struct bytes bytes) {
    uint64_t block = bytes_varint(&bytes), parts = bytes_varint(&bytes);
    uint64_t count = bytes_varint(&bytes), first = (uint64_t)bytes_zigzag(&bytes);
    if (!parts || parts > block || block > LARGEST_BLOCK || block % (8 * parts))
        bytes_spoil(&bytes);
    uint64_t part_size = bytes.is_spoiled ? 1 : block / parts;
    *deltas = (struct deltas){bytes,
                              count,
                              first,
                              .parts = parts,
                              .part_size = part_size,
                              .index = part_size,
                              .widths = SPAN("")};
    struct deltas scout = *deltas;
    for (uint64_t seen = 1; seen < count && !scout.bytes.is_spoiled; seen += part_size)
        begin_part(&scout);
    return scout.bytes;
}

static uint64_t deltas_next(struct deltas *deltas) {
    if (!deltas->left || deltas->bytes.is_spoiled) {
        bytes_spoil(&deltas->bytes);
        return 0;
    }
    deltas->left--;
    if (deltas->has_begun && deltas->index == deltas->part_size)
        begin_part(deltas);
    if (deltas->has_begun)
        deltas->value += deltas->least_step +
                         unpack(&deltas->bytes, deltas->packed, deltas->index++, deltas->width);
    deltas->has_begun = true;
    return deltas->value;
}

static size_t size_of(enum parquet_type type) {
    return type == PARQUET_INT32 || type == PARQUET_FLOAT ? 4 : 8;
}

bool values_begin(struct values *values, size_t encoding, struct span page) {
    enum parquet_type type = values->type;
    *values = (struct values){type, values->latest, encoding, .bytes = {.rest = page}};
    values->latest.size = 0;
    struct bytes *bytes = &values->bytes;
    switch (encoding) {
    case ENCODING_OLD_DICTIONARY:
    case ENCODING_DICTIONARY:
        values->runs.width = (unsigned)bytes_fixed(bytes, 1);
        values->runs.bytes = *bytes;
        return true;
    case ENCODING_RUNS:
        values->runs =
            (struct runs){{.rest = bytes_take(bytes, bytes_fixed(bytes, 4))}, .width = 1};
        return type == PARQUET_BOOLEAN;
    case ENCODING_DELTAS:
        deltas_begin(&values->lengths, *bytes);
        return type == PARQUET_INT32 || type == PARQUET_INT64;
    case ENCODING_SHARED_PREFIXES:
        *bytes = deltas_begin(&values->lengths, deltas_begin(&values->prefixes, *bytes));
        return type == PARQUET_BYTES;
    case ENCODING_DELTA_LENGTHS:
        *bytes = deltas_begin(&values->lengths, *bytes);
        return type == PARQUET_BYTES;
    case ENCODING_SPLIT_BYTES:
        return type != PARQUET_BOOLEAN && type != PARQUET_BYTES;
    default:
        return encoding == ENCODING_PLAIN;
    }
}

static void next_plain(struct values *values, struct parquet_value *value) {
    struct bytes *bytes = &values->bytes;
    if (values->type == PARQUET_BOOLEAN)
        value->bits = unpack(bytes, bytes->rest, values->index++, 1);
    else if (values->type == PARQUET_BYTES)
        value->text = bytes_take(bytes, bytes_fixed(bytes, 4));
    else
        value->bits = bytes_fixed(bytes, size_of(values->type));
}

/* The first bytes of all values come first, then all their second ones. */
static uint64_t next_split(struct values *values) {
    size_t size = size_of(values->type), count = values->bytes.rest.size / size;
    uint64_t bits = 0;
    for (size_t i = 0; i < size; i++)
        bits |= unpack(&values->bytes, values->bytes.rest, i * count + values->index, 8) << 8 * i;
    values->index++;
    return bits;
}

static struct span next_suffix(struct values *values) {
    return bytes_take(&values->bytes, (uint32_t)deltas_next(&values->lengths));
}

static pare_status next_with_prefix(struct values *values, struct span *text) {
    uint32_t shared = (uint32_t)deltas_next(&values->prefixes);
    if (shared > values->latest.size)
        bytes_spoil(&values->bytes);
    values->latest.size = size_min(shared, values->latest.size);
    TRY(buffer_append(&values->latest, next_suffix(values)));
    *text = buffer_span(&values->latest);
    return PARE_OK;
}

pare_status values_next(struct values *values, struct parquet_value *value) {
    *value = (struct parquet_value){.text = SPAN("")};
    if (values->encoding == ENCODING_SHARED_PREFIXES)
        return next_with_prefix(values, &value->text);
    if (values->encoding == ENCODING_PLAIN)
        next_plain(values, value);
    else if (values->encoding == ENCODING_DELTA_LENGTHS)
        value->text = next_suffix(values);
    else if (values->encoding == ENCODING_DELTAS)
        value->bits = deltas_next(&values->lengths);
    else if (values->encoding == ENCODING_SPLIT_BYTES)
        value->bits = next_split(values);
    else
        value->bits = runs_next(&values->runs);
    return PARE_OK;
}

bool values_are_spoiled(const struct values *values) {
    return values->bytes.is_spoiled || values->runs.bytes.is_spoiled ||
           values->lengths.bytes.is_spoiled || values->prefixes.bytes.is_spoiled;
}
