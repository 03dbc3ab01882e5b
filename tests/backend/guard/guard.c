/* The device "guard": the CPU behind addresses that fault when touched, as a GPU's would. Each
 * operation's device pointers are looked up, so a host pointer in their place, or an extent past
 * the end of a buffer, aborts as well. Linking this file adds the device. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "backend/backend.h"
#include "base/memory.h"

struct buffer {
    uint8_t *address, *memory;
    size_t bytes;
    struct buffer *next;
};

struct guard {
    struct backend backend;
    struct backend *cpu;
    struct buffer *buffers;
    size_t matrices;
};

static struct guard *guard_of(struct backend *backend) {
    return (struct guard *)backend;
}

#define FORWARD(operation, ...) RUN(guard_of(backend)->cpu, operation, __VA_ARGS__)

static _Noreturn void broken(const char *rule) {
    fprintf(stderr, "guard: %s\n", rule);
    abort();
}

static void *bytes_at(struct backend *backend, const void *address, size_t bytes) {
    if (!address)
        return NULL;
    for (struct buffer *buffer = guard_of(backend)->buffers; buffer; buffer = buffer->next) {
        size_t offset = (uintptr_t)address - (uintptr_t)buffer->address;
        if (offset <= buffer->bytes && bytes <= buffer->bytes - offset)
            return buffer->memory + offset;
    }
    broken("an operation was given memory that is not within a device buffer");
}

static float *floats_at(struct backend *backend, const float *address, size_t count) {
    return bytes_at(backend, address, count * sizeof *address);
}

static void guard_close(struct backend *backend) {
    if (guard_of(backend)->buffers || guard_of(backend)->matrices)
        broken("the device was closed with memory still in use");
    backend_close(guard_of(backend)->cpu);
    mem_free(backend);
}

static void *allocate(struct backend *backend, size_t count, size_t size) {
    struct buffer *buffer = mem_alloc(1, sizeof *buffer);
    uint8_t *memory = FORWARD(allocate, count, size);
    if (!buffer || !memory) {
        mem_free(buffer);
        FORWARD(release, memory);
        return NULL;
    }
    size_t bytes = count * size;
    void *address = mmap(NULL, bytes + 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (address == MAP_FAILED)
        broken("no address space is left");
    memset(memory, 0xFF, bytes); /* NaN, for whoever reads before writing */
    *buffer = (struct buffer){address, memory, bytes, guard_of(backend)->buffers};
    guard_of(backend)->buffers = buffer;
    return address;
}

static void release(struct backend *backend, void *address) {
    if (!address)
        return;
    struct buffer **link = &guard_of(backend)->buffers;
    while (*link && (*link)->address != address)
        link = &(*link)->next;
    struct buffer *buffer = *link;
    if (!buffer)
        broken("what was released is not a device buffer");
    *link = buffer->next;
    munmap(buffer->address, buffer->bytes + 1);
    FORWARD(release, buffer->memory);
    mem_free(buffer);
}

static pare_status upload(struct backend *backend, void *to, const void *host, size_t bytes) {
    return FORWARD(upload, bytes_at(backend, to, bytes), host, bytes);
}

static pare_status download(struct backend *backend, void *host, const void *from, size_t bytes) {
    return FORWARD(download, host, bytes_at(backend, from, bytes), bytes);
}

static size_t rows_reached(const uint32_t *rows, size_t count) {
    size_t reached = rows ? 0 : count;
    for (size_t i = 0; rows && i < count; i++)
        reached = size_max(reached, (size_t)rows[i] + 1);
    return reached;
}

static pare_status copy_rows(struct backend *backend, const struct row_copy *given) {
    struct row_copy c = *given;
    c.to = floats_at(backend, c.to, rows_reached(c.to_rows, c.count) * c.width);
    c.from = floats_at(backend, c.from, rows_reached(c.from_rows, c.count) * c.width);
    return FORWARD(copy_rows, &c);
}

static pare_status load_matrix(struct backend *backend, struct matrix **matrix,
                               const struct weights *weights) {
    TRY(FORWARD(load_matrix, matrix, weights));
    guard_of(backend)->matrices++;
    return PARE_OK;
}

static void release_matrix(struct backend *backend, struct matrix *matrix) {
    guard_of(backend)->matrices -= matrix != NULL;
    FORWARD(release_matrix, matrix);
}

