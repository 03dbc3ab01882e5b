#include "backend/backend.h"

#include <string.h>

#include "backend/cpu/cpu.h"
#include "base/size.h"

static const struct device cpu = {"cpu", cpu_open};
static const struct device *devices[4] = {&cpu};

pare_status backend_register(const struct device *device) {
    for (size_t i = 0; i < COUNT_OF(devices); i++)
        if (!devices[i]) {
            devices[i] = device;
            return PARE_OK;
        }
    return fail(PARE_BAD_OPTION, "no more than %zu devices can be known", COUNT_OF(devices));
}

pare_status backend_open(struct backend **backend, const char *device,
                         const struct backend_settings *settings) {
    *backend = NULL;
    if (!device || strcmp(device, "auto") == 0)
        device = cpu.name;
    for (size_t i = 0; i < COUNT_OF(devices) && devices[i]; i++)
        if (strcmp(devices[i]->name, device) == 0)
            return devices[i]->open(backend, settings);
    return fail(PARE_BAD_OPTION, "this build has no device '%s'; use cpu", device);
}

void backend_close(struct backend *backend) {
    if (backend)
        backend->ops->close(backend);
}

const char *precision_name(enum precision precision) {
    static const char *const names[] = {"auto", "fp32", "bf16", "int16"};
    return names[precision];
}
