/* The check that the calls with pare_data_options share. */
#ifndef PARE_API_DATA_H
#define PARE_API_DATA_H

#include "base/error.h"
#include "pare/data.h"
#include "pare/quantize.h"

pare_status check_data_options(const pare_data_options *options);

pare_status check_calibration_data(const pare_calibration_options *options);

/* Checks them, and fills in the defaults that need no model. */
pare_status resolve_calibration(pare_calibration_options *options);

#endif
