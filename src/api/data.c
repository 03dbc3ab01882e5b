#include "api/data.h"

#include "api/handles.h"
#include "model/calibration.h"
#include "model/walker.h"
#include "train/data_identity.h"

#define MOST_TEACHER_TOKENS ((uint64_t)1 << 36)
#define DEFAULT_CALIBRATION_ROWS 64
#define MAX_CALIBRATION_ROWS ((size_t)1 << 20)

static pare_status check_query(struct data_query query) {
    return query.name ? data_check(&query) : PARE_OK;
}

pare_status check_data_options(const pare_data_options *options) {
    TRY(check_range("seq-length", options->seq_length, 2, MAX_SEQUENCE_LENGTH));
    TRY(check_range("samples", options->samples, 1, UINT32_MAX));
    TRY(check_range("teacher-tokens", options->teacher_tokens, 1, MOST_TEACHER_TOKENS));
    TRY(check_range("eval-samples", options->eval_samples, 1, UINT32_MAX));
    if (options->no_eval && (options->eval_data || options->eval_samples))
        return fail(PARE_BAD_OPTION, "no-eval holds nothing out, so it cannot go with %s",
                    options->eval_data ? "eval-data" : "eval-samples");
    if (options->text_field && !options->data && !options->eval_data)
        return fail(PARE_BAD_OPTION, "text-field needs data to be a field of");
    TRY(check_query(training_query(options, NULL)));
    return check_query(held_out_query(options, NULL));
}

pare_status check_calibration_data(const pare_calibration_options *options) {
    return check_query(calibration_query(options, NULL));
}

pare_status resolve_calibration(pare_calibration_options *options) {
    if (options->answers_only && !options->data)
        return fail(PARE_BAD_OPTION, "calib-answers-only needs chats in calib-data");
    if (options->text_field && !options->data)
        return fail(PARE_BAD_OPTION, "text-field needs calib-data to be a field of");
    TRY(check_range("calib-size", options->size, 1, MAX_CALIBRATION_ROWS));
    TRY(check_range("calib-batch-size", options->batch_size, 1, MAX_CALIBRATION_ROWS));
    TRY(check_range("seq-length", options->seq_length, 2, MAX_SEQUENCE_LENGTH));
    if (!options->size)
        options->size = DEFAULT_CALIBRATION_ROWS;
    return PARE_OK;
}
