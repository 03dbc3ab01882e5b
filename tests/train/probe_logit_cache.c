/* probe_logit_cache CACHE MODE OUTPUT [SEQUENCES] shows what training reads from a cache.
 *
 *   rows     prints its rows, and writes the distributions of their targets
 *   lookup   prints how many of SEQUENCES are missing; if none is, writes their distributions
 *
 * SEQUENCES is {"sequences": [[[id, ...], [is_target, ...]], ...]}. A distribution is written as
 * its count, its tail, and `most_entries` ids and as many probabilities. */
#include <inttypes.h>

#include "../model/probe.h"
#include "train/logit_cache.h"

static void write_distributions(FILE *output, struct logit_cache *cache,
                                const struct sequences *sequences) {
    size_t rows = count_targets(sequences->is_target, sequences->rows.tokens.count);
    size_t width = logit_cache_info(cache)->most_entries;
    struct arena arena = {0};
    struct sparse_rows sparse = {.width = width};
    must(ARENA_ALLOC(&arena, sparse.counts, rows));
    must(ARENA_ALLOC(&arena, sparse.tails, rows));
    must(ARENA_ALLOC(&arena, sparse.ids, rows * width));
    must(ARENA_ALLOC(&arena, sparse.probabilities, rows * width));
    must(logit_cache_read(cache, sequences, &sparse));
    for (size_t row = 0; row < rows; row++) {
        fwrite(&sparse.counts[row], sizeof *sparse.counts, 1, output);
        fwrite(&sparse.tails[row], sizeof *sparse.tails, 1, output);
        fwrite(sparse.ids + row * width, sizeof *sparse.ids, width, output);
        fwrite(sparse.probabilities + row * width, sizeof *sparse.probabilities, width, output);
    }
    arena_free(&arena);
}

static json_t *describe_row(const struct sequences *row) {
    json_t *sequences = json_array();
    for (size_t i = 0; i < row->rows.count; i++) {
        json_t *ids = json_array(), *targets = json_array();
        for (size_t token = row_start(&row->rows, i); token < row->rows.ends[i]; token++) {
            must(json_push(ids, json_integer(row->rows.tokens.ids[token])));
            must(json_push(targets, json_integer(row->is_target[token])));
        }
        must(json_push(sequences, json_pack("[oo]", ids, targets)));
    }
    return sequences;
}

static json_t *show_corpus(FILE *output, struct logit_cache *cache, const struct corpus *corpus) {
    json_t *rows = json_array();
    struct sequences row = {0};
    for (size_t i = 0; i < corpus_size(corpus).rows; i++) {
        sequences_clear(&row);
        must(corpus_read(corpus, i, &row));
        must(json_push(rows, describe_row(&row)));
        write_distributions(output, cache, &row);
    }
    sequences_free(&row);
    return rows;
}

static json_t *show_rows(FILE *output, struct logit_cache *cache) {
    const struct logit_cache_info *info = logit_cache_info(cache);
    struct corpora corpora;
    must(logit_cache_corpora(cache, &corpora));
    json_t *training = show_corpus(output, cache, corpora.training);
    json_t *held_out = show_corpus(output, cache, corpora.held_out);
    corpora_close(&corpora);
    return json_pack("{so so ss so sf sI sI}", "training", training, "held_out", held_out,
                     "teacher", info->teacher, "identity",
                     json_sprintf("%016" PRIx64, info->identity), "temperature", info->temperature,
                     "vocabulary", (json_int_t)info->vocabulary, "seq_length",
                     (json_int_t)info->data.seq_length);
}

static void append_sequence(struct sequences *sequences, const json_t *sequence) {
    const json_t *ids = json_array_get(sequence, 0), *targets = json_array_get(sequence, 1);
    size_t length = json_array_size(ids);
    int32_t *values;
    bool *flags;
    must(ALLOC(values, length));
    must(ALLOC(flags, length));
    for (size_t i = 0; i < length; i++) {
        values[i] = (int32_t)json_integer_value(json_array_get(ids, i));
        flags[i] = json_integer_value(json_array_get(targets, i));
    }
    must(sequences_append(sequences, values, flags, length));
    mem_free(values);
    mem_free(flags);
}

static json_t *look_up(FILE *output, struct logit_cache *cache, const char *path) {
    json_t *request;
    must(json_read_object(&request, path, SIZE_MAX));
    const json_t *list = json_field(request, "sequences");
    struct sequences sequences = {0};
    for (size_t i = 0; i < json_array_size(list); i++)
        append_sequence(&sequences, json_array_get(list, i));
    struct corpus *corpus;
    size_t missing;
    must(corpus_open(&corpus));
    must(corpus_add(corpus, &sequences));
    must(logit_cache_count_missing(cache, corpus, &missing));
    if (!missing)
        write_distributions(output, cache, &sequences);
    corpus_close(corpus);
    sequences_free(&sequences);
    json_decref(request);
    return json_pack("{sI}", "missing", (json_int_t)missing);
}

int main(int count, char **arguments) {
    FILE *output = count >= 4 ? fopen(arguments[3], "wb") : NULL;
    if (!output)
        return 2;
    struct logit_cache *cache;
    must(logit_cache_open(&cache, arguments[1]));
    json_t *result = strcmp(arguments[2], "rows") == 0 ? show_rows(output, cache)
                                                       : look_up(output, cache, arguments[4]);
    json_dumpf(result, stdout, 0);
    json_decref(result);
    logit_cache_close(cache);
    return fclose(output) != 0;
}
