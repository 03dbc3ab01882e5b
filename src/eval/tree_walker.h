/* Runs a prefix tree through a model as the walker runs rows: block after block, with one loaded
 * at a time. The cache therefore holds the keys and values of one block only. */
#ifndef PARE_EVAL_TREE_WALKER_H
#define PARE_EVAL_TREE_WALKER_H

#include "eval/prefix_tree.h"
#include "model/walker.h"

/* Plans `tree`, and leaves the last block's output in `result`, which is to be closed on failure
 * too. PASS_TOKENS may be fetched from it at a time. `meter` advances by walk_work. */
pare_status walk_tree(struct model *model, struct prefix_tree *tree, struct meter *meter,
                      struct activations *result);

#endif
