"""Packed calibration against one document a row, as padding gives, at equal rows."""

from collections.abc import Iterator

from bench.context import Context
from bench.pruning import MLP, Pruner
from bench.report import Row

JOBS = [
    ("prune", "mlp-plain", [*MLP, "--no-refit"]),
    ("prune", "mlp-default", MLP),
    ("quantize", "nvfp4", ["--qformat", "nvfp4"]),
]


def measure(context: Context) -> Iterator[Row]:
    pruner = Pruner(context)
    for command, name, options in JOBS:
        packed = pruner.kl(pruner.calibrate(command, name, *options))
        padded = pruner.kl(pruner.calibrate(command, f"{name}-padded", *options, "--no-pack"))
        yield Row(f"{command}, {name}", "KL", packed, padded, "pare with --no-pack")
