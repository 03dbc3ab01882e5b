"""Layouts of several ranks, and small models that they divide."""

import functools
import re

import torch

from reference import families, models, trainer
from reference.ranks import on_ranks

HEADS = {"num_attention_heads": 4, "intermediate_size": 54}
MODELS = {
    "gemma": ("even gemma3", {}),
    "hybrid": (
        "nemotron_h with options",
        HEADS | {"mamba_num_heads": 4, "n_routed_experts": 8, "n_group": 2, "topk_group": 1},
    ),
    "even hybrid": ("even nemotron_h", {"n_routed_experts": 4}),
    "delta": ("qwen3_next", HEADS | {"num_experts": 4, "linear_num_value_heads": 4}),
    "wide": ("even gemma3", {"head_dim": 128, "intermediate_size": 256}),  # for FP8's blocks
    "split delta": ("even qwen3_5", {}),
}
# With biases, a tied head, and a vocabulary that no layout divides.
DENSE = {"family": "qwen2", "num_hidden_layers": 5, "intermediate_size": 192, "vocab_size": 385}
DENSE |= {"num_attention_heads": 8, "num_key_value_heads": 4, "tie_word_embeddings": True}


def divisible_models(tmp_path_factory):
    """Gives the folder of "dense", or of one of MODELS."""

    @functools.cache
    def folder(kind):
        parent = tmp_path_factory.mktemp("divisible")
        if kind != "dense":
            return families.write(parent, MODELS[kind][0], **MODELS[kind][1])
        written = models.write(parent / "model", dtypes=[torch.float32], **DENSE)
        (written / "chat_template.jinja").write_text(trainer.TEMPLATE)
        return written

    return folder


def under(layout, runner):
    """For "4: tp2 fsdp", the Trainer or Coach on four ranks, and those flags."""
    count, axes = layout.split(":")
    flags = {name: int(size) for name, size in re.findall(r"([a-z_]*[tcpe]p)(\d+)", axes)}
    if backend := re.search(r"ddp|zero1|fsdp", axes):
        flags["backend"] = backend[0]
    return on_ranks(runner, int(count)), flags
