"""--target-bits against the rule of thumb, which widens the first and last layers."""

import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from safetensors import safe_open

from bench.accuracy import Contest
from bench.context import Context
from bench.report import Row

TARGET, NARROW, WIDE = 5, 4.5, 8


def block_sizes(model: Path) -> Counter[tuple[int, str]]:
    """The weights of each attention and each MLP, by layer and name."""
    sizes: Counter[tuple[int, str]] = Counter()
    with safe_open(model / "model.safetensors", "numpy") as file:
        for name in list(file.keys()):
            if name.endswith("_proj.weight"):
                _, _, layer, block, *_ = name.split(".")
                sizes[int(layer), block] += math.prod(file.get_slice(name).get_shape())
    return sizes


def outermost(model: Path) -> Iterator[str]:
    """Globs for the blocks that the spare bits can widen, from both ends inward."""
    sizes = block_sizes(model)
    last = max(layer for layer, _ in sizes)
    spare = sizes.total() * (TARGET - NARROW) / (WIDE - NARROW)
    for layer, block in sorted(sizes, key=lambda key: (min(key[0], last - key[0]), -key[0])):
        if sizes[layer, block] <= spare:
            spare -= sizes[layer, block]
            yield f"model.layers.{layer}.{block}.*"


def measure(context: Context) -> Iterator[Row]:
    contest = Contest(context)
    widened = (f"--layer-qformat={glob}=fp8" for glob in outermost(context.model))
    rule = contest.kl(contest.ours("nvfp4", *widened, name="outermost"))
    chosen = contest.kl(contest.ours("nvfp4", f"--target-bits={TARGET}"))
    against = "pare itself, with the same bits spent on FP8 at both ends"
    yield Row(f"{TARGET} bits", "KL", chosen, rule, against, at_most=1)
