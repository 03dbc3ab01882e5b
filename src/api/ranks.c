#include "comm/ranks.h"

#include "api/handles.h"

/* What every rank computes for itself must come out alike, to the bit. */
pare_status check_same_model(const pare_context *context, const pare_model *model) {
    const struct backend *backend = context->backend;
    uint64_t hash = 0;
    if (context->comm->size == 1)
        return PARE_OK;
    TRY(ranks_check_job(
        context->comm, json_pack("[ss]", backend->instructions, precision_name(backend->precision)),
        "instructions or precision"));
    if (model)
        TRY(model_hash(model->model, &hash));
    return comm_check_same(context->comm, hash, "model files");
}
