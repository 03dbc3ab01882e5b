/* Describes a model as GGUF's keys do. */
#ifndef PARE_MODEL_GGUF_EXPORT_H
#define PARE_MODEL_GGUF_EXPORT_H

#include "checkpoint/writer.h"
#include "model/outline.h"

/* As folder_writer_open, for a plan whose source is the model's checkpoint. */
pare_status gguf_export_open(struct checkpoint_writer **opened, const struct checkpoint_plan *plan,
                             const struct model *model);

/* Fails if llama.cpp could not run a model of these blocks. */
pare_status gguf_check_outline(const struct outline *outline);

#endif
