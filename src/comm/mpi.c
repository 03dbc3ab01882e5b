/* Collectives on Open MPI. It is loaded only under a launcher, so one process starts without it. */
#include "comm/comm.h"

#ifndef PARE_MPI_LIBRARY

pare_status mpi_open(struct comm **opened) {
    *opened = NULL;
    return fail(PARE_UNSUPPORTED,
                "this pare was built without MPI; install libopenmpi-dev and build it again");
}

#else

#include <dlfcn.h>
#include <limits.h>
#include <mpi.h>
#include <sched.h>

#include "base/library.h"
#include "base/memory.h"

/* MPI's temporary buffers are as large as a call's tensor, and its counts are ints. */
#define RUN_VALUES ((size_t)1 << 22)

// clang-format off
#define MPI_FUNCTIONS(X) \
    X(Initialized) X(Init_thread) X(Finalize) X(Abort) X(Error_string) X(Comm_dup) X(Comm_free) \
    X(Comm_rank) X(Comm_size) X(Comm_split_type) X(Comm_set_errhandler) X(Allreduce) X(Bcast) \
    X(Comm_split) X(Allgather) X(Iallreduce) X(Ireduce) X(Isend) X(Irecv) X(Waitall)

/* mpi.h gives these as the addresses of the library's own objects. */
#define MPI_HANDLES(X) \
    X(comm_world) X(info_null) X(errors_return) X(byte) X(float) X(double) X(op_sum) X(op_max)
// clang-format on

struct mpi {
    struct comm comm;
#define DECLARE_FUNCTION(name) __typeof__(MPI_##name) *name; // NOLINT(*-macro-parentheses)
#define DECLARE_HANDLE(name) void *the_##name;
    MPI_FUNCTIONS(DECLARE_FUNCTION)
    MPI_HANDLES(DECLARE_HANDLE)
    MPI_Comm group;
    bool started_it; /* otherwise the caller's program did, and ends it */
    MPI_Request *requests;
    size_t request_count, request_capacity;
};

static struct mpi *mpi_of(struct comm *comm) {
    return (struct mpi *)comm;
}

static pare_status check(const struct mpi *mpi, int code) {
    char text[MPI_MAX_ERROR_STRING] = "";
    if (code == MPI_SUCCESS)
        return PARE_OK;
    mpi->Error_string(code, text, &(int){0});
    return fail(PARE_IO_ERROR, "the ranks cannot reach each other: %s", text);
}

#define CALL(mpi, name, ...) check(mpi, (mpi)->name(__VA_ARGS__))

static void close_mpi(struct comm *comm) {
    struct mpi *mpi = mpi_of(comm);
    mpi->Comm_free(&mpi->group);
    if (mpi->started_it)
        mpi->Finalize();
    mem_free((void *)mpi->requests);
}

static void abort_all(struct comm *comm, int exit_status) {
    mpi_of(comm)->Abort(mpi_of(comm)->the_comm_world, exit_status);
}

static pare_status take_place(struct mpi *mpi) {
    int rank, size;
    TRY(CALL(mpi, Comm_rank, mpi->group, &rank));
    TRY(CALL(mpi, Comm_size, mpi->group, &size));
    mpi->comm.rank = (size_t)rank;
    mpi->comm.size = (size_t)size;
    return PARE_OK;
}

static pare_status split(struct comm *comm, struct comm **group, size_t color) {
    struct mpi *mpi = mpi_of(comm), *part;
    MPI_Comm handle;
    TRY(CALL(mpi, Comm_split, mpi->group, (int)color, 0, &handle));
    TRY(ALLOC(part, 1));
    *part = *mpi;
    part->comm.parent = comm;
    part->group = handle;
    part->started_it = false;
    part->requests = NULL;
    part->request_count = part->request_capacity = 0;
    *group = &part->comm;
    return take_place(part);
}

static pare_status reduce(struct comm *comm, double *values, size_t count, enum reduction how) {
    struct mpi *mpi = mpi_of(comm);
    for (size_t first = 0; first < count; first += RUN_VALUES)
        TRY(CALL(mpi, Allreduce, MPI_IN_PLACE, values + first,
                 (int)size_min(RUN_VALUES, count - first), mpi->the_double,
                 how == REDUCE_SUM ? mpi->the_op_sum : mpi->the_op_max, mpi->group));
    return PARE_OK;
}

