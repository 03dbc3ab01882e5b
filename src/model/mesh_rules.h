/* Which meshes can divide a model. */
#ifndef PARE_MODEL_MESH_RULES_H
#define PARE_MODEL_MESH_RULES_H

#include "model/model.h"

struct mesh_demand {
    struct mesh_shape shape;
    size_t ranks;
    const struct model *model, *teacher; /* the teacher may be NULL */
    const char *tensor_option;           /* "tp", or what else sets that axis */
    size_t block; /* of values that FP8 training or a rollout scales together; 0 for none */
};

/* A refusal has the rule that is broken, and the nearest shape that breaks none. */
pare_status mesh_check(struct mesh_demand demand);

/* Whether so many ranks can each take as many of every block's experts. */
bool experts_divide(const struct model *model, size_t ranks);

#endif
