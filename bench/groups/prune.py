"""The refit against plain Minitron, along each axis."""

import json
from collections.abc import Iterator

from bench.context import Context
from bench.pruning import MLP, PLAIN, Pruner
from bench.report import Row

MLP_TARGETS = {"default": 0.70, "best": 0.60}
CUTS = [
    ("hidden_size", 512, ["default"]),
    ("num_attention_heads", 6, ["default"]),
    ("num_hidden_layers", 24, ["default", "best"]),  # where least squares alone helps least
]


def measure(context: Context) -> Iterator[Row]:
    pruner = Pruner(context)
    plain = pruner.kl(pruner.pruned("mlp-plain", *MLP, "--no-refit"))
    for effort, target in MLP_TARGETS.items():
        kl = pruner.kl(pruner.pruned(f"mlp-{effort}", *MLP, "--effort", effort))
        yield Row(
            f"intermediate_size 1024, {effort}", "KL", kl, plain, PLAIN, at_most=target / plain
        )
    for key, size, efforts in CUTS:
        shape = ["--shape", json.dumps({key: size})]
        plain = pruner.kl(pruner.pruned(f"{key}-plain", *shape, "--no-refit"))
        for effort in efforts:
            kl = pruner.kl(pruner.pruned(f"{key}-{effort}", *shape, "--effort", effort))
            yield Row(f"{key} {size}, {effort}", "KL", kl, plain, PLAIN, at_most=0.75)
