#include <stdlib.h>

#include "api/handles.h"

#define MAX_THREADS 1024

const char *pare_version(void) {
    return PARE_VERSION;
}

static pare_status join_ranks(pare_context *context, const pare_context_options *options) {
    struct backend *backend = context->backend;
    TRY(comm_open(&context->comm, options->joins_ranks));
    if (context->comm->size > 1 && strcmp(backend->device, "cpu") != 0)
        return fail(PARE_UNSUPPORTED, "several ranks need the device cpu");
    if (!options->threads && !getenv("OMP_NUM_THREADS"))
        backend->threads = (int)size_max((size_t)backend->threads / context->comm->on_cores, 1);
    return PARE_OK;
}

pare_status pare_context_open(pare_context **opened, const pare_context_options *options) {
    static const pare_context_options defaults;
    const char *const precisions[] = {precision_name(PRECISION_AUTO),
                                      precision_name(PRECISION_FP32),
                                      precision_name(PRECISION_BF16), NULL};
    size_t precision;
    *opened = NULL;
    options = options ? options : &defaults;
    TRY(check_choice(&precision, "precision", options->precision, precisions));
    TRY(check_range("threads", options->threads, 1, MAX_THREADS));

    pare_context *context;
    TRY(ALLOC(context, 1));
    context->reporter = options->reporter;
    struct backend_settings settings = {(enum precision)precision, (int)options->threads};
    pare_status status = backend_open(&context->backend, options->device, &settings);
    if (status == PARE_OK)
        status = join_ranks(context, options);
    if (status == PARE_OK)
        *opened = context;
    else
        pare_context_close(context);
    return status;
}

void pare_context_close(pare_context *context) {
    if (!context)
        return;
    backend_close(context->backend);
    comm_close(context->comm);
    mem_free(context);
}

void pare_context_abort(pare_context *context, int exit_status) {
    if (context && context->comm->ops)
        context->comm->ops->abort(context->comm, exit_status);
}

pare_context_info pare_context_describe(const pare_context *context) {
    const struct backend *backend = context->backend;
    return (pare_context_info){
        backend->device,          backend->instructions, precision_name(backend->precision),
        (size_t)backend->threads, context->comm->rank,   context->comm->size};
}