static pare_status broadcast(struct comm *comm, void *data, size_t bytes, size_t from) {
    struct mpi *mpi = mpi_of(comm);
    for (size_t first = 0; first < bytes; first += GIB)
        TRY(CALL(mpi, Bcast, (char *)data + first, (int)size_min(GIB, bytes - first), mpi->the_byte,
                 (int)from, mpi->group));
    return PARE_OK;
}

static pare_status gather(struct comm *comm, float *whole, size_t each) {
    struct mpi *mpi = mpi_of(comm);
    if (each > INT_MAX)
        return fail(PARE_UNSUPPORTED, "a slice has %zu values, and MPI takes %d", each, INT_MAX);
    return CALL(mpi, Allgather, MPI_IN_PLACE, 0, mpi->the_float, whole, (int)each, mpi->the_float,
                mpi->group);
}

static pare_status wait_for_all(struct comm *comm) {
    struct mpi *mpi = mpi_of(comm);
    int count = (int)mpi->request_count;
    mpi->request_count = 0;
    return CALL(mpi, Waitall, count, mpi->requests, MPI_STATUSES_IGNORE);
}

/* The runs of a large tensor take turns, which bounds MPI's memory. */
static pare_status next_request(MPI_Request **request, struct mpi *mpi, bool continues) {
    if (continues)
        TRY(wait_for_all(&mpi->comm));
    TRY(mem_reserve((void *)&mpi->requests, &mpi->request_capacity, mpi->request_count + 1,
                    sizeof(MPI_Request)));
    *request = &mpi->requests[mpi->request_count++];
    return PARE_OK;
}

static pare_status start_send(struct comm *comm, const float *values, size_t count, size_t to) {
    struct mpi *mpi = mpi_of(comm);
    for (size_t first = 0; first < count; first += RUN_VALUES) {
        MPI_Request *request;
        TRY(next_request(&request, mpi, false));
        TRY(CALL(mpi, Isend, values + first, (int)size_min(RUN_VALUES, count - first),
                 mpi->the_float, (int)to, 0, mpi->group, request));
    }
    return PARE_OK;
}

static pare_status start_receive(struct mpi *mpi, float *values, size_t count, size_t from) {
    for (size_t first = 0; first < count; first += RUN_VALUES) {
        MPI_Request *request;
        TRY(next_request(&request, mpi, false));
        TRY(CALL(mpi, Irecv, values + first, (int)size_min(RUN_VALUES, count - first),
                 mpi->the_float, (int)from, 0, mpi->group, request));
    }
    return PARE_OK;
}

static pare_status receive(struct comm *comm, float *values, size_t count, size_t from) {
    TRY(start_receive(mpi_of(comm), values, count, from));
    return wait_for_all(comm);
}

static pare_status exchange(struct comm *comm, const struct exchange *e) {
    for (size_t rank = 0, received = 0, sent = 0; rank < comm->size; rank++) {
        TRY(start_receive(mpi_of(comm), e->to + received, e->received[rank] * e->width, rank));
        TRY(start_send(comm, e->from + sent, e->sent[rank] * e->width, rank));
        received += e->received[rank] * e->width;
        sent += e->sent[rank] * e->width;
    }
    return wait_for_all(comm);
}

static pare_status start_sum(struct comm *comm, float *values, size_t count) {
    struct mpi *mpi = mpi_of(comm);
    for (size_t first = 0; first < count; first += RUN_VALUES) {
        MPI_Request *request;
        TRY(next_request(&request, mpi, first));
        TRY(CALL(mpi, Iallreduce, MPI_IN_PLACE, values + first,
                 (int)size_min(RUN_VALUES, count - first), mpi->the_float, mpi->the_op_sum,
                 mpi->group, request));
    }
    return PARE_OK;
}

