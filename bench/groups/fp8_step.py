"""The time of a training step in each FP8 recipe, against that in full precision."""

from collections.abc import Iterator
from functools import partial

from bench.context import Context
from bench.fp8_recipes import FULL, RECIPES
from bench.race import race
from bench.report import Row
from bench.steps import Steps

STEPS = 2


def measure(context: Context) -> Iterator[Row]:
    run = partial(Steps.prepare(context, STEPS).run, context.model)
    ours = {name: partial(run, *flags) for name, flags in RECIPES.items()}
    outcome = race(ours, run, [{}], context.repeats)
    for name, step in outcome.ours.items():
        yield Row(
            f"FP8 step, {name}",
            "s",
            pare=step.seconds,
            peer=outcome.peer.seconds,
            against=FULL,
            at_most=1.3,
            details={"seconds": outcome.seconds[name]},
        )
