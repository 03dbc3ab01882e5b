/* Text from a model. */
#ifndef PARE_GENERATE_H
#define PARE_GENERATE_H

#include "pare/model.h"
#include "pare/tokenize.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct pare_generate_options {
    pare_names prompts; /* decoded together, in batches */
    size_t max_tokens;  /* for each prompt; 128 by default */
    double temperature; /* 0 takes the likeliest token */
    uint64_t seed;
    bool ignore_eos;
    /* May be NULL. Gets the text of each prompt's completion piece by piece, as it is written. */
    void (*stream)(void *user, size_t prompt, const char *text, size_t size);
    void *user;
    bool chat;          /* each prompt is a user's turn, laid out by the model's chat template */
    const char *system; /* the turn before it; NULL for none */
} pare_generate_options;

typedef struct pare_completion {
    const char *text; /* what follows the prompt, without special tokens */
    size_t text_size;
    pare_tokens tokens; /* with the end-of-sequence token, if it came */
    bool stopped;       /* whether it came */
} pare_completion;

typedef struct pare_generation {
    const pare_completion *completions; /* one for each prompt */
    size_t count;
    size_t tokens;  /* of all completions */
    double seconds; /* for prompts and completions, once the weights were loaded */
} pare_generation;

pare_status pare_generate(pare_model *model, const pare_generate_options *options,
                          pare_generation **generation);
void pare_generation_free(pare_generation *generation);

#ifdef __cplusplus
}
#endif

#endif
