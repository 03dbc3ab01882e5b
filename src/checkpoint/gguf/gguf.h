/* GGUF, llama.cpp's one file of weights, settings and tokenizer. docs/gguf.md describes it. */
#ifndef PARE_CHECKPOINT_GGUF_GGUF_H
#define PARE_CHECKPOINT_GGUF_GGUF_H

#include "checkpoint/writer.h"
#include "text/tokenizer.h"

#define GGUF_FILE "model.gguf"

/* Fails if GGUF cannot hold a layer's codes and scales exactly, and tells of whatever else is lost.
 * The layers need no codes. */
pare_status gguf_check_layers(const struct stored_linear *layers, size_t count,
                              const pare_reporter *reporter);

/* Of a layer's blocks and scales. One that GGUF cannot hold counts as it is in memory. */
uint64_t gguf_layer_bytes(const struct stored_linear *layer);

struct gguf_rope {
    const char *type; /* as config.json names it */
    double theta, factor;
    size_t original_context;
    bool is_tuned; /* YaRN, with other settings than those three */
    const float *frequencies;
};

/* 0 for a block that the layer lacks. */
struct gguf_layer {
    size_t heads, kv_heads, inner;
    bool is_recurrent, is_sparse, slides;
};

struct gguf_experts {
    size_t count, picks, inner, shared_inner, groups, picked_groups;
    float scale;
    bool normalizes;
};

struct gguf_recurrence {
    size_t heads, groups, key_size, value_size, taps;
    float least_step;
    bool bias, convolution_bias;
};

struct gguf_vector {
    const char *module, *part;
    struct weights values;
};

/* What a file's keys say of a model. */
struct gguf_model {
    const char *family;
    size_t layers, width, vocabulary, context, head_size, rotated;
    const struct gguf_layer *sizes; /* of each layer */
    bool is_uneven;
    size_t window; /* the shortest; 0 for none */
    float epsilon, attention_scale;
    bool qkv_bias, output_bias, mlp_bias;
    bool has_own_activation;             /* another than its family's usual one */
    struct gguf_rope rope, sliding_rope; /* without a type if no layer has them */
    bool rotations_differ;
    struct gguf_experts experts;
    struct gguf_recurrence recurrence;
    const struct gguf_vector *vectors;
    size_t vector_count;
    /* A source that is GGUF itself passes its keys on, and needs none of these. */
    const struct tokenizer *tokenizer;
    int32_t bos;
    const struct tokens *stops; /* EOS first */
};

/* Fails where llama.cpp would compute otherwise than the model. Needs no vectors or tokenizer. */
pare_status gguf_check_model(const struct gguf_model *model);

/* As folder_writer_open. `model` need not outlive the call. */
pare_status gguf_writer_open(struct checkpoint_writer **opened, const struct checkpoint_plan *plan,
                             const struct gguf_model *model);

/* Gives a checkpoint its config and its tensors, under Hugging Face's names. Only gguf_read_linear
 * gives a matrix in Hugging Face's order of rows. */
pare_status gguf_open(struct checkpoint *checkpoint, const char *path);
void gguf_close(struct gguf_source *source); /* accepts NULL */
/* Of all tensors, also the scales that the checkpoint does not list. */
uint64_t gguf_hash(const struct gguf_source *source);
pare_status gguf_read_linear(struct checkpoint *checkpoint, struct stored_linear *linear);

struct gguf_companions {
    char path[PATH_MAX];
    char replacement[PATH_MAX]; /* a tokenizer.json, in place of the file's own; may be empty */
};

pare_status gguf_open_tokenizer(struct tokenizer **tokenizer, const struct gguf_companions *source,
                                int threads);

/* Writes the file's tokenizer, chat template and stop ids as a Hugging Face folder holds them. */
pare_status gguf_write_companions(const char *folder, const struct gguf_companions *source);

#endif
