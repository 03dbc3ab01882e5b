/* The records of a TensorBoard event file: Event protocol buffers, each framed as a TFRecord. */
#ifndef PARE_TRAIN_TENSORBOARD_H
#define PARE_TRAIN_TENSORBOARD_H

#include <stddef.h>

#include "base/error.h"

enum {
    TENSORBOARD_MAX_TAG = 100
};

struct tensorboard_record {
    uint8_t bytes[TENSORBOARD_MAX_TAG + 64];
    size_t size;
};

/* The record that opens a file. */
void tensorboard_version(struct tensorboard_record *record);

pare_status tensorboard_scalar(struct tensorboard_record *record, uint64_t step, const char *tag,
                               float value);

#endif
