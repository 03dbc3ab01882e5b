#include "rl/prompts.h"

#include <stdlib.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/report.h"
#include "text/dataset.h"

#define PURPOSE "the prompts"
#define MAX_PROMPTS ((size_t)UINT32_MAX)

/* By default, at most one prompt in so many is set aside. */
#define HELD_OUT_SHARE 10

struct reading {
    struct prompts *prompts;
    const struct prompt_request *request;
    struct prompt_list *list;
    uint64_t *hash;
    size_t limit, dropped, doubted;
    struct question question;
};

static pare_status write_bytes(struct reading *reading, const void *data, size_t size) {
    struct prompts *prompts = reading->prompts;
    TRY(file_write_at(prompts->file, data, size, prompts->bytes, PURPOSE));
    *reading->hash = XXH3_64bits_withSeed(data, size, *reading->hash);
    prompts->bytes += size;
    return PARE_OK;
}

static pare_status store(struct reading *reading, const char *record) {
    const struct tokens *tokens = &reading->question.tokens;
    struct prompt_list *list = reading->list;
    size_t token_bytes = tokens->count * sizeof *tokens->ids, record_bytes = strlen(record);
    if (record_bytes > UINT32_MAX)
        return fail(PARE_BAD_INPUT, "the record is larger than 4 GB");
    TRY(RESERVE(list->items, list->capacity, list->count + 1));
    list->items[list->count++] =
        (struct prompt){reading->prompts->bytes, XXH3_64bits(tokens->ids, token_bytes),
                        (uint32_t)tokens->count, (uint32_t)record_bytes};
    reading->prompts->longest = size_max(reading->prompts->longest, tokens->count);
    TRY(write_bytes(reading, tokens->ids, token_bytes));
    return write_bytes(reading, record, record_bytes);
}

static pare_status add(struct reading *reading, const json_t *fields, const char *field) {
    const struct prompt_request *request = reading->request;
    struct question *question = &reading->question;
    if (!fields)
        return fail(PARE_BAD_INPUT, "expected a record such as {\"question\": \"...\", "
                                    "\"answer\": \"...\"}, in JSON lines, CSV or Parquet");
    TRY(question_read(question, (json_t *)fields, field, &request->phrasing));
    TRY(reward_check_answer(request->reward, question->answer));
    reading->doubted += reward_doubts_answer(request->reward, question->answer);
    if (question->tokens.count > request->most_tokens) {
        reading->dropped++;
        return PARE_OK;
    }
    json_t *record =
        json_pack("{sO sO* sO}", "prompt", question_prompt(question, &request->phrasing), "answer",
                  question->answer, "row", fields);
    char *text = json_dumps(record, JSON_COMPACT);
    pare_status status =
        text ? store(reading, text) : fail(PARE_NO_MEMORY, "out of memory for a prompt");
    free(text);
    json_decref(record);
    return status;
}

static pare_status read_records(struct reading *reading, struct dataset *dataset) {
    struct data_name name = dataset_parts(dataset);
    if (name.count > 1)
        return fail(PARE_BAD_OPTION, "grpo takes no blend; join the files, or name their folder");
    while (reading->list->count < reading->limit) {
        struct record record;
        TRY(dataset_next(dataset, 0, &record));
        if (!record.fields && !record.text && !record.tokens)
            break;
        TRY(dataset_locate(dataset, add(reading, record.fields, name.parts->field)));
    }
    return PARE_OK;
}

static pare_status read_data(struct reading reading, const struct data_query *query) {
    struct dataset *dataset;
    TRY(dataset_open_whole(&dataset, query));
    pare_status status = read_records(&reading, dataset);
    dataset_close(dataset);
    question_free(&reading.question);
    TRY(status);
    size_t most = reading.request->most_tokens;
    if (!reading.list->count && reading.dropped)
        return fail(PARE_BAD_INPUT, "%s has no prompt within %zu tokens; raise max-prompt-tokens",
                    query->name, most);
    if (reading.doubted)
        report(query->reporter, PARE_WARNING,
               "%s has %zu answer%s in prose, with no \\boxed{} or ####; only that very text will "
               "match",
               query->name, COUNTED(reading.doubted));
    if (reading.dropped)
        report(query->reporter, PARE_WARNING,
               "%s: dropped %zu prompt%s of more than %zu tokens; see max-prompt-tokens",
               query->name, COUNTED(reading.dropped), most);
    return reading.list->count ? PARE_OK : fail(PARE_BAD_INPUT, "%s has no prompts", query->name);
}

