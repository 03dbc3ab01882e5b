#include "model/config.h"

#include <float.h>
#include <math.h>

static pare_status missing(const char *key) {
    return fail(PARE_BAD_INPUT, "the key %s is missing", key);
}

pare_status config_integer(const json_t *config, const char *key, size_t *value, size_t least,
                           size_t most) {
    const json_t *field = json_field(config, key);
    if (!field)
        return *value < least ? missing(key) : PARE_OK;
    double number = json_number_value(field);
    if (!json_is_number(field) || number != floor(number) || number < (double)least ||
        number > (double)most)
        return fail(PARE_BAD_INPUT, "%s must be a whole number from %zu to %zu", key, least, most);
    *value = (size_t)number;
    return PARE_OK;
}

pare_status config_number(const json_t *config, const char *key, double *value) {
    const json_t *field = json_field(config, key);
    if (!field)
        return isnan(*value) ? missing(key) : PARE_OK;
    *value = json_number_value(field);
    if (*value < FLT_MIN || *value > FLT_MAX)
        return fail(PARE_BAD_INPUT, "%s must be a positive number", key);
    return PARE_OK;
}

pare_status config_flag(const json_t *config, const char *key, bool *value) {
    const json_t *field = json_field(config, key);
    if (field && !json_is_boolean(field))
        return fail(PARE_BAD_INPUT, "%s must be true or false", key);
    if (field)
        *value = json_is_true(field);
    return PARE_OK;
}

pare_status config_text(const json_t *config, const char *key, const char **value) {
    const json_t *field = json_field(config, key);
    if (field && !json_text(field))
        return fail(PARE_BAD_INPUT, "%s must be a string", key);
    if (field)
        *value = json_text(field);
    return PARE_OK;
}