static pare_status multiply(struct backend *backend, const struct multiplication *given) {
    struct multiplication m = *given;
    struct product *products;
    TRY(ALLOC(products, m.product_count));
    for (size_t i = 0; i < m.product_count; i++) {
        struct product *p = &products[i];
        *p = m.products[i];
        if (p->matrix->rounding.format != m.products->matrix->rounding.format)
            broken("the matrices of one multiplication differ in format");
        p->output = floats_at(backend, p->output, m.rows * p->matrix->outputs);
        p->bias = floats_at(backend, p->bias, p->matrix->outputs);
    }
    m.input = floats_at(backend, m.input, m.rows * m.products->matrix->inputs);
    m.products = products;
    pare_status status = FORWARD(multiply, &m);
    mem_free(products);
    return status;
}

static pare_status rms_norm(struct backend *backend, float *output, const float *input,
                            const float *gains, size_t rows, size_t width, float epsilon) {
    return FORWARD(rms_norm, floats_at(backend, output, rows * width),
                   floats_at(backend, input, rows * width), floats_at(backend, gains, width), rows,
                   width, epsilon);
}

static pare_status swiglu(struct backend *backend, float *output, const float *gate,
                          const float *up, size_t count) {
    return FORWARD(swiglu, floats_at(backend, output, count), floats_at(backend, gate, count),
                   floats_at(backend, up, count), count);
}

static pare_status rotate(struct backend *backend, const struct rotation *given) {
    struct rotation r = *given;
    r.values = floats_at(backend, r.values, r.rows * r.heads * r.head_size);
    return FORWARD(rotate, &r);
}

static pare_status attend(struct backend *backend, const struct attention *given) {
    struct attention a = *given;
    size_t rows = 0, positions = 0;
    for (size_t i = 0; i < a.segment_count; i++) {
        rows = size_max(rows, a.segments[i].first_query + a.segments[i].queries);
        positions = size_max(positions, a.segments[i].first_key + a.segments[i].keys);
    }
    a.output = floats_at(backend, a.output, rows * a.heads * a.head_size);
    a.queries = floats_at(backend, a.queries, rows * a.heads * a.head_size);
    a.keys = floats_at(backend, a.keys, positions * a.kv_heads * a.head_size);
    a.values = floats_at(backend, a.values, positions * a.kv_heads * a.head_size);
    return FORWARD(attend, &a);
}

static pare_status raise_amax(struct backend *backend, float *host, const float *values,
                              size_t count) {
    return FORWARD(raise_amax, host, floats_at(backend, values, count), count);
}

static pare_status encode(struct backend *backend, uint8_t *codes, uint8_t *block_scales,
                          const float *values, size_t count, struct rounding rounding) {
    return FORWARD(encode, bytes_at(backend, codes, format_code_bytes(rounding.format, count)),
                   bytes_at(backend, block_scales, format_scale_bytes(rounding.format, count)),
                   floats_at(backend, values, count), count, rounding);
}

static pare_status score(struct backend *backend, const struct scoring *given) {
    struct scoring s = *given;
    s.logits = floats_at(backend, s.logits, s.rows * s.vocabulary);
    s.reference = floats_at(backend, s.reference, s.rows * s.vocabulary);
    return FORWARD(score, &s);
}

static pare_status sample(struct backend *backend, const struct sampling *given) {
    struct sampling s = *given;
    s.logits = floats_at(backend, s.logits, s.rows * s.vocabulary);
    return FORWARD(sample, &s);
}

/* Positional, so that the compiler warns of an operation that is missing here. */
static const struct backend_ops ops = {
    guard_close, allocate,       release,  upload,   download, copy_rows,
    load_matrix, release_matrix, multiply, rms_norm, swiglu,   rotate,
    attend,      raise_amax,     encode,   score,    sample,
};

static pare_status guard_open(struct backend **backend, const struct backend_settings *settings) {
    struct guard *guard;
    TRY(ALLOC(guard, 1));
    pare_status status = backend_open(&guard->cpu, "cpu", settings);
    if (status != PARE_OK) {
        mem_free(guard);
        return status;
    }
    guard->backend = *guard->cpu;
    guard->backend.ops = &ops;
    guard->backend.device = "guard";
    *backend = &guard->backend;
    return PARE_OK;
}

__attribute__((constructor)) static void add_device(void) {
    static const struct device device = {"guard", guard_open};
    if (backend_register(&device) != PARE_OK)
        broken(pare_error_message());
}
