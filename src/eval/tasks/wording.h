/* The Python string operations that the harness shapes its prompts with. Text is valid UTF-8. */
#ifndef PARE_EVAL_TASKS_WORDING_H
#define PARE_EVAL_TASKS_WORDING_H

#include "text/buffer.h"

struct span stripped(struct span text);       /* str.strip */
struct span stripped_right(struct span text); /* str.rstrip */
size_t character_count(struct span text);     /* len */

/* str.capitalize, but for the few letters whose other case is longer or depends on neighbours. */
pare_status capitalized(const char **result, const char *text, struct arena *arena);

/* HellaSwag's texts keep tags such as "[step]" from WikiHow. */
pare_status without_wikihow_tags(const char **result, const char *text, struct arena *arena);

#endif
