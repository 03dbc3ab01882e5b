"""Llama with sizes of its own in each layer, as `block_configs` in config.json gives them.

Written by pare. Load the folder with `trust_remote_code=True`.
"""

import contextlib
import copy
from typing import Any

import torch
from transformers import LlamaConfig, LlamaForCausalLM

# Where transformers renames or stacks this family's tensors, it must do so here too.
with contextlib.suppress(ImportError):
    from transformers import conversion_mapping

    if conversions := conversion_mapping.get_checkpoint_conversion_mapping("llama"):
        conversion_mapping.register_checkpoint_conversion_mapping(
            "uneven_llama", conversions, overwrite=True
        )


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


class Zeros(torch.nn.Module):  # type: ignore[misc]
    def forward(self, hidden_states: torch.Tensor, **_: Any) -> torch.Tensor:
        return torch.zeros_like(hidden_states)


def remove(layer: torch.nn.Module, section: str, index: int) -> None:
    """Takes a block out of a layer, with its norms."""
    if section == "attention":
        layer.self_attn = NoAttention(index)
    else:
        setattr(layer, "linear_attn" if section == "linear_attention" else "mlp", Zeros())
    norms = ["input", "post_attention", "pre_feedforward", "post_feedforward"]
    norms = [name for name in norms if hasattr(layer, f"{name}_layernorm")]
    half = len(norms) // 2
    for name in norms[:half] if section.endswith("attention") else norms[half:]:
        setattr(layer, f"{name}_layernorm", torch.nn.Identity())


def with_sizes(layer: torch.nn.Module, config: LlamaConfig, index: int) -> torch.nn.Module:
    sections = {name: sizes for name, sizes in config.block_configs[index].items() if sizes}
    own = copy.copy(config)
    for sizes in sections.values():
        for key, size in sizes.items():
            if size and key not in ("no_op", "weights_precision"):
                setattr(own, key, size)
    layer = type(layer)(own, index)
    for module in layer.modules():
        if hasattr(module, "config"):
            module.config = config  # which chooses the kernels
    for name, sizes in sections.items():
        if sizes.get("no_op"):
            remove(layer, name, index)
    return layer


class UnevenLlamaForCausalLM(LlamaForCausalLM):  # type: ignore[misc]
    config_class = UnevenLlamaConfig

    def __init__(self, config: UnevenLlamaConfig) -> None:
        super().__init__(config)
        for index, layer in enumerate(self.model.layers):
            self.model.layers[index] = with_sizes(layer, config, index)
        self.post_init()