/* A reduction to each rank in turn. MPI's own call sums the whole tensor on one rank. */
static pare_status start_slice_sum(struct comm *comm, float *own, const float *whole, size_t each) {
    struct mpi *mpi = mpi_of(comm);
    size_t run = divide_up(RUN_VALUES, comm->size);
    for (size_t first = 0; first < each; first += run)
        for (size_t rank = 0; rank < comm->size; rank++) {
            MPI_Request *request;
            TRY(next_request(&request, mpi, first && !rank));
            const float *from = whole + rank * each + first;
            TRY(CALL(mpi, Ireduce, from == own + first ? MPI_IN_PLACE : from,
                     rank == comm->rank ? own + first : NULL, (int)size_min(run, each - first),
                     mpi->the_float, mpi->the_op_sum, (int)rank, mpi->group, request));
        }
    return PARE_OK;
}

static const struct comm_ops ops = {
    .close = close_mpi,
    .abort = abort_all,
    .split = split,
    .reduce = reduce,
    .broadcast = broadcast,
    .gather = gather,
    .exchange = exchange,
    .receive = receive,
    .start_send = start_send,
    .start_sum = start_sum,
    .start_slice_sum = start_slice_sum,
    .wait = wait_for_all,
};

/* Its plug-ins look for its symbols among the global ones. */
static pare_status load(struct mpi *mpi) {
    void *library = dlopen(PARE_MPI_LIBRARY, RTLD_NOW | RTLD_GLOBAL | RTLD_NODELETE);
    bool found = library;
#define FIND_FUNCTION(name)                                                                        \
    found = found && library_find(library, "MPI_" #name, (void *)&mpi->name);
#define FIND_HANDLE(name)                                                                          \
    found = found && library_find(library, "ompi_mpi_" #name, (void *)&mpi->the_##name);
    MPI_FUNCTIONS(FIND_FUNCTION)
    MPI_HANDLES(FIND_HANDLE)
    if (!found)
        return fail(PARE_UNSUPPORTED, "several ranks need Open MPI; install it (%s)", dlerror());
    dlclose(library);
    return PARE_OK;
}

static pare_status count_neighbours(struct mpi *mpi, MPI_Comm machine) {
    int count;
    cpu_set_t own = {0}, *all;
    TRY(CALL(mpi, Comm_size, machine, &count));
    TRY(ALLOC(all, (size_t)count));
    sched_getaffinity(0, sizeof own, &own);
    pare_status status = CALL(mpi, Allgather, &own, sizeof own, mpi->the_byte, all, sizeof own,
                              mpi->the_byte, machine);
    for (int i = 0; i < count; i++) {
        CPU_AND(&all[i], &all[i], &own);
        mpi->comm.on_cores += CPU_COUNT(&all[i]) > 0;
    }
    mem_free(all);
    mpi->comm.on_machine = (size_t)count;
    mpi->comm.on_cores = size_max(mpi->comm.on_cores, 1);
    return status;
}

static pare_status join(struct mpi *mpi) {
    int was_started;
    TRY(load(mpi));
    TRY(CALL(mpi, Initialized, &was_started));
    if (!was_started)
        TRY(CALL(mpi, Init_thread, NULL, NULL, MPI_THREAD_FUNNELED, &(int){0}));
    mpi->started_it = !was_started;
    TRY(CALL(mpi, Comm_dup, mpi->the_comm_world, &mpi->group));
    TRY(CALL(mpi, Comm_set_errhandler, mpi->group, mpi->the_errors_return));
    mpi->comm.ops = &ops;
    TRY(take_place(mpi));
    MPI_Comm machine;
    TRY(CALL(mpi, Comm_split_type, mpi->group, MPI_COMM_TYPE_SHARED, 0, mpi->the_info_null,
             &machine));
    pare_status status = count_neighbours(mpi, machine);
    mpi->Comm_free(&machine);
    return status;
}

pare_status mpi_open(struct comm **opened) {
    struct mpi *mpi;
    TRY(ALLOC(mpi, 1));
    pare_status status = join(mpi);
    if (status == PARE_OK)
        *opened = &mpi->comm;
    else
        mem_free(mpi);
    return status;
}

#endif
