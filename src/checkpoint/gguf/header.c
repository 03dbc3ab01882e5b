#include "checkpoint/gguf/header.h"

#define COUNTS_OFFSET 8

void header_add_bytes(struct header *header, const void *data, size_t size) {
    if (header->status == PARE_OK)
        header->status = buffer_append(&header->bytes, (struct span){data, size});
}

static void add_number(struct header *header, uint64_t number, size_t width) {
    header_add_bytes(header, &number, width);
}

void header_add_text(struct header *header, struct span text) {
    add_number(header, text.size, 8);
    header_add_bytes(header, text.text, text.size);
}

void header_begin(struct header *header) {
    *header = (struct header){.prefix = ""};
    header_add_bytes(header, GGUF_MAGIC, strlen(GGUF_MAGIC));
    add_number(header, GGUF_VERSION, 4);
    add_number(header, 0, 8);
    add_number(header, 0, 8);
}

pare_status header_finish(struct header *header) {
    TRY(header->status);
    const uint64_t counts[] = {header->tensors, header->keys};
    memcpy(header->bytes.text + COUNTS_OFFSET, counts, sizeof counts);
    return PARE_OK;
}

static void add_key(struct header *header, const char *key, enum gguf_kind kind) {
    header->keys++;
    add_number(header, strlen(header->prefix) + strlen(key), 8);
    header_add_bytes(header, header->prefix, strlen(header->prefix));
    header_add_bytes(header, key, strlen(key));
    add_number(header, kind, 4);
}

void header_u32(struct header *header, const char *key, size_t value) {
    add_key(header, key, GGUF_U32);
    add_number(header, value, 4);
}

void header_f32(struct header *header, const char *key, double value) {
    float narrow = (float)value;
    add_key(header, key, GGUF_F32);
    header_add_bytes(header, &narrow, sizeof narrow);
}

void header_bool(struct header *header, const char *key, bool value) {
    add_key(header, key, GGUF_BOOL);
    add_number(header, value, 1);
}

void header_text(struct header *header, const char *key, struct span text) {
    add_key(header, key, GGUF_STRING);
    header_add_text(header, text);
}

void header_name(struct header *header, const char *key, const char *name) {
    header_text(header, key, (struct span){name, strlen(name)});
}

void header_copy(struct header *header, const struct gguf_entry *entry) {
    header->keys++;
    header_add_text(header, entry->key);
    header_add_bytes(header, entry->value.text, entry->value.size);
}

void header_array(struct header *header, const char *key, enum gguf_kind kind, size_t count) {
    add_key(header, key, GGUF_ARRAY);
    add_number(header, kind, 4);
    add_number(header, count, 8);
}

void header_tensor(struct header *header, const struct gguf_tensor *tensor) {
    header->tensors++;
    header_add_text(header, (struct span){tensor->name, strlen(tensor->name)});
    add_number(header, tensor->rank, 4);
    add_number(header, tensor->columns, 8);
    if (tensor->rank > 1)
        add_number(header, tensor->rank == 3 ? tensor->rows / tensor->matrices : tensor->rows, 8);
    if (tensor->rank == 3)
        add_number(header, tensor->matrices, 8);
    add_number(header, tensor->type->id, 4);
    add_number(header, tensor->offset, 8);
}

void header_caveat(struct header *header, const char *message) {
    if (header->caveat_count < MOST_CAVEATS)
        header->caveats[header->caveat_count++] = message;
}
