/* From trained parameters to the output folder: a whole model, or a PEFT adapter. */
#ifndef PARE_TRAIN_SHIPPING_H
#define PARE_TRAIN_SHIPPING_H

#include "model/rewrite.h"
#include "pare/train.h"
#include "train/courier.h"

/* Zeroed, it may be closed. */
struct shipment {
    const struct parameters *parameters; /* the whole model's */
    struct courier courier;
    const pare_train_options *options;
    struct rewrite rewrite; /* of an adapter, only its model and its output */
};

/* Makes every refusal that can be made before the work. `inputs` must survive it. */
pare_status shipment_open(struct shipment *shipment, struct courier courier,
                          const pare_train_options *options, const char *const *inputs,
                          size_t input_count);

/* The parameters must be loaded. What is left is rewrite_publish. */
pare_status shipment_write(struct shipment *shipment, const pare_reporter *reporter);

void shipment_close(struct shipment *shipment);

#endif
