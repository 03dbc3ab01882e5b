/* The rows that calibration runs, and others, held out, to check its result on. They come from a
 * file, or the model writes them. */
#ifndef PARE_MODEL_CALIBRATION_H
#define PARE_MODEL_CALIBRATION_H

#include "comm/comm.h"
#include "model/model.h"
#include "pare/quantize.h"
#include "text/packing.h"

struct calibration_request {
    struct model *model;
    struct tokenizer *tokenizer;
    const pare_calibration_options *options; /* without data, the model writes */
    size_t held_out_rows;                    /* 0 for a few */
    bool augments;                           /* the model writes more rows after those */
    bool garbles; /* then copies of some follow, with random tokens strewn in */
    uint64_t seed;
    const char *shelves;                    /* the folder that keeps what the model writes */
    bool wants_calibration, wants_held_out; /* neither changes the rows of the other */
    const pare_reporter *reporter;
    struct comm *comm; /* its leader reads or writes the rows, and sends them to the others */
};

/* Those that an augmented request adds. Gradients need more text than least squares do. */
static inline size_t added_rows(const pare_calibration_options *options, bool augments) {
    return augments ? 4 * options->size : 0;
}

/* Those that garbling adds to so many. They rouse channels that serve words which the text lacks.
 */
static inline size_t garbled_rows(size_t rows) {
    return rows / 4;
}

/* Says what it used, and warns if that is short of the request. `set` is to be freed on failure
 * too. */
struct data_query calibration_query(const pare_calibration_options *options,
                                    const pare_reporter *reporter);

pare_status calibration_rows(struct row_set *set, const struct calibration_request *request);

/* For a dry run: reads the data's first record. */
pare_status calibration_peek(const pare_calibration_options *options);

/* For a manifest; null without rows. */
json_t *calibration_describe(const pare_calibration_options *options, const struct rows *rows,
                             enum precision precision);

/* The memory that the model takes to write rows of `length` tokens. */
size_t calibration_writing_bytes(const struct model *model, size_t length, bool packed);

#endif
