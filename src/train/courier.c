#include "train/courier.h"

#include "train/portion.h"

#define DISMISSAL SIZE_MAX

static pare_status fetch_values(struct courier courier, size_t index) {
    struct parameter *parameter = &courier.whole->items[index];
    TRY(DEVICE_ALLOC(courier.whole->model->backend, parameter->values, parameter_count(parameter)));
    if (parameter->vector)
        parameter->vector->device = parameter->values;
    TRY(comm_broadcast(courier.own->mesh->world, &index, sizeof index, 0));
    return portions_collect(courier.own, index, parameter, parameter->values);
}

pare_status courier_fetch(struct courier courier, const struct parameter *parameter) {
    struct parameters *whole = courier.whole;
    struct backend *backend = whole->model->backend;
    if (whole == courier.own)
        return PARE_OK;
    TRY(fetch_values(courier, parameter->index));
    if (!parameter_is_quantized(parameter))
        return PARE_OK;
    const struct weights *shape = &parameter->linear->stored.weights;
    RUN(backend, release, whole->codes);
    TRY(DEVICE_ALLOC(backend, whole->codes, weights_bytes(shape)));
    if (weights_scale_bytes(shape))
        TRY(DEVICE_ALLOC(backend, whole->items[parameter->index].block_scales,
                         weights_scale_bytes(shape)));
    return parameter->has_log_scales ? fetch_values(courier, parameter->index + 1)
                                     : parameter_read_scales(whole, parameter);
}

void courier_drop(struct courier courier, const struct parameter *parameter) {
    for (size_t i = 0; courier.whole != courier.own && i <= parameter->has_log_scales; i++) {
        struct parameter *fetched = &courier.whole->items[parameter->index + i];
        RUN(courier.whole->model->backend, release, fetched->values);
        RUN(courier.whole->model->backend, release, fetched->block_scales);
        fetched->values = NULL;
        fetched->block_scales = NULL;
        if (fetched->vector)
            fetched->vector->device = NULL;
    }
}

void courier_drop_all(struct courier courier) {
    for (size_t i = 0; i < courier.whole->count; i++)
        courier_drop(courier, &courier.whole->items[i]);
}

pare_status courier_dismiss(const struct parameters *own) {
    return comm_broadcast(own->mesh->world, &(size_t){DISMISSAL}, sizeof(size_t), 0);
}

pare_status courier_serve(const struct parameters *own) {
    for (;;) {
        size_t index;
        TRY(comm_broadcast(own->mesh->world, &index, sizeof index, 0));
        if (index == DISMISSAL)
            return PARE_OK;
        TRY(portions_collect(own, index, NULL, NULL));
    }
}
