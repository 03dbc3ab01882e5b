/* The rows of an option table that fill the pare_calibration_options `field` of the struct `type`.
 */
#ifndef PARE_CLI_CALIBRATION_OPTIONS_H
#define PARE_CLI_CALIBRATION_OPTIONS_H

#include "options.h"

#define CALIBRATION_OPTION(base, name, value, member, kind, text)                                  \
    { name, value, (base) + offsetof(pare_calibration_options, member), kind, .help = (text) }

#define CALIBRATION_OPTIONS_AT(base)                                                               \
    CALIBRATION_OPTION(base, "calib-data", "DATA", data, OPTION_INPUT,                             \
                       DATA_HELP " (default: the model writes its own)"),                          \
        CALIBRATION_OPTION(base, "text-field", "NAME", text_field, OPTION_TEXT, TEXT_FIELD_HELP),  \
        CALIBRATION_OPTION(base, "calib-size", "N", size, OPTION_COUNT,                            \
                           "rows to calibrate on (default 64)"),                                   \
        CALIBRATION_OPTION(base, "seq-length", "T", seq_length, OPTION_COUNT,                      \
                           "tokens in a row (default 512)"),                                       \
        CALIBRATION_OPTION(base, "calib-batch-size", "N", batch_size, OPTION_COUNT,                \
                           "rows that run together, for speed or to save memory"),                 \
        CALIBRATION_OPTION(base, "no-pack", NULL, no_pack, OPTION_FLAG,                            \
                           "one document a row, in place of one stream cut into rows"),            \
        CALIBRATION_OPTION(base, "calib-answers-only", NULL, answers_only, OPTION_FLAG,            \
                           "in chats, fit the weights only to what the assistant says")

#define CALIBRATION_OPTIONS(type, field) CALIBRATION_OPTIONS_AT(offsetof(type, field))

#endif
