/* How much an error in each linear's output changes the model's predictions.
 *
 * Tokens drawn from the model's own predictions give gradients whose squares average to the Fisher
 * information, which is the curvature of the KL. For one layer it is near to the product of two
 * factors: the gradients' Gram matrix, and that of the inputs with each token weighted by its
 * gradient. A backward pass over the rows leaves the first and the weights in a file. */
#ifndef PARE_FIT_FISHER_H
#define PARE_FIT_FISHER_H

#include "comm/comm.h"
#include "fit/matrices.h"
#include "model/model.h"

/* It comes with the first five fields. Zeroed, it may be closed. */
struct fisher {
    const struct model *model;
    const struct rows *rows;
    uint64_t seed;
    bool has_removals; /* see fisher_removal_costs */
    struct comm *comm; /* its ranks divide the rows, and all read the leader's file */

    size_t tokens;
    struct linear *stand_ins; /* for each block; see fisher_stream */
    uint64_t *offsets; /* of each linear's part of the file, in floats; then the stand-ins' */
    char path[PATH_MAX];
    int file;
};

/* Takes the file that an earlier run left in `folder`, or makes it. */
pare_status fisher_open(struct fisher *fisher, const char *folder, const pare_reporter *reporter);
void fisher_close(struct fisher *fisher);

/* With removals: a linear whose outputs are what a block adds to the stream. Where that is not the
 * block's last, it is a stand-in without weights, whose input is the normed stream. */
const struct linear *fisher_stream(const struct fisher *fisher, size_t block);

/* A wide layer gets only the diagonal. */
pare_status fisher_outputs(const struct fisher *fisher, const struct linear *linear,
                           struct room *room, struct metric *outputs);

/* In host memory, for the group that `first` begins. They are scaled so that, with the inputs' Gram
 * matrix under them, trace(error' * outputs * error * inputs) is the KL that an error adds. */
pare_status fisher_token_weights(const struct fisher *fisher, const struct linear *first,
                                 struct room *room, float **weights);

/* In host memory: the diagonal of W' * outputs * W for that group's stacked weights, which is what
 * an error of 1 in each input channel costs. It is measured, since one input's error reaches all
 * outputs at once, and the correlations that `outputs` leaves out can raise it a hundredfold. */
pare_status fisher_input_costs(const struct fisher *fisher, const struct linear *first,
                               struct room *room, float **costs);

/* In host memory, [2, inputs]: in proportion to what it costs to zero each input channel of that
 * group, on the even rows and on the odd ones. Unlike the two factors, it pairs each token's input
 * with its own gradient. */
pare_status fisher_removal_costs(const struct fisher *fisher, const struct linear *first,
                                 struct room *room, float **costs);

/* In host memory: the norm of each token's gradient at the outputs of that group. */
pare_status fisher_token_gradients(const struct fisher *fisher, const struct linear *first,
                                   struct room *room, float **norms);

uint64_t fisher_file_bytes(const struct model *model, size_t tokens, bool has_removals);
size_t fisher_memory_bytes(const struct model *model, size_t row_tokens, size_t tokens);

/* Of the activations that are kept for the way back, which spill if they are large. */
size_t fisher_stream_bytes(const struct model *model, size_t row_tokens, size_t tokens);

#endif
