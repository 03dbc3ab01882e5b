#ifndef PARE_STORE_MODEL_FILES_H
#define PARE_STORE_MODEL_FILES_H

#include "base/file.h"

#define TEMPLATE_FOLDER "additional_chat_templates"

/* Whether a file, by its path within a model's folder, travels with the weights unchanged:
 * tokenizer, chat templates, generation and processor settings, the model's own code, its licence.
 * Downloads fetch these, and outputs copy them. */
bool is_companion(const char *path);

/* By its name, or else by its first bytes. */
bool is_gguf_file(const char *path);

/* The GGUF file that is the model at `place`: the place itself, or the only one in a folder without
 * safetensors. `path` is empty if there is none. */
pare_status find_gguf(char path[static PATH_MAX], const char *place);

#endif
