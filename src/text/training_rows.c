#include "text/training_rows.h"

#include <xxhash.h>

#include "base/memory.h"
#include "base/names.h"
#include "base/report.h"
#include "text/hash_set.h"
#include "text/records.h"
#include "text/row_packer.h"

#define HELD_OUT_EVERY ((size_t)16)

/* A longer document counts as many examples of a row each. Then a file that is one document has
 * some to hold out, and no book is lost to training for the sake of a few rows. */
#define LONGEST_WHOLE_DOCUMENT_ROWS ((size_t)16)

/* What became of a file's records. */
struct tally {
    size_t read, held_out, held_in_part, cut, too_long, without_target, repeats;
};

struct splitter {
    const struct training_plan *plan;
    struct row_packer training, held_out;
    bool holding_out; /* whether the held-out rows take more */
    struct hash_set held;
    struct hash_set trained; /* kept only while holding out */
    size_t examples_since_held, tokens_since_held;
    bool reads_held_out_file;
    struct tally tally;
};

static pare_status hold_out(struct splitter *splitter, struct example example, uint64_t hash) {
    splitter->examples_since_held = splitter->tokens_since_held = 0;
    splitter->tally.held_out++;
    TRY(hash_set_add(&splitter->held, hash));
    TRY(row_packer_add(&splitter->held_out, example));
    splitter->holding_out = !row_packer_is_done(&splitter->held_out);
    return PARE_OK;
}

/* The turn passes to the next example if training has seen this one, or would lose more with it
 * than it has got since the last. */
static bool is_due(const struct splitter *splitter, struct example example, uint64_t hash) {
    return splitter->examples_since_held + 1 >= HELD_OUT_EVERY &&
           example.count <= splitter->tokens_since_held && !hash_set_has(&splitter->trained, hash);
}

static uint64_t hash_of(struct example example) {
    return XXH3_64bits(example.ids, example.count * sizeof *example.ids);
}

/* Nothing here asks whether training has rows enough, so that changes no held-out row. */
static pare_status deal(struct splitter *splitter, struct example example, bool may_hold_out) {
    uint64_t hash = hash_of(example);
    if (hash_set_has(&splitter->held, hash)) {
        splitter->tally.repeats++;
        return PARE_OK;
    }
    if (splitter->holding_out && may_hold_out &&
        (splitter->reads_held_out_file || is_due(splitter, example, hash))) {
        if (row_packer_has_room(&splitter->held_out, example))
            return hold_out(splitter, example, hash);
        splitter->holding_out = false;
    }
    if (splitter->reads_held_out_file)
        return PARE_OK;
    splitter->examples_since_held++;
    splitter->tokens_since_held += example.count;
    if (splitter->holding_out)
        TRY(hash_set_add(&splitter->trained, hash));
    return row_packer_add(&splitter->training, example);
}

/* A copy would be cut at other places, so it is known by the hash of the whole. */
static pare_status deal_in_parts(struct splitter *splitter, struct example whole) {
    struct row_packer *packer =
        splitter->reads_held_out_file ? &splitter->held_out : &splitter->training;
    uint64_t hash = hash_of(whole);
    size_t held_before = splitter->tally.held_out;
    if (hash_set_has(&splitter->held, hash)) {
        splitter->tally.repeats++;
        return PARE_OK;
    }
    bool is_new = !hash_set_has(&splitter->trained, hash);
    for (size_t done = 0, part; done < whole.count; done += part) {
        /* Parts end where rows do, so they add no border. */
        part = size_min(whole.count - done, row_packer_stream_room(packer));
        TRY(deal(splitter, (struct example){whole.ids + done, NULL, part}, is_new));
    }
    if (splitter->tally.held_out == held_before)
        return splitter->holding_out ? hash_set_add(&splitter->trained, hash) : PARE_OK;
    splitter->tally.held_in_part++;
    splitter->tally.held_out = held_before;
    return hash_set_add(&splitter->held, hash);
}

static pare_status deal_document(struct splitter *splitter, struct tokens *tokens) {
    const struct training_plan *plan = splitter->plan;
    if (plan->eos != NO_TOKEN && (!tokens->count || tokens->ids[tokens->count - 1] != plan->eos))
        TRY(tokens_append(tokens, &plan->eos, 1));
    /* Text that was rendered beforehand brings its own BOS. */
    bool has_two_openings = tokenizer_opening(plan->tokenizer)->count == 1 && tokens->count > 2 &&
                            tokens->ids[0] == tokens->ids[1];
    struct example document = {tokens->ids + has_two_openings, NULL,
                               tokens->count - has_two_openings};
    if (document.count < 2) {
        splitter->tally.without_target++;
        return PARE_OK;
    }
    return document.count <= LONGEST_WHOLE_DOCUMENT_ROWS * plan->length
               ? deal(splitter, document, true)
               : deal_in_parts(splitter, document);
}

