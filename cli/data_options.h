/* The rows of an option table that fill the pare_data_options `field` of the struct `type`. */
#ifndef PARE_CLI_DATA_OPTIONS_H
#define PARE_CLI_DATA_OPTIONS_H

#include "options.h"
#include "pare/data.h"

#define DATA_OPTION(base, name, value, member, kind, text)                                         \
    {                                                                                              \
        name, value, (base) + offsetof(pare_data_options, member), kind,                           \
            .help = (text), .is_single = (kind) == OPTION_INPUT                                    \
    }

#define DATA_OPTIONS_AT(base)                                                                      \
    DATA_OPTION(base, "data", "DATA", data, OPTION_INPUT,                                          \
                DATA_HELP " (default: the teacher writes it)"),                                    \
        DATA_OPTION(base, "text-field", "NAME", text_field, OPTION_TEXT, TEXT_FIELD_HELP),         \
        DATA_OPTION(base, "seq-length", "T", seq_length, OPTION_COUNT,                             \
                    "tokens in a row (default 512)"),                                              \
        DATA_OPTION(base, "samples", "N", samples, OPTION_COUNT,                                   \
                    "use the first N rows (default: all)"),                                        \
        DATA_OPTION(base, "teacher-tokens", "N", teacher_tokens, OPTION_COUNT,                     \
                    "add N tokens that the teacher writes"),                                       \
        DATA_OPTION(base, "train-on-prompts", NULL, train_on_prompts, OPTION_FLAG,                 \
                    "learn all of a chat, not only the assistant's turns"),                        \
        DATA_OPTION(base, "eval-data", "DATA", eval_data, OPTION_INPUT,                            \
                    "held-out data (default: records set aside from --data)"),                     \
        DATA_OPTION(base, "eval-samples", "N", eval_samples, OPTION_COUNT,                         \
                    "held-out rows (default 8)"),                                                  \
        DATA_OPTION(base, "no-eval", NULL, no_eval, OPTION_FLAG, "hold nothing out")

#define DATA_OPTIONS(type, field) DATA_OPTIONS_AT(offsetof(type, field))

#endif
