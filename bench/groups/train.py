"""A training step of the dense model, all parameters: speed against PyTorch, and memory."""

from collections.abc import Iterator
from functools import partial

from bench import process
from bench.context import Context
from bench.peers import pytorch_training
from bench.race import grid, race
from bench.report import Row
from bench.steps import BATCH, LR, Steps, check_agreement, tokens_per_second

STEPS = 2
MEMORY_LIMIT_MB = 3500
SETTINGS = grid(attention=["sdpa", "eager"], micro_batch=[1, BATCH])


def measure(context: Context) -> Iterator[Row]:
    steps = Steps.prepare(context, STEPS)
    yield speed(context, steps)
    peak = process.peak_anonymous_bytes(steps.command(context.model)) / 1e6
    yield Row("train, memory", "MB", peak, MEMORY_LIMIT_MB, "a fixed limit on RssAnon", at_most=1)


def speed(context: Context, steps: Steps) -> Row:
    peer = pytorch_training.Trainer(context.model, steps.rows, BATCH, LR, context.has_bf16)
    peer.step(**SETTINGS[0])  # makes the optimizer's state, and has oneDNN compile its kernels
    ours = {"train": partial(steps.run, context.model)}
    outcome = race(ours, peer.step, SETTINGS, context.repeats)
    mine = outcome.ours["train"]
    check_agreement(mine.result["losses"], peer.losses, 0.02 if context.has_bf16 else 0.001)

    precision = "BF16 autocast" if context.has_bf16 else "FP32"
    return Row(
        "train, a step",
        "tokens/s",
        pare=tokens_per_second(mine),
        peer=tokens_per_second(outcome.peer),
        against=f"{pytorch_training.NAME}, {precision}, {outcome.setting}",
        at_least=1.8 if context.has_bf16 else 1.3,
        details={"pare": mine.result, "peer": peer.losses, "seconds": outcome.seconds},
    )
