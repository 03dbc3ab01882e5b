/* The check that the calls with pare_data_options share. */
#ifndef PARE_API_DATA_H
#define PARE_API_DATA_H

#include "base/error.h"
#include "pare/data.h"

pare_status check_data_options(const pare_data_options *options);

#endif
