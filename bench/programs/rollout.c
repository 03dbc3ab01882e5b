/* Sampling with the weights that GRPO's rollouts have, from one-token prompts. */
#include <string.h>

#include "model/generation.h"
#include "program.h"
#include "rl/sampling_weights.h"

int main(int count, char **arguments) {
    start_program(count, arguments, 5, "bench_rollout MODEL full|fp8|nvfp4 BATCH TOKENS THREADS");
    struct backend *backend = open_cpu(arguments[5]);
    struct rollout_precision precision = {.format = strcmp(arguments[2], "fp8") == 0 ? ROLLOUT_FP8
                                                    : strcmp(arguments[2], "nvfp4") == 0
                                                        ? ROLLOUT_NVFP4
                                                        : ROLLOUT_FULL};
    size_t batch = number(arguments[3]), tokens = number(arguments[4]);
    struct parameters frozen = {.whole = &frozen};
    struct sampling_weights weights;
    struct rows prompt = {0};
    struct completion *completions;
    must(model_open(&frozen.model, arguments[1], backend, NULL));
    must(model_load(frozen.model));
    must(sampling_weights_open(&weights, &frozen, precision));
    must(sampling_weights_refresh(&weights));
    must(ALLOC(completions, batch));
    must(rows_append(&prompt, &(int32_t){1}, 1));

    double seconds;
    sampling_weights_swap(&weights);
    must(generate(&(struct generation){.model = frozen.model,
                                       .prompts = &prompt,
                                       .copies = batch,
                                       .max_tokens = tokens,
                                       .temperature = 1,
                                       .is_invariant = precision.format == ROLLOUT_FP8,
                                       .stop_ids = &(struct tokens){0}},
                  completions, &seconds));
    sampling_weights_swap(&weights);
    printf("{\"tokens_per_second\": %.2f}\n", (double)(batch * tokens) / seconds);

    for (size_t i = 0; i < batch; i++)
        tokens_free(&completions[i].tokens);
    mem_free(completions);
    rows_free(&prompt);
    sampling_weights_close(&weights);
    model_unload(frozen.model);
    model_close(frozen.model);
    backend_close(backend);
    return 0;
}
