#include "api/data.h"

#include "api/handles.h"
#include "model/walker.h"

#define MOST_TEACHER_TOKENS ((uint64_t)1 << 36)

pare_status check_data_options(const pare_data_options *options) {
    TRY(check_range("seq-length", options->seq_length, 2, MAX_SEQUENCE_LENGTH));
    TRY(check_range("samples", options->samples, 1, UINT32_MAX));
    TRY(check_range("teacher-tokens", options->teacher_tokens, 1, MOST_TEACHER_TOKENS));
    TRY(check_range("eval-samples", options->eval_samples, 1, UINT32_MAX));
    if (options->no_eval && (options->eval_data || options->eval_samples))
        return fail(PARE_BAD_OPTION, "no-eval holds nothing out, so it cannot go with %s",
                    options->eval_data ? "eval-data" : "eval-samples");
    if (options->data)
        TRY(check_data_file(options->data));
    return options->eval_data ? check_data_file(options->eval_data) : PARE_OK;
}
