#include "model/config.h"

#include <string.h>

#include "base/size.h"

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

pare_status config_activation(const json_t *config, const char *key, enum activation *value) {
    static const struct {
        const char *name;
        enum activation activation;
    } known[] = {{"silu", ACTIVATION_SILU},
                 {"swish", ACTIVATION_SILU},
                 {"gelu_pytorch_tanh", ACTIVATION_GELU},
                 {"gelu_new", ACTIVATION_GELU},
                 {"relu2", ACTIVATION_SQUARED_RELU}};
    const char *name = NULL;
    TRY(config_text(config, key, &name));
    for (size_t i = 0; name && i < COUNT_OF(known); i++)
        if (strcmp(name, known[i].name) == 0) {
            *value = known[i].activation;
            return PARE_OK;
        }
    return name ? fail(PARE_UNSUPPORTED,
                       "the %s '%s' is not supported; pare knows silu, gelu_pytorch_tanh and relu2",
                       key, name)
                : PARE_OK;
}

pare_status config_divides(const char *key, size_t value, const char *whole_key, size_t whole) {
    if (whole % value)
        return fail(PARE_BAD_INPUT, "%s (%zu) must divide %s (%zu)", key, value, whole_key, whole);
    return PARE_OK;
}

pare_status config_respell(json_t *config, const char *key, const char *other) {
    json_t *value = json_field(config, key);
    return value && json_field(config, other) ? json_put(config, other, json_incref(value))
                                              : PARE_OK;
}
