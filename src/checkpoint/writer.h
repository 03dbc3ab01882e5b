/* Writes a model that follows a source: the same config, tensors and companion files, except for
 * the layers that change. */
#ifndef PARE_CHECKPOINT_WRITER_H
#define PARE_CHECKPOINT_WRITER_H

#include "checkpoint/checkpoint.h"

#define DEFAULT_SHARD_BYTES UINT64_C(5000000000)

/* Everything that it points to must outlive the writer. */
struct checkpoint_plan {
    const struct checkpoint *source;
    /* Every linear, then the head, then the embedding, as they are to be written; the layout dense
     * decodes them. They may differ from the source's, and need no codes before the start. */
    const struct stored_linear *layers;
    size_t layer_count;
    enum layout layout;
    bool tied;                /* the head is the embedding, and is not stored again */
    bool tie_is_broken;       /* the config says so, but it differs */
    enum format dense_format; /* for layers that were quantized and no longer are */
    bool convert_dense;       /* and for every other floating-point tensor too */
    uint64_t shard_bytes;     /* 0 for the default */
};

/* A kind's own struct starts with this one. */
struct checkpoint_writer {
    const struct writer_ops *ops;
    uint64_t bytes;        /* of all tensors */
    uint64_t header_bytes; /* GGUF's, with its tokenizer; those of safetensors are small */
};

/* Tensors go by the module and part that a Hugging Face model gives them. */
struct writer_ops {
    /* Says, before the start, that the caller supplies a dense tensor or a layer's "weight". */
    void (*expect)(struct checkpoint_writer *, const char *module, const char *part);
    /* Creates the files, and writes all that the caller does not supply. */
    pare_status (*start)(struct checkpoint_writer *, const char *folder, const pare_reporter *);
    /* Adds the next values of an expected tensor that is written dense. */
    pare_status (*put_values)(struct checkpoint_writer *, const char *module, const char *part,
                              const float *values, size_t count);
    /* The whole of an expected quantized layer, in the rounding that was planned for it. */
    pare_status (*put_codes)(struct checkpoint_writer *, const char *module,
                             const struct weights *);
    pare_status (*finish)(struct checkpoint_writer *);
    void (*close)(struct checkpoint_writer *);
};

/* TRY(WRITE(writer, put_codes, module, &weights)); */
#define WRITE(writer, operation, ...) ((writer)->ops->operation((writer), __VA_ARGS__))

/* Each lays the files out, and touches nothing. On failure too, a writer that it set is to be
 * closed. */
pare_status folder_writer_open(struct checkpoint_writer **opened,
                               const struct checkpoint_plan *plan);

#endif
