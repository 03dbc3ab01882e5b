#include "model/blocks/recurrent.h"

const struct recurrent_layout mamba_layout = {
    "norm",
    "mixer",
    {{"in_proj",
      {SIGNAL_GATES, SIGNAL_VALUES, SIGNAL_KEYS, SIGNAL_QUERIES, SIGNAL_STEPS},
      .signal_count = 5}},
    .convolved = {SIGNAL_VALUES, SIGNAL_KEYS, SIGNAL_QUERIES},
};

/* Qwen3-Next's. */
const struct recurrent_layout interleaved_delta_layout = {
    "input_layernorm",
    "linear_attn",
    {{"in_proj_qkvz",
      {SIGNAL_QUERIES, SIGNAL_KEYS, SIGNAL_VALUES, SIGNAL_GATES},
      .signal_count = 4},
     {"in_proj_ba", {SIGNAL_STRENGTHS, SIGNAL_STEPS}, 2, ROLE_DELICATE}},
    {SIGNAL_QUERIES, SIGNAL_KEYS, SIGNAL_VALUES},
    .is_by_group = true,
    .is_delta = true,
};

/* Qwen3.5's. */
const struct recurrent_layout split_delta_layout = {
    "input_layernorm",
    "linear_attn",
    {{"in_proj_qkv", {SIGNAL_QUERIES, SIGNAL_KEYS, SIGNAL_VALUES}, .signal_count = 3},
     {"in_proj_z", {SIGNAL_GATES}, .signal_count = 1},
     {"in_proj_b", {SIGNAL_STRENGTHS}, 1, ROLE_DELICATE},
     {"in_proj_a", {SIGNAL_STEPS}, 1, ROLE_DELICATE}},
    {SIGNAL_QUERIES, SIGNAL_KEYS, SIGNAL_VALUES},
    .is_delta = true,
};
