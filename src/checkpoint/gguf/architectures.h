/* The architectures of llama.cpp that pare reads and writes, and their names for tensors. */
#ifndef PARE_CHECKPOINT_GGUF_ARCHITECTURES_H
#define PARE_CHECKPOINT_GGUF_ARCHITECTURES_H

#include "base/error.h"

#define EMBEDDING_STEM "token_embd"
#define HEAD_STEM "output"
#define ROPE_FACTORS_STEM "rope_freqs"

/* What a tensor's rows are, where an architecture may hold them in another order. */
enum order {
    ORDER_KEPT,
    ORDER_ROTATED,
    ORDER_CONVOLVED, /* queries, keys, and then the channels of the value heads */
    ORDER_VALUES,
    ORDER_HEADS,
    ORDER_VALUE_COLUMNS, /* not its rows */
};

/* How a vector differs in the file. */
enum {
    FORM_GAINS = 1,      /* they count from 0, if the architecture's count from 1 */
    FORM_QUERIES = 2,    /* they make up for another scale of attention */
    FORM_RATES = 4,      /* logarithms become negative rates */
    FORM_COLUMN = 8,     /* each value is a row */
    FORM_GROUPS = 16,    /* each group is a row */
    FORM_TAPS = 32,      /* it has lost a dimension of 1 */
    FORM_ROUTER = 64,    /* it is a matrix */
    FORM_ONE_ROW = 128,  /* it was a matrix */
    FORM_OWN_PART = 256, /* both of its names are whole, and take no ".weight" or ".bias" */
};

/* A list ends with a NULL module. Within a layer, # stands for an expert's number. */
struct spelling {
    const char *module, *stem;
    unsigned form;
    enum order order;
};

enum mixer {
    ATTENTION_ALONE,
    SLIDING_TOO,
    MAMBA_TOO, /* and each layer has one block */
    DELTA_TOO,
};

struct architecture {
    const char *name;
    const char *family; /* the model_type that it is read as; NULL if that takes a look */
    const char *hugging_face_class;
    const char *layers;                            /* the module, with its dot */
    const struct spelling *ends, *within_layer[4]; /* of two that match, the first counts */
    enum mixer mixer;
    bool has_experts, offsets_gains;
    bool is_uneven; /* its sizes are lists, with an entry for each layer */
    /* It rotates neighbouring outputs of a head, where Hugging Face pairs the head's two halves. */
    bool interleaves;
    /* Value heads take the groups in turn, where in Hugging Face each group's lie together. */
    bool tiles;
    bool takes_rope_factors, takes_output_bias, takes_any_head_size;
    const char *unscaled; /* starts the stems whose tensor scales it ignores, in builds that are
                             still about */
};

/* Each fails with a message that lists the known ones. */
pare_status architecture_by_name(const struct architecture **found, const char *name,
                                 bool has_experts);
pare_status architecture_of_family(const struct architecture **found, const char *family,
                                   bool is_uneven, bool has_experts);

#endif
