"""Sampling from GRPO's FP8 weights, against sampling from BF16 ones."""

from collections.abc import Iterator
from functools import partial

from bench import pare
from bench.context import Context
from bench.race import Sample, race
from bench.report import Row

TOKENS = 64
BATCHES = [1, 8, 32]
RUNS = 2  # they are short, and so noisy


def measure(context: Context) -> Iterator[Row]:
    for batch in BATCHES:
        run = partial(decode, context, batch)
        outcome = race(
            {"fp8": partial(run, "fp8")}, run, [{"weights": "full"}], RUNS * context.repeats
        )
        yield Row(
            f"FP8 rollouts, batch {batch}",
            "tokens/s",
            pare=batch * TOKENS / outcome.ours["fp8"].seconds,
            peer=batch * TOKENS / outcome.peer.seconds,
            against="pare with BF16 weights",
            at_least=1,
            details={"seconds": outcome.seconds},
        )


def decode(context: Context, batch: int, weights: str) -> Sample:
    reply = pare.program(context, "bench_rollout", context.model, weights, batch, TOKENS)
    return Sample(batch * TOKENS / reply["tokens_per_second"])
