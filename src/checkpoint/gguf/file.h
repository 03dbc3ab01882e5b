/* The container: typed keys, a table of tensors, and their data. Numbers are little-endian. */
#ifndef PARE_CHECKPOINT_GGUF_FILE_H
#define PARE_CHECKPOINT_GGUF_FILE_H

#include "base/file.h"
#include "base/json.h"
#include "checkpoint/gguf/types.h"
#include "text/buffer.h"

#define GGUF_MAGIC "GGUF"

enum {
    GGUF_VERSION = 3,
    GGUF_ALIGNMENT = 32, /* unless general.alignment says otherwise */
    GGUF_NAME_MAX = 64,  /* of a tensor, with a terminating zero */
};

enum gguf_kind {
    GGUF_U8,
    GGUF_I8,
    GGUF_U16,
    GGUF_I16,
    GGUF_U32,
    GGUF_I32,
    GGUF_F32,
    GGUF_BOOL,
    GGUF_STRING,
    GGUF_ARRAY,
    GGUF_U64,
    GGUF_I64,
    GGUF_F64,
};

struct gguf_entry {
    struct span key;
    struct span value; /* from its kind on */
};

struct gguf_tensor {
    char name[GGUF_NAME_MAX];
    uint32_t type_id;
    size_t rank, rows, columns; /* a vector is one row */
    size_t matrices;            /* of rank 3: those that share its rows */
    uint64_t offset;
    /* Set by gguf_file_place_tensors. */
    const struct ggml_type *type;
    const uint8_t *data;
    size_t bytes;
};

/* Zeroed, it may be closed. */
struct gguf_file {
    char path[PATH_MAX];
    struct mapping mapping;
    struct gguf_entry *entries;
    struct gguf_tensor *tensors;
    size_t entry_count, tensor_count, header_bytes;
};

/* Maps the file and reads its header. Close it even if this fails. */
pare_status gguf_file_open(struct gguf_file *file, const char *path);
void gguf_file_close(struct gguf_file *file);

/* The keys that begin with `prefix`, without it. The caller owns *object, also on failure. */
pare_status gguf_file_keys(json_t **object, const struct gguf_file *file, const char *prefix);

/* Checks the tensors' types and places, and sorts them by name. Errors do not name the file. */
pare_status gguf_file_place_tensors(struct gguf_file *file);

/* The placed tensor of this name, or NULL. */
const struct gguf_tensor *gguf_file_find(const struct gguf_file *file, const char *name);

#endif
