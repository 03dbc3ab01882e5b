#include "text/dataset/megatron.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "store/data_files.h"
#include "text/dataset/data_file.h"

#define LONGEST_DOCUMENT ((size_t)1 << 26)

struct indexed {
    struct megatron_header header;
    size_t token_bytes;
    int index_fd, tokens_fd;
    uint64_t tokens_size;
    char tokens_path[PATH_MAX];
    uint64_t sequence; /* the next */
};

static pare_status check_header(struct indexed *set, const char *path, uint64_t size) {
    static const size_t sizes[] = {
        [MEGATRON_UINT8] = 1, [MEGATRON_INT8] = 1,  [MEGATRON_INT16] = 2,
        [MEGATRON_INT32] = 4, [MEGATRON_INT64] = 8, [MEGATRON_UINT16] = 2};
    const struct megatron_header *header = &set->header;
    if (memcmp(header->magic, MEGATRON_MAGIC, sizeof header->magic) != 0)
        return fail(PARE_BAD_INPUT, "%s does not begin as an index of Megatron's does", path);
    if (header->version != MEGATRON_VERSION)
        return fail(PARE_UNSUPPORTED, "%s has version %" PRIu64 " at offset 9, and pare reads 1",
                    path, header->version);
    set->token_bytes = header->type < COUNT_OF(sizes) ? sizes[header->type] : 0;
    if (!set->token_bytes)
        return fail(PARE_UNSUPPORTED, "%s has the type %d at offset 17, which holds no token ids",
                    path, header->type);
    if (header->sequences > size || header->borders > size || !header->borders ||
        sizeof *header + 12 * header->sequences + 8 * header->borders > size)
        return fail(PARE_BAD_INPUT,
                    "%s ends at offset %" PRIu64 ", before the arrays of its %" PRIu64
                    " sequences do; it may be cut off",
                    path, size, header->sequences);
    return PARE_OK;
}

static pare_status open_indexed(struct data_file *file) {
    struct indexed *set;
    struct stat info;
    uint64_t size;
    TRY(ALLOC(set, 1));
    file->state = set;
    set->tokens_fd = -1;
    TRY(stream_as_file(file->lines.stream, "a Megatron index", &set->index_fd, &size));
    TRY(file_read_at(set->index_fd, &set->header, sizeof set->header, 0, file->path));
    TRY(check_header(set, file->path, size));
    TRY(megatron_tokens_path(set->tokens_path, file->path));
    set->tokens_fd = open(set->tokens_path, O_RDONLY | O_CLOEXEC);
    if (set->tokens_fd < 0 || fstat(set->tokens_fd, &info) != 0)
        return fail_errno("cannot open %s, which has the tokens of %s", set->tokens_path,
                          file->path);
    set->tokens_size = (uint64_t)info.st_size;
    return PARE_OK;
}

/* Of an item that follows so many of four bytes and of eight. */
static pare_status read_index(const struct data_file *file, void *item, size_t size, uint64_t fours,
                              uint64_t eights) {
    const struct indexed *set = file->state;
    return file_read_at(set->index_fd, item, size, sizeof set->header + 4 * fours + 8 * eights,
                        file->path);
}

static pare_status decode_ids(struct data_file *file, size_t count) {
    const struct indexed *set = file->state;
    bool is_signed = set->header.type != MEGATRON_UINT8 && set->header.type != MEGATRON_UINT16;
    struct bytes bytes = {.rest = {file->record.text, count * set->token_bytes}};
    TRY(RESERVE(file->tokens.ids, file->tokens.capacity, file->tokens.count + count));
    for (size_t i = 0; i < count; i++) {
        uint64_t id = bytes_fixed(&bytes, set->token_bytes);
        if (id > INT32_MAX || (is_signed && id >> (8 * set->token_bytes - 1)))
            return fail(PARE_BAD_INPUT, "an id in %s is negative, or above 31 bits",
                        set->tokens_path);
        file->tokens.ids[file->tokens.count++] = (int32_t)id;
    }
    return PARE_OK;
}

static pare_status read_sequence(struct data_file *file) {
    struct indexed *set = file->state;
    uint32_t length;
    uint64_t offset;
    TRY(read_index(file, &length, sizeof length, set->sequence, 0));
    TRY(read_index(file, &offset, sizeof offset, set->header.sequences, set->sequence++));
    size_t size = length * set->token_bytes;
    if (offset > set->tokens_size || size > set->tokens_size - offset)
        return fail(PARE_BAD_INPUT,
                    "%zu bytes at offset %" PRIu64
                    " lie beyond the end of %s, which may be cut off",
                    size, offset, set->tokens_path);
    if (file->tokens.count + length > LONGEST_DOCUMENT)
        return fail(PARE_BAD_INPUT, "it is longer than the limit of %zu tokens", LONGEST_DOCUMENT);
    TRY(buffer_reserve(&file->record, size + 1));
    TRY(file_read_at(set->tokens_fd, file->record.text, size, offset, set->tokens_path));
    return decode_ids(file, length);
}

static pare_status read_document(struct data_file *file) {
    struct indexed *set = file->state;
    uint64_t sequences = set->header.sequences, end;
    file->has_tokens = ++file->line < set->header.borders;
    if (!file->has_tokens)
        return set->sequence == sequences
                   ? PARE_OK
                   : fail(PARE_BAD_INPUT, "the documents end before the sequences do");
    TRY(read_index(file, &end, sizeof end, sequences, sequences + file->line));
    if (end < set->sequence || end > sequences)
        return fail(PARE_BAD_INPUT, "its border is out of order");
    while (set->sequence < end)
        TRY(read_sequence(file));
    return PARE_OK;
}

static pare_status next_record(struct data_file *file) {
    return data_file_locate(file, read_document(file));
}

static void close_indexed(void *state) {
    const struct indexed *set = state;
    if (set->tokens_fd >= 0)
        close(set->tokens_fd);
}

const struct data_format megatron_format = {next_record, open_indexed, close_indexed, "document"};
