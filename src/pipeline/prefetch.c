#include "pipeline/prefetch.h"

#include <unistd.h>

#include "checkpoint/peft.h"
#include "store/hub.h"

static pare_status fetch(const struct plan *plan, const char *name) {
    struct model_location location;
    struct peft peft = {0};
    TRY(hub_locate(&location, name, HUB_WITH_WEIGHTS, NULL, plan->reporter));
    /* It is for the command to refuse an adapter that cannot be read. */
    bool has_base = peft_is_folder(location.folder) && peft_open(&peft, location.folder) == PARE_OK;
    pare_status status =
        has_base && access(peft.base, F_OK) != 0
            ? hub_locate(&location, peft.base, HUB_WITH_WEIGHTS, NULL, plan->reporter)
            : PARE_OK;
    peft_close(&peft);
    return status;
}

pare_status prefetch_models(const struct plan *plan, const struct task *task) {
    for (const struct input *input = task->call.inputs; input && input->label; input++)
        if (input->is_model && !input->producer && !input->holds_outputs)
            TRY(error_within(fetch(plan, input->written), "%s", input->node->place));
    return PARE_OK;
}

bool prefetch_suffices(const struct task *task) {
    for (const struct input *input = task->call.inputs; input && input->label; input++)
        if (input->is_hub_data && !input->producer)
            return false;
    return task->command && !task->call.incomplete;
}
