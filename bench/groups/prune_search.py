"""Puzzle against the best even shape, at 75% of the parameters."""

from collections.abc import Iterator

from bench.context import Context
from bench.pruning import Pruner
from bench.report import Row

MOST_SECONDS = 20 * 60


def measure(context: Context) -> Iterator[Row]:
    pruner = Pruner(context)
    kl = {}
    for method in "minitron", "puzzle":
        output, seconds = pruner.timed(method, "--method", method, "--target-params", "75%")
        kl[method] = pruner.kl(output)
        yield Row(f"{method}, with its refit", "s", seconds, MOST_SECONDS, "the limit", at_most=1)
    yield Row("puzzle", "KL", kl["puzzle"], kl["minitron"], "pare's even shape", at_most=0.9)
