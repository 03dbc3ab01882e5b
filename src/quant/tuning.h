#ifndef PARE_QUANT_TUNING_H
#define PARE_QUANT_TUNING_H

#include "model/walker.h"
#include "quant/workbench.h"

struct tuner {
    struct workbench *bench;
};

#define tuner_open(...) fail(PARE_UNSUPPORTED, "no tuning")
#define tuner_run(tuner) ((void)tuner, PARE_OK)
#define tuner_close(tuner) (void)(tuner)

#endif
