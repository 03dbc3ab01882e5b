#include "train/data_identity.h"

#include "checkpoint/manifest.h"
#include "store/fingerprint.h"

#define STREAM "stream"

struct data_query training_query(const pare_data_options *options, const pare_reporter *reporter) {
    return (struct data_query){options->data, options->text_field, splits_to_learn, reporter};
}

struct data_query held_out_query(const pare_data_options *options, const pare_reporter *reporter) {
    return (struct data_query){options->no_eval ? NULL : options->eval_data, options->text_field,
                               splits_to_hold_out, reporter};
}

static pare_status put_data(json_t *identity, const char *key, struct data_query query) {
    struct data_fingerprint fingerprint;
    if (!query.name)
        return json_put(identity, key, json_null());
    TRY(data_fingerprint(&fingerprint, &query));
    return json_put(identity, key,
                    fingerprint.has_pipe ? json_string(STREAM) : json_hash(fingerprint.hash));
}

pare_status data_identity(json_t *identity, const pare_data_options *options,
                          const struct model *model) {
    uint64_t settings;
    TRY(put_data(identity, "data", training_query(options, NULL)));
    TRY(put_data(identity, "eval-data", held_out_query(options, NULL)));
    TRY(json_put(identity, "seq-length", json_count(options->seq_length)));
    TRY(json_put(identity, "samples", json_count(options->samples)));
    TRY(json_put(identity, "teacher-tokens", json_count(options->teacher_tokens)));
    TRY(json_put(identity, "train-on-prompts", json_boolean(options->train_on_prompts)));
    TRY(json_put(identity, "eval-samples", json_count(options->eval_samples)));
    TRY(json_put(identity, "no-eval", json_boolean(options->no_eval)));
    TRY(fingerprint_settings(&settings, model->checkpoint.location.folder));
    return json_put(identity, "model settings", json_hash(settings));
}

bool data_identity_is_complete(const json_t *identity) {
    return !json_is_text(json_field(identity, "data"), STREAM) &&
           !json_is_text(json_field(identity, "eval-data"), STREAM);
}
