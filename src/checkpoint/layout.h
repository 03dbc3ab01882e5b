/* The ways in which files hold a model, and which of them suits a model and a runtime. */
#ifndef PARE_CHECKPOINT_LAYOUT_H
#define PARE_CHECKPOINT_LAYOUT_H

#include "checkpoint/stored_linear.h"
#include "pare/context.h"

enum layout {
    LAYOUT_DENSE,
    LAYOUT_MODELOPT,
    LAYOUT_COMPRESSED_TENSORS,
    LAYOUT_GGUF,
};

const char *layout_name(enum layout layout);

/* What the user asked for, by name. At most one is set. */
struct layout_wish {
    const char *to, *runtime;
    bool lacks_gguf;               /* the model's family has no such form, so none is suggested */
    bool is_uneven, has_odd_heads; /* either rules out the servers */
};

/* Refuses what can be refused without a model. */
pare_status layout_check_wish(struct layout_wish wish);

bool layout_wish_is_gguf(struct layout_wish wish);

/* Only the layers' names, shapes and formats count. Without a wish, it is a layout that
 * holds them unchanged, and that a runtime serves if there is one. Tells of whatever the choice
 * loses, or fails and says what would serve. */
pare_status layout_choose(enum layout *layout, struct layout_wish wish,
                          const struct stored_linear *layers, size_t count,
                          const pare_reporter *reporter);

/* Fails, and says what would serve, unless a layout of folders holds the layers unchanged. */
pare_status layout_check_layers(enum layout layout, const struct stored_linear *layers,
                                size_t count);

/* Warns of an output that is named as if it were a GGUF file. */
void layout_check_name(enum layout layout, const char *output, const pare_reporter *reporter);

/* Whether any of them has quantized weights, or a quantized cache. */
bool any_quantized(const struct stored_linear *layers, size_t count);

/* Of a layer's codes and scales, in the files. */
uint64_t layout_layer_bytes(enum layout layout, const struct stored_linear *layer);

#endif
