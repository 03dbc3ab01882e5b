/* probe_logits MODEL PRECISION walk|decode IDS OUT: the logits of every token of IDS, which holds a
 * row of ids on each line. On the CPU, device memory is host memory. */
#include "model/decoder.h"
#include "model/walker.h"
#include "probe.h"

static struct rows read_rows(const char *path) {
    struct rows rows = {0};
    struct tokens row = {0};
    FILE *file = fopen(path, "r");
    must(file ? PARE_OK : fail_errno("%s", path));
    char *line = NULL, *end;
    for (size_t size = 0; getline(&line, &size, file) > 0; row.count = 0) {
        for (char *at = line;; at = end) {
            int32_t id = (int32_t)strtol(at, &end, 10);
            if (end == at)
                break;
            must(tokens_append(&row, &id, 1));
        }
        must(rows_append(&rows, row.ids, row.count));
    }
    free(line);
    fclose(file);
    tokens_free(&row);
    return rows;
}

static void walk_all(float *logits, struct model *model, const struct rows *rows) {
    struct activations result = {0};
    size_t count = rows->tokens.count;
    must(walk_rows(
        &(struct walk){
            .model = model, .rows = rows, .row_count = rows->count, .fetch_tokens = count},
        &result));
    must(block_load(model->head, model->backend));
    float *residual = activations_at(&result, 0);
    must(head_logits(model->head, model->backend, logits, residual, count, residual));
    block_unload(model->head, model->backend);
    activations_close(&result);
}

/* All rows advance together, a token at a time. */
static void decode_all(float *logits, struct model *model, const struct rows *rows) {
    size_t length = 0, width = model->vocabulary;
    for (size_t row = 0; row < rows->count; row++)
        length = size_max(length, row_length(rows, row));
    struct decoder *decoder;
    must(decoder_open(&decoder, model, rows->count, length, false));
    for (size_t position = 0; position < length; position++) {
        struct feed feeds[DECODER_STEP_TOKENS];
        size_t count = 0;
        for (size_t row = 0; row < rows->count; row++)
            if (position < row_length(rows, row))
                feeds[count++] = (struct feed){
                    row, position, rows->tokens.ids + row_start(rows, row) + position, 1};
        float *step;
        must(decoder_step(decoder, feeds, count, &step));
        for (size_t i = 0; i < count; i++)
            memcpy(logits + (feeds[i].ids - rows->tokens.ids) * width, step + i * width,
                   width * sizeof *step);
    }
    decoder_close(decoder);
}

int main(int count, char **arguments) {
    if (count != 6)
        return 2;
    struct model *model = probe_open(arguments);
    struct rows rows = read_rows(arguments[4]);
    size_t floats = rows.tokens.count * model->vocabulary;
    float *logits;
    must(ALLOC(logits, floats));
    (strcmp(arguments[3], "walk") == 0 ? walk_all : decode_all)(logits, model, &rows);
    remove(arguments[5]);
    must(file_write(arguments[5], logits, floats * sizeof *logits));
    mem_free(logits);
    rows_free(&rows);
    probe_close(model);
    return 0;
}
