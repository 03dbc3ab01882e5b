/* Quantizes a model to NVFP4 with no dataset, and lets the result continue a sentence.
 *
 *     example_quantize HuggingFaceTB/SmolLM2-135M-Instruct out
 */
#include <stdio.h>

#include <pare/pare.h>

static void show_message(void *user, pare_severity severity, const char *text) {
    fprintf(user, "%s%s\n", severity == PARE_WARNING ? "warning: " : "", text);
}

static pare_status quantize(pare_context *context, const char *source, const char *output) {
    pare_quantize_options options = {
        .output = output, .qformat = "nvfp4", .calibration = {.size = 16, .seq_length = 128}};
    pare_quantize_result result;
    pare_model *model;
    pare_status status = pare_model_open(&model, context, source);
    if (status == PARE_OK)
        status = pare_quantize(model, &options, &result);
    if (status == PARE_OK)
        printf("%.2f bits per weight, KL %.3f\n", result.bits_per_weight, result.kl);
    pare_model_close(model);
    return status;
}

static pare_status speak(pare_context *context, const char *name) {
    const char *prompt = "The three primary colors are";
    pare_generate_options options = {.prompts = {&prompt, 1}, .max_tokens = 24};
    pare_generation *generation = NULL;
    pare_model *model;
    pare_status status = pare_model_open(&model, context, name);
    if (status == PARE_OK)
        status = pare_generate(model, &options, &generation);
    if (status == PARE_OK)
        printf("%s%s\n", prompt, generation->completions[0].text);
    pare_generation_free(generation);
    pare_model_close(model);
    return status;
}

int main(int count, char **arguments) {
    if (count != 3) {
        fputs("usage: example_quantize MODEL OUT\n", stderr);
        return 2;
    }
    pare_context_options options = {.reporter = {.message = show_message, .user = stderr}};
    pare_context *context;
    pare_status status = pare_context_open(&context, &options);
    if (status == PARE_OK)
        status = quantize(context, arguments[1], arguments[2]);
    if (status == PARE_OK)
        status = speak(context, arguments[2]);
    if (status != PARE_OK)
        fprintf(stderr, "error: %s\n", pare_error_message());
    pare_context_close(context);
    return status != PARE_OK;
}
