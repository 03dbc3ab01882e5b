#include "checkpoint/gguf/derivation.h"

#define LARGEST_SIZE ((json_int_t)1 << 24)

pare_status read_size(const struct derivation *d, const char *key, size_t *size) {
    const json_t *value = json_field(d->keys, key);
    if (!value && *size)
        return PARE_OK;
    if (json_integer_value(value) < 1 || json_integer_value(value) > LARGEST_SIZE)
        return fail(PARE_BAD_INPUT, "the key %s.%s must be one whole number from 1 to %d",
                    d->architecture->name, key, (int)LARGEST_SIZE);
    *size = (size_t)json_integer_value(value);
    return PARE_OK;
}

pare_status read_positive(const struct derivation *d, const char *key, double *number) {
    const json_t *value = json_field(d->keys, key);
    if (value)
        *number = json_number_value(value);
    if (*number <= 0)
        return fail(PARE_BAD_INPUT, "the key %s.%s must be a positive number",
                    d->architecture->name, key);
    return PARE_OK;
}

pare_status put_size(const struct derivation *d, const char *name, size_t size) {
    return json_put(d->config, name, json_integer((json_int_t)size));
}

pare_status carry_size(const struct derivation *d, const char *name, const char *key,
                       size_t *size) {
    TRY(read_size(d, key, size));
    return put_size(d, name, *size);
}

pare_status read_layer_size(const struct derivation *d, const char *key, size_t layer,
                            size_t *size) {
    const json_t *all = json_field(d->keys, key);
    const json_t *value = json_is_array(all) ? json_array_get(all, layer) : all;
    json_int_t whole = json_is_integer(value) ? json_integer_value(value) : -1;
    if (whole < 0 || whole > LARGEST_SIZE)
        return fail(PARE_BAD_INPUT, "the key %s.%s must give each layer a whole number up to %d",
                    d->architecture->name, key, (int)LARGEST_SIZE);
    *size = (size_t)whole;
    return PARE_OK;
}
