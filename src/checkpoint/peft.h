/* LoRA adapters in PEFT's layout: a folder with two files, which names its base model. */
#ifndef PARE_CHECKPOINT_PEFT_H
#define PARE_CHECKPOINT_PEFT_H

#include "base/json.h"
#include "checkpoint/safetensors.h"
#include "numeric/weights.h"

#define PEFT_CONFIG "adapter_config.json"
#define PEFT_WEIGHTS "adapter_model.safetensors"

/* A factor's module is the prefix, the linear's module, and one of the two suffixes. */
#define PEFT_PREFIX "base_model.model."
#define PEFT_DOWN ".lora_A"
#define PEFT_UP ".lora_B"

#define PEFT_MAX_RANK ((size_t)4096)

struct lora_shape {
    size_t rank;
    double alpha;
    bool rank_stabilized; /* the scale is alpha over the root of the rank */
};

float lora_scale(struct lora_shape shape);

/* Zeroed, it is absent and may be closed. */
struct peft {
    char folder[PATH_MAX];
    char base[PATH_MAX]; /* a folder or a hub id */
    struct lora_shape shape;
    struct safetensors file;
    size_t claimed;
};

/* Whether `name` is a folder that holds an adapter and no model. */
bool peft_is_folder(const char *name);

/* Refuses whatever is more than plain LoRA. On failure too, it is to be closed. */
pare_status peft_open(struct peft *peft, const char *folder);
void peft_close(struct peft *peft);

/* The tensor `module`.weight. Its codes stay NULL if there is none. */
pare_status peft_factor(struct peft *peft, struct weights *factor, const char *module, size_t rows,
                        size_t columns);

/* Fails unless the factors that were asked for are all that the file holds. */
pare_status peft_check_claimed(const struct peft *peft);

/* Takes over `targets`, an array of module names or of their last parts. */
pare_status peft_write_config(const char *folder, const char *base, const char *revision,
                              struct lora_shape shape, json_t *targets);

#endif
