/* Rows go through the teacher in waves, and a wave's blocks are appended to its shard at once. The
 * rows alone decide where blocks, waves and shards end. So the shards are all the state there is: a
 * run that resumes keeps the waves whose blocks are sound, and computes the rest as before.
 *
 * When the leader computes a wave, each other rank computes one of those that follow, and sends its
 * blocks. So the shards are the same on any number of ranks. */
#include "train/logit_dump_shards.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "model/walker.h"
#include "store/folder.h"
#include "train/logit_dump_head.h"

#define BLOCK_ENTRIES ((size_t)8192) /* enough to pay for Huffman tables, and quick to decode */
#define WAVE_TOKENS ((size_t)8192)   /* enough to pay for loading the teacher's blocks */
#define SHARD_TOKENS ((size_t)1 << 20)
#define LEAST_ENTRY_BYTES 2

struct wave {
    struct sequences sequences;
    size_t *row_ends; /* among the sequences */
    size_t row_count, row_capacity;
};

/* From the leader to the others: where the wave that it computes begins. */
struct order {
    size_t row; /* NO_MORE_ROWS dismisses them */
    size_t held_out;
};

#define NO_MORE_ROWS SIZE_MAX
#define SPOOL_FILE "the temporary file of logits"

struct dumper {
    const struct dump_request *request;
    const char *folder;
    struct logit_manifest *manifest;
    struct shard_file file;
    struct wave wave;
    struct logit_block block;
    struct dump_head head; /* opened for the first wave that is computed */
    struct activations activations;
    struct corpus_size total;
    struct meter meter;
    pare_reporter patient; /* lets a wave finish */
    bool stopping;
    struct byte_buffer *ahead; /* each rank's blocks from the last order */
    size_t next_ahead;         /* the rank that has the next wave, unless it is past the last */
};

static bool note_progress(void *user, const pare_progress *progress) {
    struct dumper *dumper = user;
    const pare_reporter *reporter = dumper->request->reporter;
    if (dumper->stopping || report_progress(reporter, progress->task, progress->unit,
                                            progress->done, progress->total) == PARE_OK)
        return true;
    dumper->stopping = true;
    report(reporter, PARE_NOTE, "stopping once the rows in hand are saved");
    return true;
}

static uint64_t head_work(const struct dumper *dumper, size_t targets) {
    return targets * block_weight_count(dumper->request->teacher->head);
}

static uint64_t work_of(const struct dumper *dumper, size_t tokens, size_t targets) {
    return walk_work(dumper->request->teacher, tokens) + head_work(dumper, targets);
}

static pare_status start_computing(struct dumper *dumper) {
    const struct dump_request *request = dumper->request;
    const pare_logits_options *options = &request->options;
    const struct logit_totals *done = &dumper->manifest->totals;
    size_t entries = options->draws ? 1 : options->top_p.given ? options->min_k : options->top_k;
    TRY(folder_check_space(dumper->folder,
                           (dumper->total.targets - done->targets) * entries * LEAST_ENTRY_BYTES,
                           "the logit cache, at the least,"));
    if (done->rows)
        report(request->reporter, PARE_NOTE, "resuming after %zu of %zu rows", done->rows,
               dumper->total.rows);
    return dump_head_open(&dumper->head, request->teacher, options);
}

static pare_status read_wave(struct dumper *dumper, const struct corpus *corpus, size_t *row) {
    struct wave *wave = &dumper->wave;
    struct corpus_size size = corpus_size(corpus);
    size_t resident = RESIDENT_ACTIVATION_BYTES / sizeof(float) / dumper->request->teacher->width;
    sequences_clear(&wave->sequences);
    wave->row_count = 0;
    do {
        TRY(corpus_read(corpus, (*row)++, &wave->sequences));
        TRY(RESERVE(wave->row_ends, wave->row_capacity, wave->row_count + 1));
        wave->row_ends[wave->row_count++] = wave->sequences.rows.count;
    } while (*row < size.rows && wave->sequences.rows.tokens.count + size.longest_row <=
                                     size_min(WAVE_TOKENS, resident));
    return PARE_OK;
}

static struct logit_shard *last_shard(const struct dumper *dumper) {
    return &dumper->manifest->shards[dumper->manifest->shard_count - 1];
}

static void count_block(struct logit_totals *totals, struct logit_shard *shard,
                        const struct logit_block *block) {
    totals->rows += block->columns[COLUMN_ROWS].count;
    totals->tokens += block->columns[COLUMN_TOKENS].count;
    totals->targets += block->columns[COLUMN_COUNTS].count;
    totals->tails += logit_block_sum_tails(block);
    logit_shard_add(shard, block);
}

