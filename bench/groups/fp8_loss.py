"""The held-out loss after fine-tuning in each FP8 recipe, against that in full precision."""

from collections.abc import Iterator
from typing import Any

from bench import pare
from bench.context import Context, corpus
from bench.fp8_recipes import FULL, RECIPES
from bench.report import Row

STEPS = 200
ROW_TOKENS = 128
HELD_OUT_ROWS = 64


def measure(context: Context) -> Iterator[Row]:
    full = fine_tune(context, "full", [])
    for name, flags in RECIPES.items():
        scores = fine_tune(context, name, flags)
        yield Row(
            f"held-out loss, {name}",
            "nats",
            pare=scores[-1]["loss"],
            peer=full[-1]["loss"],
            against=FULL,
            at_most=1.01,
            details={"scores": scores, "full": full},
        )


def fine_tune(context: Context, name: str, flags: list[str]) -> Any:
    """Held-out rows are scored without FP8, as the output holds the weights."""
    return pare.run(
        context,
        *("train", context.model, "-o", context.kept / f"fp8-loss-{name}"),
        *flags,
        *("--data", corpus("chat/dolly_dev.jsonl"), "--seq-length", ROW_TOKENS),
        *("--steps", STEPS, "--eval-every", STEPS, "--eval-samples", HELD_OUT_ROWS),
        *("--batch-size", 1, "--keep", "last"),
    )["held_out"]
