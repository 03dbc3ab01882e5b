/* A new checkpoint in the making, which follows a model's own. It appears whole or not at all. */
#ifndef PARE_MODEL_REWRITE_H
#define PARE_MODEL_REWRITE_H

#include "checkpoint/writer.h"
#include "model/model.h"
#include "store/output.h"

struct rewrite_request {
    const struct model *model;
    const char *path;
    bool overwrite;
    const char *data_path; /* another input, which must survive; may be NULL */
    const struct scheme *scheme;
    const bool *quantized;           /* for each of the model's linears; NULL for none */
    const enum format *dense_format; /* for every dense tensor; NULL to leave each as it is */
    uint64_t shard_bytes;
};

/* Zeroed, it may be closed. */
struct rewrite {
    const struct model *model;
    struct planned_linear *linears;
    struct checkpoint_writer *writer;
    struct output *output;
};

/* Makes every refusal that can be made before the work. */
pare_status rewrite_open(struct rewrite *rewrite, const struct rewrite_request *request);

/* Adds the manifest, taking over `details`, and moves the finished folder into place. */
pare_status rewrite_publish(struct rewrite *rewrite, const char *command, json_t *details);

void rewrite_close(struct rewrite *rewrite);

#endif