/* Passes over the wave in hand if the shard holds all of it already. */
static pare_status recover_wave(struct dumper *dumper, bool *recovered) {
    struct logit_totals totals = dumper->manifest->totals;
    struct logit_shard shard = *last_shard(dumper);
    size_t end = totals.rows + dumper->wave.row_count;
    pare_status status = PARE_OK;
    while (totals.rows < end &&
           (status = logit_block_read(&dumper->block, &dumper->file, BLOCK_WHOLE)) == PARE_OK)
        count_block(&totals, &shard, &dumper->block);
    *recovered = totals.rows == end;
    if (*recovered) {
        dumper->manifest->totals = totals;
        *last_shard(dumper) = shard;
    }
    dumper->file.offset = last_shard(dumper)->bytes;
    return status == PARE_BAD_INPUT ? PARE_OK : status;
}

static pare_status write_blocks(struct dumper *dumper) {
    const struct wave *wave = &dumper->wave;
    struct logit_block *block = &dumper->block;
    const struct column *tokens = &block->columns[COLUMN_TOKENS];
    for (size_t row = 0, token = 0; row < wave->row_count; token += tokens->count) {
        logit_block_clear(block);
        for (; row < wave->row_count && tokens->count * block->layout.most_entries < BLOCK_ENTRIES;
             row++)
            TRY(logit_block_add_row(block, &wave->sequences, row ? wave->row_ends[row - 1] : 0,
                                    wave->row_ends[row]));
        TRY(dump_head_fill(&dumper->head, block, &dumper->activations, token));
        TRY(logit_block_write(block, &dumper->file));
        count_block(&dumper->manifest->totals, last_shard(dumper), block);
        TRY(meter_advance(&dumper->meter, head_work(dumper, block->columns[COLUMN_COUNTS].count)));
    }
    return PARE_OK;
}

static pare_status stop_if_asked(const struct dumper *dumper) {
    if (!dumper->stopping)
        return PARE_OK;
    return fail(PARE_CANCELLED,
                "stopped after %zu of %zu rows; the same command goes on from there",
                dumper->manifest->totals.rows, dumper->total.rows);
}

static pare_status compute_wave(struct dumper *dumper) {
    const struct rows *rows = &dumper->wave.sequences.rows;
    activations_close(&dumper->activations);
    TRY(walk_rows(&(struct walk){.model = dumper->request->teacher,
                                 .rows = rows,
                                 .row_count = rows->count,
                                 .meter = &dumper->meter,
                                 .fetch_tokens = dumper->head.chunk},
                  &dumper->activations));
    return write_blocks(dumper);
}

/* Also passes on any rank's wish to stop. */
static pare_status collect_waves(struct dumper *dumper) {
    struct comm *comm = dumper->request->comm;
    double stopping = dumper->stopping;
    TRY(comm_reduce(comm, &stopping, 1, REDUCE_MAX));
    dumper->stopping = stopping > 0;
    for (size_t rank = 1; rank < comm->size; rank++) {
        struct byte_buffer *blocks = &dumper->ahead[rank];
        blocks->size = dumper->file.offset;
        TRY(comm_broadcast(comm, &blocks->size, sizeof blocks->size, rank));
        TRY(RESERVE(blocks->data, blocks->capacity, blocks->size));
        if (rank == comm->rank)
            TRY(file_read_at(dumper->file.fd, blocks->data, blocks->size, 0, SPOOL_FILE));
        TRY(comm_broadcast(comm, blocks->data, blocks->size, rank));
    }
    dumper->next_ahead = 1;
    return PARE_OK;
}

static pare_status show_totals(struct dumper *dumper) {
    const struct logit_totals *done = &dumper->manifest->totals;
    dumper->meter.done = work_of(dumper, done->tokens, done->targets);
    return meter_advance(&dumper->meter, 0);
}

static pare_status lead_waves(struct dumper *dumper, size_t row) {
    struct order order = {row, last_shard(dumper)->held_out};
    if (!dumper->head.model)
        TRY(start_computing(dumper));
    TRY(show_totals(dumper));
    TRY(stop_if_asked(dumper));
    TRY(comm_broadcast(dumper->request->comm, &order, sizeof order, 0));
    TRY(compute_wave(dumper));
    return collect_waves(dumper);
}

/* Another rank's blocks are checked and counted as an earlier run's would be. */
static pare_status append_wave(struct dumper *dumper, const struct byte_buffer *blocks) {
    struct shard_file *file = &dumper->file;
    bool is_whole;
    TRY(file_write_at(file->fd, blocks->data, blocks->size, file->offset, file->path));
    file->size = file->offset + blocks->size;
    TRY(recover_wave(dumper, &is_whole));
    return is_whole ? show_totals(dumper)
                    : fail(PARE_IO_ERROR, "%s does not hold what was just written", file->path);
}

