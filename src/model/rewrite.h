/* A new checkpoint in the making, which follows a model's own. It appears whole or not at all. */
#ifndef PARE_MODEL_REWRITE_H
#define PARE_MODEL_REWRITE_H

#include "checkpoint/writer.h"
#include "comm/ranks.h"
#include "model/model.h"
#include "store/output.h"
#include "store/workplace.h"

struct rewrite_request {
    const struct model *model;
    const char *path;
    bool overwrite;
    const char *const *inputs; /* others than the model, which must survive; may hold NULL */
    size_t input_count;
    enum layout layout;
    /* In the order of model_layers, and to outlive the rewrite; NULL for the model's own. */
    const struct stored_linear *layers;
    bool unties;                     /* in `layers`, the head is no longer the embedding */
    const enum format *dense_format; /* for every dense tensor; NULL to leave each as it is */
    bool merges_adapters;            /* the caller supplies the weights of linears that have one */
    uint64_t shard_bytes;
};

/* Zeroed, it may be closed. */
struct rewrite {
    const struct model *model;
    struct stored_linear *own_layers;
    struct checkpoint_writer *writer;
    struct output *output;
};

/* Makes every refusal that can be made before the work. */
pare_status rewrite_open(struct rewrite *rewrite, const struct rewrite_request *request);

/* The same refusals, but the disk stays as it is. The rewrite then only tells its writer's bytes.
 */
pare_status rewrite_plan(struct rewrite *rewrite, const struct rewrite_request *request);

/* In place of rewrite_open, for a caller that writes all `bytes` of the files itself. */
pare_status rewrite_begin_output(struct rewrite *rewrite, const struct rewrite_request *request,
                                 uint64_t bytes);

/* For a dry run: fails if the job would take away one of its inputs. */
pare_status rewrite_check_inputs(const struct rewrite_request *request);

/* For a long job, before its work. Refuses what rewrite_begin_output will, and too little disk for
 * `bytes` of output and progress, of which an earlier run may have written some. */
pare_status rewrite_open_workplace(struct workplace **workplace,
                                   const struct rewrite_request *request, uint64_t bytes,
                                   const pare_reporter *reporter);

/* A whole tensor that the writer expects, from the device. */
pare_status rewrite_put_values(struct rewrite *rewrite, const char *module, const char *part,
                               const float *device, size_t count);

/* A whole quantized layer that the writer expects, from the device. */
pare_status rewrite_put_codes(struct rewrite *rewrite, const struct stored_linear *linear,
                              const struct weights *device);

/* Opens what the leader has written, under the name that it is going to have, so that what is
 * measured is what ships. `source` is the model that it follows. */
pare_status rewrite_read_back(struct model **written, const struct rewrite *rewrite,
                              const struct model *source, const char *name, struct comm *comm);

/* Adds the manifest, taking over `details`, and moves the finished folder into place. */
pare_status rewrite_publish(struct rewrite *rewrite, const char *command, json_t *details);

void rewrite_close(struct rewrite *rewrite);

#endif
