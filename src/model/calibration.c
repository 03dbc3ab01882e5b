#include "model/calibration.h"

#include "base/random.h"
#include "model/generation.h"
#include "model/special_tokens.h"
#include "model/walker.h"

#define HELD_OUT_ROWS ((size_t)8)

/* Longer documents would cost more attention, and small models soon repeat themselves. */
#define DOCUMENT_TOKENS ((size_t)256)

/* What the model is asked to write. */
struct commission {
    const struct calibration_request *request;
    const struct special_tokens *special;
    struct row_plan plan;
    uint64_t seed;
    const char *task;
    struct rows prompts, documents;
    struct completion *completions;
};

/* Half of the documents open as any text does. The rest open with a random token, which takes the
 * model to subjects that it would seldom choose. */
static pare_status make_prompts(struct commission *commission, size_t count) {
    const struct calibration_request *request = commission->request;
    const struct special_tokens *special = commission->special;
    size_t choices = size_min(tokenizer_size(request->tokenizer), request->model->vocabulary);
    int32_t opening = special->bos != NO_TOKEN ? special->bos : special->eos;
    for (size_t i = 0; i < count; i++) {
        int32_t id = (int32_t)(random_bits(commission->seed, UINT64_MAX, i) % choices);
        TRY(rows_append(&commission->prompts, i % 2 || opening == NO_TOKEN ? &id : &opening, 1));
    }
    return PARE_OK;
}

static pare_status keep_document(struct commission *commission, size_t index) {
    const struct completion *completion = &commission->completions[index];
    struct rows *documents = &commission->documents;
    TRY(rows_append(documents, &commission->prompts.tokens.ids[index], 1));
    /* Packing adds the separator. */
    size_t count = completion->tokens.count - (completion->stopped && commission->plan.packed);
    TRY(tokens_append(&documents->tokens, completion->tokens.ids, count));
    documents->ends[documents->count - 1] += count;
    return PARE_OK;
}

static pare_status write_documents(struct commission *commission) {
    const struct row_plan *plan = &commission->plan;
    size_t budget = plan->packed ? plan->rows * plan->length : 0;
    /* Enough to fill the budget even if documents average only eight tokens. */
    size_t count = plan->packed ? size_max(budget / 8, plan->rows) : plan->rows;
    TRY(make_prompts(commission, count));
    TRY(ALLOC(commission->completions, count));
    struct generation generation = {
        .model = commission->request->model,
        .prompts = &commission->prompts,
        .max_tokens = plan->packed ? size_min(DOCUMENT_TOKENS, plan->length) : plan->length - 1,
        .token_budget = budget,
        .temperature = 1,
        .seed = commission->seed,
        .stop_ids = &commission->special->stop_ids,
        .task = commission->task,
        .reporter = commission->request->reporter,
    };
    double seconds;
    TRY(generate(&generation, commission->completions, &seconds));
    for (size_t i = 0; i < count && commission->completions[i].tokens.count; i++)
        TRY(keep_document(commission, i));
    return PARE_OK;
}

static pare_status write_rows(struct row_set *set, struct commission commission) {
    pare_status status = write_documents(&commission);
    if (status == PARE_OK)
        status = row_set_from_documents(set, &commission.plan, &commission.documents);
    for (size_t i = 0; commission.completions && i < commission.prompts.count; i++)
        tokens_free(&commission.completions[i].tokens);
    mem_free(commission.completions);
    rows_free(&commission.prompts);
    rows_free(&commission.documents);
    return status;
}

static pare_status write_held_out(struct rows *held_out, struct commission commission) {
    struct row_set set = {0};
    commission.plan.rows = HELD_OUT_ROWS;
    commission.seed = random_mix(commission.seed);
    commission.task = "writing held-out text";
    pare_status status = write_rows(&set, commission);
    rows_free(held_out);
    *held_out = set.calibration;
    set.calibration = (struct rows){0};
    row_set_free(&set);
    return status;
}

static void report_use(const struct row_set *set, const struct calibration_request *request) {
    const struct rows *rows = &set->calibration;
    if (request->path)
        report(request->reporter, PARE_NOTE,
               "calibration: %zu tokens in %zu rows, from %zu of %zu documents (%zu cut short, %zu "
               "empty)",
               rows->tokens.count, rows->count, set->documents_used, set->documents,
               set->documents_cut, set->documents_empty);
    else
        report(request->reporter, PARE_NOTE,
               "calibration: %zu tokens in %zu rows, from %zu documents that the model wrote",
               rows->tokens.count, rows->count, set->documents_used);
    if (request->packed ? rows->tokens.count < request->rows * request->length
                        : rows->count < request->rows)
        report(
            request->reporter, PARE_WARNING,
            "the calibration data is short: it gives %zu tokens in %zu rows, and %zu rows of %zu "
            "were asked for",
            rows->tokens.count, rows->count, request->rows, request->length);
}

static pare_status gather(struct row_set *set, const struct calibration_request *request,
                          const struct special_tokens *special) {
    struct commission commission = {
        .request = request,
        .special = special,
        .plan = {.rows = request->rows,
                 .length = request->length,
                 .packed = request->packed,
                 .separator = special->eos,
                 .seed = request->seed},
        .seed = request->seed,
        .task = "writing calibration text",
    };
    if (request->path) {
        struct row_plan plan = commission.plan;
        plan.held_out_rows = request->wants_held_out ? HELD_OUT_ROWS : 0;
        TRY(row_set_from_file(set, &plan, request->tokenizer, request->path));
    } else if (request->wants_calibration) {
        TRY(write_rows(set, commission));
    }
    if (request->wants_calibration)
        report_use(set, request);
    else
        rows_free(&set->calibration);

    size_t predictions = set->held_out.tokens.count - set->held_out.count;
    if (!request->wants_held_out || predictions >= request->length / 2)
        return PARE_OK;
    if (request->path)
        report(request->reporter, PARE_NOTE,
               "too little of %s is left to hold out, so the model writes that text",
               request->path);
    return write_held_out(&set->held_out, commission);
}

pare_status calibration_rows(struct row_set *set, const struct calibration_request *request) {
    struct special_tokens special;
    pare_status status = special_tokens_read(&special, request->model, request->tokenizer);
    if (status == PARE_OK)
        status = gather(set, request, &special);
    tokens_free(&special.stop_ids);
    return status;
}

pare_status calibrate(struct model *model, const struct rows *rows, size_t batch_rows,
                      struct observer *observer, const pare_reporter *reporter) {
    size_t tokens = rows->tokens.count;
    struct meter meter = {reporter, "calibrating", tokens, walk_work(model, tokens), 0};
    struct activations result = {0};
    TRY(meter_advance(&meter, 0));
    pare_status status = walk_rows(&(struct walk){.model = model,
                                                  .rows = rows,
                                                  .row_count = rows->count,
                                                  .batch_rows = batch_rows,
                                                  .observer = observer,
                                                  .meter = &meter},
                                   &result);
    activations_close(&result);
    return status;
}

size_t calibration_writing_bytes(const struct model *model, size_t length, bool packed) {
    return generation_bytes(model, packed ? size_min(DOCUMENT_TOKENS, length) : length);
}
