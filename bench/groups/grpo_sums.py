"""What recipes/grpo_sums.yaml learns, in full precision and with FP8 training and rollouts."""

from collections.abc import Iterator
from statistics import mean
from typing import Any

from bench import pare, sums
from bench.context import Context
from bench.report import Row

SEEDS = [1, 2, 3]
WANTED = 0.7
FP8_GAP = 0.05
PROBABILITY_ERROR = 1.1


def measure(context: Context) -> Iterator[Row]:
    full = [learn(context, seed, "full") for seed in SEEDS]
    narrow = [learn(context, seed, "fp8", "fp8=e4m3") for seed in SEEDS]
    yield Row(
        "unseen sums, full precision",
        "accuracy",
        pare=accuracy(full),
        peer=WANTED,
        against="a fixed target",
        at_least=1,
        details={"scores": [run["held_out"] for run in full]},
    )
    yield Row(
        "unseen sums, FP8",
        "accuracy",
        pare=accuracy(narrow),
        peer=accuracy(full),
        against=f"pare in full precision, within {FP8_GAP}",
        at_least=round(1 - FP8_GAP / accuracy(full), 3),
        details={"scores": [run["held_out"] for run in narrow]},
    )
    worst = max(max(run["token_mult_prob_error"]) for run in narrow)
    yield Row("token_mult_prob_error, FP8", "", worst, PROBABILITY_ERROR, "a limit", at_most=1)


def accuracy(runs: list[Any]) -> float:
    return float(mean(run["held_out"][-1]["reward"] for run in runs))


def learn(context: Context, seed: int, rollout: str, *overrides: str) -> Any:
    run = pare.run(
        context,
        *("run", sums.RECIPES / "grpo_sums.yaml", f"model={context.model}", f"rollout={rollout}"),
        *overrides,
        *("--seed", seed, "-o", context.kept / f"sums-{rollout}-{seed}"),
    )
    return run["stages"][-1]["result"]
