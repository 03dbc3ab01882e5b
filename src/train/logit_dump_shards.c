/* Rows go through the teacher in waves, and a wave's blocks are appended to its shard at once. The
 * rows alone decide where blocks, waves and shards end. So the shards are all the state there is: a
 * run that resumes keeps the waves whose blocks are sound, and computes the rest as before. */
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
    const struct logit_totals *done = &dumper->manifest->totals;
    const struct rows *rows = &dumper->wave.sequences.rows;
    dumper->meter.done = work_of(dumper, done->tokens, done->targets);
    if (!dumper->head.model)
        TRY(start_computing(dumper));
    TRY(meter_advance(&dumper->meter, 0));
    TRY(stop_if_asked(dumper));
    activations_close(&dumper->activations);
    TRY(walk_rows(&(struct walk){.model = dumper->request->teacher,
                                 .rows = rows,
                                 .row_count = rows->count,
                                 .meter = &dumper->meter,
                                 .fetch_tokens = dumper->head.chunk},
                  &dumper->activations));
    return write_blocks(dumper);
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
        bool recovered;
        TRY(read_wave(dumper, corpus, row));
        TRY(recover_wave(dumper, &recovered));
        if (recovered)
            continue;
        /* Another processor would give blocks of other sizes, so nothing after this is of use. */
        file->size = file->offset;
        if (ftruncate(file->fd, (off_t)file->size) != 0)
            return fail_errno("cannot write %s", file->path);
        TRY(compute_wave(dumper));
    }
    return ftruncate(file->fd, (off_t)file->offset) == 0
               ? PARE_OK
               : fail_errno("cannot write %s", file->path);
}

static pare_status write_corpus(struct dumper *dumper, const struct corpus *corpus, bool held_out) {
    struct logit_manifest *manifest = dumper->manifest;
    struct shard_file *file = &dumper->file;
    for (size_t row = 0; row < corpus_size(corpus).rows;) {
        TRY(logit_shard_path(file->path, dumper->folder, manifest->shard_count));
        TRY(RESERVE(manifest->shards, manifest->shard_capacity, manifest->shard_count + 1));
        manifest->shards[manifest->shard_count++] = (struct logit_shard){.held_out = held_out};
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
    pare_status status = write_corpus(&dumper, corpora->training, false);
    if (status == PARE_OK)
        status = write_corpus(&dumper, corpora->held_out, true);
    activations_close(&dumper.activations);
    dump_head_close(&dumper.head);
    logit_block_free(&dumper.block);
    sequences_free(&dumper.wave.sequences);
    mem_free(dumper.wave.row_ends);
    return status;
}
