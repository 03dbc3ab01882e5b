/* The text that training learns from, and that a logit cache is made for. A data name is a file, a
 * folder, a glob, a dataset of the hub or a weighted blend of these; docs/datasets.md has the
 * forms. */
#ifndef PARE_DATA_H
#define PARE_DATA_H

#include "pare/context.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct pare_data_options {
    const char *data;      /* documents or chats; without it, the teacher writes the text */
    size_t seq_length;     /* of a row; 512 by default, or the model's context if that is less */
    size_t samples;        /* the first so many rows of `data`; all by default */
    size_t teacher_tokens; /* adds so many tokens that the teacher writes */
    bool train_on_prompts; /* a chat's loss is on all of it, not on the assistant's turns alone */
    const char *eval_data; /* held-out text; by default, some records of `data` are set aside */
    size_t eval_samples;   /* held-out rows; 8 by default */
    bool no_eval;          /* hold nothing out */
    /* The field of a record that holds its text or its messages. Several, between commas, are
     * joined. By default "text", or those of a chat. */
    const char *text_field;
} pare_data_options;

#ifdef __cplusplus
}
#endif

#endif
