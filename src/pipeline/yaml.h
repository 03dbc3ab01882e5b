/* YAML into nodes, on libyaml. Aliases become copies and merge keys are applied, so every node of
 * the tree may be changed alone. */
#ifndef PARE_PIPELINE_YAML_H
#define PARE_PIPELINE_YAML_H

#include "pipeline/node.h"
#include "text/buffer.h"

/* `source` names the text in places. With `by_line` they also hold a line's number. */
pare_status yaml_read(struct node **root, struct arena *arena, struct span text, const char *source,
                      bool by_line);

/* Whether a value without quotes stands for nothing. */
bool yaml_is_null(const char *text);

#endif
