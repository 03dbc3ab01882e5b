/* Writes a model folder that follows a source: the same config, tensors and companion files,
 * except for the linear layers that change. */
#ifndef PARE_CHECKPOINT_WRITER_H
#define PARE_CHECKPOINT_WRITER_H

#include "checkpoint/checkpoint.h"

#define DEFAULT_SHARD_BYTES UINT64_C(5000000000)

struct planned_linear {
    const struct stored_linear *source;
    bool quantized; /* the caller then supplies it; otherwise it is written dense */
};

/* Everything that it points to must outlive the writer. */
struct checkpoint_plan {
    const struct checkpoint *source;
    const struct planned_linear *linears; /* all of the model's, the head included */
    size_t linear_count;
    const struct scheme *scheme; /* of the quantized ones; NULL if there are none */
    const char *embedding;       /* its module */
    const char *head;
    bool tied;                /* the head is the embedding, and is not stored again */
    bool tie_is_broken;       /* the config says so, but it differs */
    enum format dense_format; /* for layers that were quantized and no longer are */
    bool convert_dense;       /* and for every other floating-point tensor too */
    uint64_t shard_bytes;     /* 0 for the default */
};

struct checkpoint_writer;

/* Lays the files out, and touches nothing. */
pare_status checkpoint_writer_open(struct checkpoint_writer **opened,
                                   const struct checkpoint_plan *plan);
uint64_t checkpoint_writer_bytes(const struct checkpoint_writer *writer);

/* Says, before the start, that the caller has new values for a tensor that is written dense. */
void checkpoint_writer_expect(struct checkpoint_writer *writer, const char *module,
                              const char *part);

/* Creates the files, and writes all that the caller does not supply. */
pare_status checkpoint_writer_start(struct checkpoint_writer *writer, const char *folder,
                                    const pare_reporter *reporter);

/* Adds the next values of an expected tensor. */
pare_status checkpoint_writer_put_values(struct checkpoint_writer *writer, const char *module,
                                         const char *part, const float *values, size_t count);

/* Adds the next rows of a quantized layer. */
pare_status checkpoint_writer_put_rows(struct checkpoint_writer *writer, const char *module,
                                       const struct weights *rows);

/* Adds a quantized layer's two scales. Once for each. */
pare_status checkpoint_writer_put_scales(struct checkpoint_writer *writer, const char *module,
                                         struct rounding weights, struct rounding input);

pare_status checkpoint_writer_finish(struct checkpoint_writer *writer);
void checkpoint_writer_close(struct checkpoint_writer *writer); /* accepts NULL */

#endif
