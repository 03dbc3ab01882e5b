/* Least squares, damped toward weights that are already there. */
#ifndef PARE_PRUNE_REGRESSION_H
#define PARE_PRUNE_REGRESSION_H

#include "comm/ranks.h"
#include "fit/matrices.h"
#include "model/narrowing.h"
#include "text/tokens.h"

/* Of the matrix that says what errors in the stream cost. */
#define COST_DAMPING 0.01F

/* Sums over tokens, each with its weight. */
struct regression {
    struct backend *backend;
    size_t inputs, outputs;
    float *gram;  /* of the inputs; its lower triangle */
    float *cross; /* [outputs, inputs]; NULL without outputs */
    float *roots; /* host, for each token of a row */
};

pare_status regression_open(struct regression *regression, struct room *room, size_t inputs,
                            size_t outputs, size_t most_tokens);

/* Destroys both sides. `weights` are in host memory. */
pare_status regression_add(const struct regression *regression, float *inputs, float *outputs,
                           const float *weights, size_t tokens);

/* Once each rank has added its own tokens. */
pare_status regression_add_up(const struct regression *regression, struct comm *comm);

/* Two regressions of one kind, each on half of the rows. */
struct halves {
    struct regression of[2];
    size_t middle; /* the first token of the second */
};

static inline size_t middle_token(const struct rows *rows) {
    return row_start(rows, divide_up(rows->count, 2));
}

pare_status halves_open(struct halves *halves, struct room *room, size_t inputs, size_t outputs,
                        const struct rows *rows);

static inline const struct regression *half_at(const struct halves *halves, size_t token) {
    return &halves->of[token >= halves->middle];
}

pare_status halves_add_up(const struct halves *halves, struct comm *comm);

/* Adds the second half's sums to the first's. */
pare_status halves_join(const struct halves *halves);

/* The matrix that best gives the outputs from the inputs, under the damping with which one half
 * best foretells the other. *solution is NULL if zeros do that best. `costs` are of errors in the
 * outputs. */
pare_status halves_solve(const float **solution, const struct halves *halves, struct metric costs);

/* In host memory: for each input alone, the factor that best gives one output from it. `outputs`
 * says which. Joins the halves. */
pare_status halves_slopes(float **slopes, struct room *room, const struct halves *halves,
                          const uint32_t *outputs);

/* Multiplies gains that count from `offset`. The factors are in host memory. */
pare_status scale_gains(struct room *room, float *gains, size_t count, float offset,
                        const float *factors);
pare_status scale_all_gains(struct room *room, float *gains, size_t count, float offset,
                            float factor);

/* From values[rows, size] to narrowed[rows, kept.count], which gives nearly the same outputs from
 * the kept inputs alone. Without a Gram matrix, the columns are only selected. */
pare_status narrow_columns(struct backend *backend, float *narrowed, const float *values,
                           size_t rows, size_t size, const float *gram, struct selection kept);

/* The same for the identity: *map is [size, kept.count], and estimates all inputs from the kept. */
pare_status input_map(float **map, struct room *room, size_t size, const float *gram,
                      struct selection kept);

/* Damped as narrow_columns damps it. *inverse is NULL if the inputs were all zero. */
pare_status invert_gram(float **inverse, struct room *room, const float *gram, size_t size);

#endif