static int by_hash(const void *left, const void *right) {
    const struct prompt *a = left, *b = right;
    return (a->hash > b->hash) - (a->hash < b->hash);
}

static int by_hash_and_place(const void *left, const void *right) {
    const struct prompt *a = left, *b = right;
    return a->hash != b->hash ? by_hash(a, b) : (a->offset > b->offset) - (a->offset < b->offset);
}

/* Holds out the distinct prompts with the lowest hashes. */
static pare_status set_aside(struct prompts *prompts, const struct prompt_request *request) {
    struct prompt_list *held_out = &prompts->held_out;
    size_t count = prompts->training.count, distinct = 0;
    TRY(RESERVE(held_out->items, held_out->capacity, count));
    struct prompt *items = memcpy(held_out->items, prompts->training.items, count * sizeof *items);
    qsort(items, count, sizeof *items, by_hash_and_place);
    for (size_t i = 0; i < count; i++)
        if (!distinct || items[i].hash != items[distinct - 1].hash)
            items[distinct++] = items[i];
    held_out->count = size_min(request->held_out_count,
                               request->held_out_is_default ? distinct / HELD_OUT_SHARE : distinct);
    prompts->held_out_hash = held_out->count;
    if (!held_out->count)
        report(request->data.reporter, PARE_WARNING,
               "%s has too few prompts to hold any out; name others with --eval-data",
               request->data.name);
    return PARE_OK;
}

/* Gives the number of those that were. */
static size_t drop_held_out(struct prompts *prompts) {
    struct prompt_list *training = &prompts->training;
    const struct prompt_list *held_out = &prompts->held_out;
    size_t before = training->count;
    if (!held_out->count)
        return 0;
    qsort(held_out->items, held_out->count, sizeof *held_out->items, by_hash_and_place);
    training->count = 0;
    for (const struct prompt *item = training->items; item < training->items + before; item++)
        if (!bsearch(item, held_out->items, held_out->count, sizeof *item, by_hash))
            training->items[training->count++] = *item;
    return before - training->count;
}

pare_status prompts_open(struct prompts *prompts, const struct prompt_request *request) {
    const pare_reporter *reporter = request->data.reporter;
    const char *eval_name = request->eval_data.name;
    size_t spare = eval_name ? 0 : request->held_out_count;
    size_t limit = size_min(request->count ? request->count + spare : MAX_PROMPTS, MAX_PROMPTS);
    TRY(file_create_nameless(&prompts->file, PURPOSE));
    prompts->has_file = true;
    TRY(read_data((struct reading){prompts, request, &prompts->training, &prompts->training_hash,
                                   .limit = limit},
                  &request->data));
    if (eval_name)
        TRY(read_data((struct reading){prompts, request, &prompts->held_out,
                                       &prompts->held_out_hash, .limit = request->held_out_count},
                      &request->eval_data));
    else if (spare)
        TRY(set_aside(prompts, request));
    size_t shared = drop_held_out(prompts);
    if (!prompts->training.count)
        return fail(PARE_BAD_INPUT,
                    "every prompt of %s is held out; lower eval-samples, or pass --no-eval",
                    request->data.name);
    if (eval_name && shared)
        report(reporter, PARE_WARNING, "%s repeats held-out prompts %zu time%s; those are left out",
               request->data.name, COUNTED(shared));
    if (request->count)
        prompts->training.count = size_min(prompts->training.count, request->count);
    report(reporter, PARE_NOTE, "data: %zu prompt%s of up to %zu tokens; %zu held out",
           COUNTED(prompts->training.count), prompts->longest, prompts->held_out.count);
    return PARE_OK;
}

void prompts_close(struct prompts *prompts) {
    if (prompts->has_file)
        close(prompts->file);
    mem_free(prompts->training.items);
    mem_free(prompts->held_out.items);
    *prompts = (struct prompts){0};
}

pare_status prompts_fetch(const struct prompts *prompts, const struct prompt *prompt,
                          struct rows *rows, json_t *records) {
    int32_t *ids;
    TRY(ALLOC(ids, prompt->length + divide_up(prompt->record_bytes, sizeof *ids)));
    pare_status status =
        file_read_at(prompts->file, ids, prompt->length * sizeof *ids + prompt->record_bytes,
                     prompt->offset, PURPOSE);
    if (status == PARE_OK)
        status = rows_append(rows, ids, prompt->length);
    if (status == PARE_OK)
        status = json_push(records, json_loadb((const char *)(ids + prompt->length),
                                               prompt->record_bytes, JSON_ALLOW_NUL, NULL));
    mem_free(ids);
    return status;
}
