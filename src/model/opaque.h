/* A model of a family that pare cannot run, known by the names and shapes of its tensors. It has a
 * block without a kind for each group of linear layers that runtimes fuse. */
#ifndef PARE_MODEL_OPAQUE_H
#define PARE_MODEL_OPAQUE_H

#include "model/model.h"

/* Fills in a model whose checkpoint is open. */
pare_status opaque_build(struct model *model, const pare_reporter *reporter);

/* The type of its norms. */
enum format opaque_dense_format(const struct model *model);

/* Warns if most weights are in tensors that only pass through. */
void opaque_report_passed(const struct model *model, const pare_reporter *reporter);

/* For a model that runs: notes the quantized matrices beside it, which outputs must decode. */
pare_status opaque_find_bystanders(struct model *model);

#endif
