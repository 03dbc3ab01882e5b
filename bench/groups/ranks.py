"""A training step on several ranks of one thread each, against one process of one thread."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from bench import process
from bench.context import Context
from bench.race import race
from bench.report import Row
from bench.steps import Steps, check_agreement, tokens_per_second

STEPS = 3
BACKENDS = ["ddp", "zero1", "fsdp"]
ALONE = "pare in one process"
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe"]


def measure(context: Context) -> Iterator[Row]:
    alone = Steps.prepare(replace(context, threads=1), STEPS)
    two = replace(alone, launcher=[*MPIRUN, "-n", 2])
    ours = {name: partial(two.run, context.model, "--backend", name) for name in BACKENDS}
    outcome = race(ours, partial(alone.run, context.model), [{}], context.repeats)
    for name, step in outcome.ours.items():
        check_agreement(step.result["losses"], outcome.peer.result["losses"], 1e-3)
        yield Row(
            f"two ranks, {name}",
            "tokens/s",
            pare=tokens_per_second(step),
            peer=tokens_per_second(outcome.peer),
            against=ALONE,
            at_least=1.8,
            details={"seconds": outcome.seconds[name], "sent_bytes": step.result["sent_bytes"]},
        )
    yield memory(alone)


def memory(alone: Steps) -> Row:
    """Of whole processes. Short rows keep activations and logits, which are not shared, small."""
    short = ["--seq-length", "16", "--backend", "fsdp"]
    four = replace(alone, launcher=[*MPIRUN, "-n", 4])
    model = alone.context.model
    return Row(
        "one of four ranks, fsdp",
        "MB",
        pare=process.peak_anonymous_bytes(four.command(model, *short), of_children=True) / 1e6,
        peer=process.peak_anonymous_bytes(alone.command(model, *short)) / 1e6,
        against=ALONE,
        at_most=0.35,
    )
