"""A step of NVFP4 distillation: online against PyTorch's simulation, and offline against online."""

from collections.abc import Iterator
from functools import partial

from bench import pare, process
from bench.context import Context
from bench.peers import simulated_qad
from bench.race import grid, race
from bench.report import Row
from bench.steps import BATCH, LR, Steps, check_agreement, tokens_per_second

STEPS = 2
EVERYTHING = ("--trainable", "*")  # as the peer does; by default QAD spares the embedding
CALIBRATION_ROWS = 8  # the scales do not bear on the speed
SETTINGS = grid(attention=["sdpa"], micro_batch=[1, BATCH])
# The two sides flip different roundings of the inputs, and the loss measures nothing else.
TOLERANCE = 0.1


def measure(context: Context) -> Iterator[Row]:
    steps = Steps.prepare(context, STEPS)
    student, cache = context.scratch / "nvfp4", context.scratch / "logits"
    process.run(pare.quantize_command(context, "nvfp4", student, context.c4, CALIBRATION_ROWS))
    process.run(pare.command(context, "logits", context.model, "-o", cache, *steps.data_flags))

    peer = simulated_qad.Trainer(context.model, student, steps.rows, BATCH, LR, context.has_bf16)
    peer.step(**SETTINGS[0])  # makes the optimizer's state, and compiles the rounding
    ours = {
        "online": partial(steps.run, student, *EVERYTHING, "--teacher", context.model),
        "offline": partial(steps.run, student, *EVERYTHING, "--logits", cache),
    }
    outcome = race(ours, peer.step, SETTINGS, context.repeats)
    online, offline = outcome.ours["online"], outcome.ours["offline"]
    check_agreement(online.result["losses"], peer.losses, TOLERANCE)

    precision = "BF16 autocast" if context.has_bf16 else "FP32"
    yield Row(
        "qad, an online step",
        "tokens/s",
        pare=tokens_per_second(online),
        peer=tokens_per_second(outcome.peer),
        against=f"{simulated_qad.NAME}, {precision}, {outcome.setting}",
        at_least=4,
        details={"pare": online.result, "peer": peer.losses, "seconds": outcome.seconds},
    )
    yield Row(
        "qad, an offline step",
        "tokens/s",
        pare=tokens_per_second(offline),
        peer=tokens_per_second(online),
        against="pare itself, online",
        at_least=1.2,
        details={"pare": offline.result},
    )