static pare_status deal_chat(struct splitter *splitter, const struct tokens *tokens,
                             const bool *is_target) {
    size_t count = size_min(tokens->count, splitter->plan->length);
    if (!count_targets(is_target, count)) {
        bool had_targets = count_targets(is_target, tokens->count) > 0;
        splitter->tally.too_long += had_targets;
        splitter->tally.without_target += !had_targets;
        return PARE_OK;
    }
    splitter->tally.cut += count < tokens->count;
    return deal(splitter, (struct example){tokens->ids, is_target, count}, true);
}

static pare_status deal_record(struct splitter *splitter, struct record_reader *reader) {
    splitter->tally.read++;
    if (reader->is_empty) {
        splitter->tally.without_target++;
        return PARE_OK;
    }
    TRY(records_encode(reader, true));
    if (reader->is_chat)
        return deal_chat(splitter, &reader->tokens, reader->is_target);
    return deal_document(splitter, &reader->tokens);
}

static bool wants_more(const struct splitter *splitter) {
    return splitter->holding_out ||
           !(splitter->reads_held_out_file || row_packer_is_done(&splitter->training));
}

static pare_status deal_records(struct splitter *splitter, struct record_reader *reader) {
    for (bool found; wants_more(splitter);) {
        TRY(records_next(reader, &found));
        if (!found) {
            records_report_end(reader, splitter->plan->reporter);
            break;
        }
        TRY(deal_record(splitter, reader));
    }
    TRY(row_packer_finish(&splitter->held_out));
    splitter->holding_out = false;
    return row_packer_finish(&splitter->training);
}

static pare_status fail_without_rows(const struct splitter *splitter, const char *path) {
    const struct tally *tally = &splitter->tally;
    if (tally->too_long)
        return fail(PARE_BAD_INPUT,
                    "%s has nothing to learn: no answer begins within a row of %zu tokens; raise "
                    "--seq-length",
                    path, splitter->plan->length);
    if (tally->repeats)
        return fail(PARE_BAD_INPUT, "%s has nothing to learn: all of it is held-out data too",
                    path);
    if (tally->read)
        return fail(PARE_BAD_INPUT,
                    "%s has nothing to learn: its records are empty, or chats without an "
                    "assistant's turn",
                    path);
    return fail(PARE_BAD_INPUT, "%s holds no text", path);
}

static void report_tally(const struct splitter *splitter, const char *path) {
    const struct tally *tally = &splitter->tally;
    const struct {
        size_t count;
        const char *what;
    } fates[] = {
        {tally->held_out, "held out"},
        {tally->held_in_part, "held out in part"},
        {tally->cut, "cut short"},
        {tally->too_long, "dropped as no answer begins within a row"},
        {tally->without_target, "dropped with nothing to learn"},
        {tally->repeats, "dropped as copies of held-out ones"},
    };
    struct name_list list = {0};
    char item[80];
    snprintf(item, sizeof item, "%zu records read", tally->read);
    name_list_add(&list, item);
    for (size_t i = 0; i < COUNT_OF(fates); i++) {
        snprintf(item, sizeof item, "%zu %s", fates[i].count, fates[i].what);
        if (fates[i].count)
            name_list_add(&list, item);
    }
    bool many_lost = 10 * (tally->cut + tally->too_long + tally->without_target) > tally->read;
    report(splitter->plan->reporter, many_lost ? PARE_WARNING : PARE_NOTE, "%s: %s", path,
           list.text);
}

static pare_status deal_file(struct splitter *splitter, bool held_out) {
    const struct training_plan *plan = splitter->plan;
    const struct data_query *data = held_out ? &plan->held_out : &plan->data;
    struct record_reader reader = {.tokenizer = plan->tokenizer,
                                   .eos = plan->eos,
                                   .use =
                                       plan->train_on_prompts ? LEARN_WHOLE_CHATS : LEARN_ANSWERS};
    splitter->reads_held_out_file = held_out;
    splitter->tally = (struct tally){0};
    pare_status status = records_open(&reader, data, SPLIT_AT_BLANK_LINES);
    if (status == PARE_OK)
        status = deal_records(splitter, &reader);
    records_close(&reader);
    TRY(status);
    if (!(held_out ? &splitter->held_out : &splitter->training)->rows)
        return fail_without_rows(splitter, data->name);
    report_tally(splitter, data->name);
    return PARE_OK;
}

pare_status training_rows(const struct corpora *corpora, const struct training_plan *plan) {
    struct splitter splitter = {
        .plan = plan,
        .training = {.corpus = corpora->training, .length = plan->length, .limit = plan->rows},
        .held_out = {.corpus = corpora->held_out,
                     .length = plan->length,
                     .limit = plan->held_out_rows},
        .holding_out = plan->held_out_rows > 0,
    };
    pare_status status = PARE_OK;
    if (plan->held_out.name)
        status = deal_file(&splitter, true);
    if (status == PARE_OK && plan->data.name)
        status = deal_file(&splitter, false);
    row_packer_free(&splitter.training);
    row_packer_free(&splitter.held_out);
    hash_set_free(&splitter.held);
    hash_set_free(&splitter.trained);
    return status;
}
