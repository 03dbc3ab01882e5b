/* A file as one string, through a tokenizer that has seen nothing before. */
#include "base/file.h"
#include "program.h"
#include "text/tokenizer.h"

int main(int count, char **arguments) {
    start_program(count, arguments, 3, "bench_tokenize MODEL_FOLDER FILE THREADS");
    struct tokenizer *tokenizer;
    struct mapping file;
    struct tokens tokens = {0};
    must(tokenizer_open(&tokenizer, arguments[1], (int)number(arguments[3])));
    must(mapping_open(&file, arguments[2]));
    double start = omp_get_wtime();
    must(tokenizer_encode(tokenizer, &tokens, (const char *)file.data, file.size, false));
    printf("{\"bytes_per_second\": %.0f, \"tokens\": %zu}\n",
           (double)file.size / (omp_get_wtime() - start), tokens.count);
    tokens_free(&tokens);
    mapping_close(&file);
    tokenizer_close(tokenizer);
    return 0;
}