static pare_status fill_shard(struct dumper *dumper, const struct corpus *corpus, size_t *row) {
    struct shard_file *file = &dumper->file;
    struct stat info;
    if (fstat(file->fd, &info) != 0)
        return fail_errno("cannot read %s", file->path);
    file->size = (uint64_t)info.st_size;
    file->offset = 0;
    size_t end = dumper->manifest->totals.tokens + SHARD_TOKENS;
    while (*row < corpus_size(corpus).rows && dumper->manifest->totals.tokens < end) {
        size_t first = *row, rank = dumper->next_ahead++;
        bool recovered;
        TRY(read_wave(dumper, corpus, row));
        TRY(recover_wave(dumper, &recovered));
        if (recovered)
            continue;
        /* Another processor would give blocks of other sizes, so nothing after this is of use. */
        file->size = file->offset;
        if (ftruncate(file->fd, (off_t)file->size) != 0)
            return fail_errno("cannot write %s", file->path);
        TRY(rank < dumper->request->comm->size ? append_wave(dumper, &dumper->ahead[rank])
                                               : lead_waves(dumper, first));
    }
    return ftruncate(file->fd, (off_t)file->offset) == 0
               ? PARE_OK
               : fail_errno("cannot write %s", file->path);
}

static pare_status add_shard(struct logit_manifest *manifest, bool held_out) {
    TRY(RESERVE(manifest->shards, manifest->shard_capacity, manifest->shard_count + 1));
    manifest->shards[manifest->shard_count++] = (struct logit_shard){.held_out = held_out};
    return PARE_OK;
}

static pare_status write_corpus(struct dumper *dumper, const struct corpus *corpus, bool held_out) {
    struct logit_manifest *manifest = dumper->manifest;
    struct shard_file *file = &dumper->file;
    dumper->next_ahead = dumper->request->comm->size;
    for (size_t row = 0; row < corpus_size(corpus).rows;) {
        TRY(logit_shard_path(file->path, dumper->folder, manifest->shard_count));
        TRY(add_shard(manifest, held_out));
        if ((file->fd = open(file->path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666)) < 0)
            return fail_errno("cannot create %s", file->path);
        pare_status status = fill_shard(dumper, corpus, &row);
        if (file->size == 0 &&
            file->offset == 0) /* no progress, so nothing to hold another job up */
            unlink(file->path);
        TRY(file_finish(file->fd, status == PARE_CANCELLED ? PARE_OK : status, file->path));
        TRY(status);
    }
    return PARE_OK;
}

static pare_status lead(struct dumper *dumper, const struct corpora *corpora) {
    struct order order = {.row = NO_MORE_ROWS};
    TRY(write_corpus(dumper, corpora->training, false));
    TRY(write_corpus(dumper, corpora->held_out, true));
    return comm_broadcast(dumper->request->comm, &order, sizeof order, 0);
}

/* Rank r takes the r-th wave after the leader's, if the rows reach so far. */
static pare_status obey(struct dumper *dumper, const struct corpora *corpora) {
    struct comm *comm = dumper->request->comm;
    for (struct order order;;) {
        TRY(comm_broadcast(comm, &order, sizeof order, 0));
        if (order.row == NO_MORE_ROWS)
            return PARE_OK;
        const struct corpus *corpus = order.held_out ? corpora->held_out : corpora->training;
        size_t waves = 0;
        for (; waves <= comm->rank && order.row < corpus_size(corpus).rows; waves++)
            TRY(read_wave(dumper, corpus, &order.row));
        dumper->file.offset = 0;
        if (waves > comm->rank)
            TRY(compute_wave(dumper));
        TRY(collect_waves(dumper));
    }
}

/* Its one shard is a nameless file, which each wave overwrites. */
static pare_status follow(struct dumper *dumper, const struct corpora *corpora) {
    TRY(dump_head_open(&dumper->head, dumper->request->teacher, &dumper->request->options));
    TRY(add_shard(dumper->manifest, false));
    TRY(path_format(dumper->file.path, SPOOL_FILE));
    TRY(file_create_nameless(&dumper->file.fd, SPOOL_FILE));
    pare_status status = obey(dumper, corpora);
    close(dumper->file.fd);
    return status;
}

pare_status dump_shards(struct logit_manifest *manifest, const char *folder,
                        const struct corpora *corpora, const struct dump_request *request) {
    struct corpus_size training = corpus_size(corpora->training);
    struct corpus_size held_out = corpus_size(corpora->held_out);
    struct dumper dumper = {
        .request = request,
        .folder = folder,
        .manifest = manifest,
        .block.layout = manifest->layout,
        .total = {.rows = training.rows + held_out.rows,
                  .tokens = training.tokens + held_out.tokens,
                  .targets = training.targets + held_out.targets},
        .patient = {.progress = note_progress, .user = &dumper},
    };
    dumper.meter = (struct meter){&dumper.patient, "running the teacher", dumper.total.tokens,
                                  work_of(&dumper, dumper.total.tokens, dumper.total.targets), 0};
    TRY(ALLOC(dumper.ahead, request->comm->size));
    pare_status status = (comm_leads(request->comm) ? lead : follow)(&dumper, corpora);
    for (size_t i = 0; i < request->comm->size; i++)
        mem_free(dumper.ahead[i].data);
    mem_free(dumper.ahead);
    activations_close(&dumper.activations);
    dump_head_close(&dumper.head);
    logit_block_free(&dumper.block);
    sequences_free(&dumper.wave.sequences);
    mem_free(dumper.wave.row_ends);
    return status;
}
