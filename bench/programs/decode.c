/* Greedy decoding of one-token prompts, sampling included. */
#include "model/generation.h"
#include "program.h"

int main(int count, char **arguments) {
    start_program(count, arguments, 4, "bench_decode MODEL BATCH TOKENS THREADS");
    struct backend *backend = open_cpu(arguments[4]);
    size_t batch = number(arguments[2]), tokens = number(arguments[3]);
    struct model *model;
    struct rows prompts = {0};
    struct completion *completions;
    must(model_open(&model, arguments[1], backend, NULL));
    must(ALLOC(completions, batch));
    for (size_t i = 0; i < batch; i++)
        must(rows_append(&prompts, &(int32_t){(int32_t)((1000 + i) % model->vocabulary)}, 1));

    double seconds;
    must(generate(&(struct generation){.model = model,
                                       .prompts = &prompts,
                                       .max_tokens = tokens,
                                       .stop_ids = &(struct tokens){0}},
                  completions, &seconds));
    printf("{\"tokens_per_second\": %.2f}\n", (double)(batch * tokens) / seconds);

    for (size_t i = 0; i < batch; i++)
        tokens_free(&completions[i].tokens);
    mem_free(completions);
    rows_free(&prompts);
    model_close(model);
    backend_close(backend);
    return 0;
}
