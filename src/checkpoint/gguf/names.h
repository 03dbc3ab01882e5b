/* How llama.cpp names and arranges what Hugging Face's models hold. A stem is a tensor's name
 * without its part, such as blk.0.attn_q. */
#ifndef PARE_CHECKPOINT_GGUF_NAMES_H
#define PARE_CHECKPOINT_GGUF_NAMES_H

#include "checkpoint/gguf/file.h"

#define EMBEDDING_STEM "token_embd"
#define HEAD_STEM "output"
#define ROPE_FACTORS_STEM "rope_freqs"

struct architecture {
    const char *name;   /* also the model_type that it is read as, unless it is uneven */
    const char *prefix; /* of its keys */
    const char *hugging_face_class;
    bool is_uneven; /* its sizes are lists, with an entry for each layer */
    /* It rotates neighbouring outputs of a head, where Hugging Face pairs the head's two halves. */
    bool interleaves;
    bool takes_rope_factors, takes_output_bias, takes_any_head_size;
    bool drops_mlp_scales; /* in builds that are still about */
};

/* Each fails with a message that lists the known ones. */
pare_status architecture_by_name(const struct architecture **found, const char *name);
pare_status architecture_of_family(const struct architecture **found, const char *family,
                                   bool is_uneven);

struct tensor_name {
    char text[GGUF_NAME_MAX];
};

/* Both give an empty name for what llama.cpp has no place for. */
struct tensor_name stem_of_module(const char *module);
struct tensor_name module_of_stem(const char *stem);

/* The size of the heads whose rows the file interleaves; 0 if it keeps the tensor's order. */
size_t interleaved_heads(const struct architecture *architecture, const char *stem,
                         size_t head_size);

/* Where the file keeps a row, by the result of the above. */
static inline size_t row_in_file(size_t row, size_t head_size) {
    if (!head_size)
        return row;
    size_t within = row % head_size, half = head_size / 2;
    return row - within + within % half * 2 + within / half;
}

#endif
