#include "train/tensorboard.h"

#include <string.h>

/* A protocol buffer's key is a field's number and the way its value is stored. */
#define KEY(field, wire_type) ((field) << 3 | (wire_type))

enum {
    VARINT = 0,
    DELIMITED = 2,
    FIXED32 = 5
};

enum {
    EVENT_STEP = KEY(2, VARINT),
    EVENT_FILE_VERSION = KEY(3, DELIMITED),
    EVENT_SUMMARY = KEY(5, DELIMITED),
    SUMMARY_VALUE = KEY(1, DELIMITED),
    VALUE_TAG = KEY(1, DELIMITED),
    VALUE_SIMPLE = KEY(2, FIXED32),
};

static void put(struct tensorboard_record *to, const void *data, size_t size) {
    memcpy(to->bytes + to->size, data, size);
    to->size += size;
}

static void put_varint(struct tensorboard_record *to, uint64_t value) {
    for (; value > 0x7F; value >>= 7)
        to->bytes[to->size++] = (uint8_t)(value | 0x80);
    to->bytes[to->size++] = (uint8_t)value;
}

static void put_delimited(struct tensorboard_record *to, int key, const void *data, size_t size) {
    put_varint(to, (uint64_t)key);
    put_varint(to, size);
    put(to, data, size);
}

/* Appends the data and its CRC-32C, rotated and offset as TFRecord has it. */
static void put_checked(struct tensorboard_record *to, const void *data, size_t size) {
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < size; i++) {
        crc ^= ((const uint8_t *)data)[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0x82F63B78U : 0);
    }
    crc = ~crc;
    uint32_t masked = (crc >> 15 | crc << 17) + 0xA282EAD8U;
    put(to, data, size);
    put(to, &masked, sizeof masked);
}

static void frame(struct tensorboard_record *record, const struct tensorboard_record *event) {
    uint64_t size = event->size;
    record->size = 0;
    put_checked(record, &size, sizeof size);
    put_checked(record, event->bytes, event->size);
}

void tensorboard_version(struct tensorboard_record *record) {
    static const char version[] = "brain.Event:2";
    struct tensorboard_record event = {0};
    put_delimited(&event, EVENT_FILE_VERSION, version, strlen(version));
    frame(record, &event);
}

pare_status tensorboard_scalar(struct tensorboard_record *record, uint64_t step, const char *tag,
                               float value) {
    if (strlen(tag) > TENSORBOARD_MAX_TAG)
        return fail(PARE_BAD_INPUT, "the metric %s has a name of more than %d bytes", tag,
                    TENSORBOARD_MAX_TAG);
    struct tensorboard_record scalar = {0}, summary = {0}, event = {0};
    put_delimited(&scalar, VALUE_TAG, tag, strlen(tag));
    put_varint(&scalar, VALUE_SIMPLE);
    put(&scalar, &value, sizeof value);
    put_delimited(&summary, SUMMARY_VALUE, scalar.bytes, scalar.size);
    put_varint(&event, EVENT_STEP);
    put_varint(&event, step);
    put_delimited(&event, EVENT_SUMMARY, summary.bytes, summary.size);
    frame(record, &event);
    return PARE_OK;
}
