#include "train/data_identity.h"

#include "checkpoint/manifest.h"
#include "store/fingerprint.h"

#define STREAM "stream"

static pare_status put_file(json_t *identity, const char *key, const char *path) {
    if (!path || !path_is_file(path))
        return json_put(identity, key, path ? json_string(STREAM) : json_null());
    uint64_t hash;
    TRY(fingerprint_file(&hash, path));
    return json_put(identity, key, json_hash(hash));
}

pare_status data_identity(json_t *identity, const pare_data_options *options,
                          const struct model *model) {
    uint64_t settings;
    TRY(put_file(identity, "data", options->data));
    TRY(put_file(identity, "eval-data", options->eval_data));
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
