#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

#include "api/handles.h"
#include "base/names.h"
#include "store/destination.h"

#define DEFAULT_SEQ_LENGTH 512

/* Number types go by several names. */
static const char *usual_name(const char *name) {
    static const char *const aliases[][2] = {{"fp32", "f32"},
                                             {"float32", "f32"},
                                             {"fp16", "f16"},
                                             {"float16", "f16"},
                                             {"bfloat16", "bf16"}};
    for (size_t i = 0; i < COUNT_OF(aliases); i++)
        if (strcmp(name, aliases[i][0]) == 0)
            return aliases[i][1];
    return name;
}

pare_status check_choice(size_t *index, const char *option, const char *value,
                         const char *const *choices) {
    struct name_list known = {0};
    for (*index = 0; choices[*index]; ++*index) {
        if (!value || strcmp(usual_name(value), usual_name(choices[*index])) == 0)
            return PARE_OK;
        name_list_add(&known, choices[*index]);
    }
    return fail(PARE_BAD_OPTION, "there is no %s '%s'; use %s%s", option, value,
                *index > 1 ? "one of " : "", known.text);
}

pare_status check_range(const char *option, uint64_t value, uint64_t least, uint64_t most) {
    if (value == 0 || (value >= least && value <= most))
        return PARE_OK;
    return fail(PARE_BAD_OPTION, "%s is %" PRIu64 ", but must be from %" PRIu64 " to %" PRIu64,
                option, value, least, most);
}

pare_status check_readable(const char *path) {
    if (access(path, R_OK) == 0)
        return PARE_OK;
    return errno == ENOENT ? fail(PARE_NOT_FOUND, "%s does not exist", path)
                           : fail_errno("cannot read %s", path);
}

pare_status check_output_path(const char *name, bool overwrite) {
    if (!name || !*name)
        return fail(PARE_BAD_OPTION, "no output folder was named");
    char path[PATH_MAX];
    bool occupied;
    TRY(destination_resolve(path, name));
    return destination_check(&occupied, path, overwrite);
}

size_t seq_length_or_default(size_t seq_length, const struct model *model) {
    return seq_length ? seq_length : size_min(DEFAULT_SEQ_LENGTH, size_max(model->context, 2));
}
