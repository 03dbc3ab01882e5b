"""Llama with sizes of its own in each layer, as `block_configs` in config.json gives them.

Written by pare. Load the folder with `trust_remote_code=True`.
"""

import copy
from typing import Any

import torch
from transformers import LlamaConfig, LlamaForCausalLM


class UnevenLlamaConfig(LlamaConfig):  # type: ignore[misc]
    model_type = "uneven_llama"


class NoAttention(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, index: int) -> None:
        super().__init__()
        self.index = index

    def forward(
        self, hidden_states: torch.Tensor, past_key_values: Any = None, **_: Any
    ) -> tuple[torch.Tensor, None]:
        if past_key_values is not None:
            # The cache asks its layers how many tokens it has seen.
            blank = hidden_states.new_zeros(len(hidden_states), 1, hidden_states.shape[1], 1)
            past_key_values.update(blank, blank, self.index)
        return torch.zeros_like(hidden_states), None


class NoMlp(torch.nn.Module):  # type: ignore[misc]
    def forward(self, hidden_states: torch.Tensor) -> torch.Tensor:
        return torch.zeros_like(hidden_states)


def with_sizes(config: LlamaConfig, sizes: dict[str, Any]) -> LlamaConfig:
    own = copy.copy(config)
    for key in "num_attention_heads", "num_key_value_heads", "intermediate_size":
        setattr(own, key, sizes.get(key) or getattr(config, key))
    return own


class UnevenLlamaForCausalLM(LlamaForCausalLM):  # type: ignore[misc]
    config_class = UnevenLlamaConfig

    def __init__(self, config: UnevenLlamaConfig) -> None:
        super().__init__(config)
        for index, layer in enumerate(self.model.layers):
            attention = config.block_configs[index].get("attention") or {}
            ffn = config.block_configs[index].get("ffn") or {}
            if attention.get("no_op"):
                layer.input_layernorm = torch.nn.Identity()
                layer.self_attn = NoAttention(index)
            else:
                layer.self_attn = type(layer.self_attn)(with_sizes(config, attention), index)
                layer.self_attn.config = config  # which chooses the attention kernel
            if ffn.get("no_op"):
                layer.post_attention_layernorm = torch.nn.Identity()
                layer.mlp = NoMlp()
            else:
                layer.mlp = type(layer.mlp)(with_sizes(config, ffn))
        self.post_init()
