/* Typed reading of config.json. A key that is absent or null leaves *value as it is, so the caller
 * sets the default first. Errors name the key. */
#ifndef PARE_MODEL_CONFIG_H
#define PARE_MODEL_CONFIG_H

#include "backend/backend.h"
#include "base/json.h"

/* No size in a config may pass this, so a product of two cannot overflow. */
#define CONFIG_MAX_SIZE ((size_t)1 << 24)

#define MAX_LAYERS 4096
#define MAX_HEAD_SIZE 4096

/* The first of two spellings if the config has it, or else the second. */
#define CONFIG_KEY(config, first, second) (json_field((config), (first)) ? (first) : (second))

/* A whole number from `least` to `most`. It is required if the default is below `least`. */
pare_status config_integer(const json_t *config, const char *key, size_t *value, size_t least,
                           size_t most);

static inline pare_status config_size(const json_t *config, const char *key, size_t *value) {
    return config_integer(config, key, value, 1, CONFIG_MAX_SIZE);
}

/* A number above 0. It is required if the default is NaN. */
pare_status config_number(const json_t *config, const char *key, double *value);

pare_status config_flag(const json_t *config, const char *key, bool *value);
pare_status config_text(const json_t *config, const char *key, const char **value);
pare_status config_activation(const json_t *config, const char *key, enum activation *value);

pare_status config_divides(const char *key, size_t value, const char *whole_key, size_t whole);

/* Gives another spelling of a key the same value, if the config has both. */
pare_status config_respell(json_t *config, const char *key, const char *other);

#endif
