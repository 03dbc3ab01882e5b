#ifndef PARE_STORE_MODEL_FILES_H
#define PARE_STORE_MODEL_FILES_H

#include <stdbool.h>

#define TEMPLATE_FOLDER "additional_chat_templates"

/* Whether a file, by its path within a model's folder, travels with the weights unchanged:
 * tokenizer, chat templates, generation and processor settings, the model's own code, its licence.
 * Downloads fetch these, and outputs copy them. */
bool is_companion(const char *path);

#endif
