/* A mixture of experts: a router, and MLPs that each run on the tokens which it sends them. */
#ifndef PARE_MODEL_BLOCKS_MOE_H
#define PARE_MODEL_BLOCKS_MOE_H

#include "model/blocks/mlp.h"
#include "model/blocks/routing.h"

struct moe_shape {
    struct router router; /* its bias and its shared expert follow from the names */
    struct mlp_shape expert, shared;
};

/* The router is "gate" and the experts are "experts.N", within `module` as the last three are. Each
 * of those may be NULL. */
struct moe_names {
    struct mlp_names mlp;
    const char *keys[3]; /* of the config: the experts, their width, and any shared one's */
    const char *shared, *shared_gate;
    const char *bias; /* a part of the router */
};

extern const struct block_kind moe_kind;

pare_status moe_check(const struct moe_shape *shape);

pare_status add_moe(struct builder *builder, const char *layer, const struct moe_names *names,
                    const struct moe_shape *shape);

/* `block` must have come from add_moe. */
const struct moe_shape *moe_shape_of(const struct block *block);

#endif
