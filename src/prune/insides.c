#include "prune/insides.h"

#include <math.h>

#include "prune/grams.h"
#include "prune/stakes.h"

pare_status inside_open(struct inside *inside, const struct observation *o, struct room *room,
                        const struct block *block) {
    *inside = (struct inside){o, room, .block = block};
    TRY(magnitudes_open(&inside->magnitudes, o->study, room, block_inner(block)));
    if (o->study->options->no_refit)
        return PARE_OK;
    TRY(regression_open(&inside->inputs, room, block_inner(block), 0, o->course->longest));
    return fisher_token_weights(&o->study->fisher, block_writer(block), room, &inside->weights);
}

pare_status inside_add(struct inside *inside, const struct passage *passage) {
    float *own = inside->observation->squares;
    TRY(magnitudes_add(&inside->magnitudes, passage->scored, passage));
    if (!inside->weights)
        return PARE_OK;
    for (size_t i = 0; i < passage->tokens; i++)
        own[i] = inside->weights[passage->places ? passage->places[i] : passage->first + i];
    return regression_add(&inside->inputs, passage->inner, NULL, own, passage->tokens);
}

/* Over the rows of all ranks. */
static pare_status add_up(struct inside *inside, float *scores) {
    TRY(magnitudes_finish(&inside->magnitudes, scores));
    return regression_add_up(&inside->inputs, inside->observation->study->comm);
}

/* It has no weights if the block shows or matters nothing. */
static pare_status find_curvature(struct curvature *curvature, const struct inside *inside) {
    const struct fisher *fisher = &inside->observation->study->fisher;
    const struct linear *writer = block_writer(inside->block);
    struct room *room = inside->room;
    size_t width = inside->block->width, channels = block_inner(inside->block);
    struct metric costs;
    float *inverse, *factor = NULL, *weights, *whitened, *stakes;
    TRY(fisher_outputs(fisher, writer, room, &costs));
    if (costs.square)
        TRY(factor_square(&factor, room, costs.square, width, COST_DAMPING));
    TRY(invert_gram(&inverse, room, inside->inputs.gram, channels));
    TRY(channel_stakes(&stakes, fisher, writer, inside->inputs.gram, room));
    *curvature = (struct curvature){NULL, inverse, width, stakes};
    if (!inverse || (costs.square && !factor))
        return PARE_OK;
    TRY(ON_DEVICE(room, weights, width * channels));
    TRY(ON_DEVICE(room, whitened, width * channels));
    TRY(upload_layer(room->backend, weights, &writer->stored));
    curvature->weights = whitened;
    for (size_t i = 0; i < width; i++)
        costs.diagonal[i] = sqrtf(costs.diagonal[i]);
    return factor ? CONTRACT(room->backend, whitened, plain(factor), plain(weights), width,
                             channels, width, 1, .exact = true)
                  : REARRANGE(room->backend, whitened, weights, width, channels,
                              .row_gains = costs.diagonal);
}

/* Without a curvature, Minitron's order stands. */
pare_status inside_conclude(struct inside *inside) {
    const struct observation *o = inside->observation;
    struct curvature curvature;
    TRY(add_up(inside, o->findings->scores));
    if (!inside->weights)
        return PARE_OK;
    TRY(find_curvature(&curvature, inside));
    for (size_t i = 0; i < o->block->axis_count; i++) {
        struct ranking *ranking = &o->findings->axes[1][i];
        TRY(curvature.weights
                ? rank_by_elimination(ranking, o->room.backend, &curvature)
                : rank_plainly(ranking, o->block, i, o->findings, &inside->room->host));
    }
    return gram_save(inside->inputs.gram, o->study, o->index, INNER_GRAM);
}

struct part_survey {
    struct inside inside;
    bool is_shared;
    double lengths; /* of its weighted outputs */
    size_t counted;
};

static pare_status see_part(void *user, const struct passage *passage) {
    struct part_survey *p = user;
    const struct observation *o = p->inside.observation;
    struct backend *backend = o->room.backend;
    struct passage own = *passage;
    TRY(linear_project(
        backend, NULL,
        &(struct projection){
            block_writer(p->inside.block), 1, {o->rows}, passage->inner, .rows = passage->tokens}));
    TRY(PROFILE(backend, o->rows, passage->tokens, o->block->width, .row_squares = o->squares));
    for (size_t i = 0; i < passage->tokens; i++)
        if (is_counted(o->study, passage->places[i])) {
            p->lengths += passage->shares[i] * sqrtf(o->squares[i]);
            p->counted++;
        }
    own.shares = p->is_shared ? NULL : passage->shares;
    return inside_add(&p->inside, &own);
}

/* Its run of the axis that it belongs to. *loss is that of all its channels. */
static pare_status rank_part(float *loss, const struct part_survey *p, size_t index,
                             const float *scores) {
    const struct observation *o = p->inside.observation;
    struct ranking *axis = &o->findings->axes[1][p->is_shared ? 2 : 1], own;
    struct curvature curvature;
    TRY(ranking_open(&own, &p->inside.room->host, 1, axis->size, 1));
    own.order = axis->order + (p->is_shared ? 0 : index * axis->size);
    TRY(find_curvature(&curvature, &p->inside));
    TRY(curvature.weights ? rank_by_elimination(&own, o->room.backend, &curvature)
                          : rank_by_scores(&own, scores, &p->inside.room->host));
    for (size_t i = 0; i < own.size; i++)
        axis->losses[i] += own.losses[i];
    *loss = own.losses[0];
    return gram_save(p->inside.inputs.gram, o->study, o->index, INNER_GRAM + index);
}

static pare_status observe_part(float *loss, const struct observation *o, struct room *room,
                                struct roster *roster, size_t index) {
    const struct block *block = o->block;
    struct part_survey p = {.is_shared = index == axis_units(block, 0)};
    float *scores = o->findings->scores + index * axis_span(block, 0);
    roster_list(roster, index, 0);
    TRY(inside_open(&p.inside, o, room, block->parts[index]));
    TRY(course_watch_part(o->course, roster, block->parts[index], see_part, &p));
    TRY(add_up(&p.inside, scores));
    double sums[] = {p.lengths, (double)p.counted};
    TRY(comm_reduce(o->study->comm, sums, COUNT_OF(sums), REDUCE_SUM));
    o->findings->part_scores[index] = (float)(sums[0] / fmax(sums[1], 1));
    return p.inside.weights ? rank_part(loss, &p, index, scores) : PARE_OK;
}

pare_status observe_parts(struct observation *o) {
    struct room room = {.backend = o->room.backend};
    struct ranking experts = o->findings->axes[1][0];
    struct roster roster;
    float *losses;
    TRY(ON_HOST(&o->room, losses, o->block->part_count));
    TRY(roster_open(&roster, &o->room.host, &o->course->walker, o->block));
    for (size_t i = 0; i < o->block->part_count; i++)
        TRY(room_leave(&room, observe_part(&losses[i], o, &room, &roster, i)));
    experts.span = 1;
    return rank_by_losses(&experts, losses);
}
