"""One block's matrix products, against whichever dense library is fastest on each shape."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench import pare
from bench.context import ROW_TOKENS, Context
from bench.peers import dense_libraries
from bench.race import Outcome, Sample, race
from bench.report import Row


def measure(context: Context) -> Iterator[Row]:
    targets = {"nvfp4": 1.2 if context.has_bf16 else 1.8, "dense": None}
    shapes = block_shapes(context.model)
    outcomes = [race_shape(context, *shape) for shape in shapes]

    block_gflop = sum(gflop(*shape) for shape in shapes)
    versions = ", ".join(" ".join(pair) for pair in dense_libraries.versions().items())
    details = {
        f"{inputs}x{outputs}": {"setting": outcome.setting, "seconds": outcome.seconds}
        for (inputs, outputs), outcome in zip(shapes, outcomes, strict=True)
    }
    for kind, target in targets.items():
        yield Row(
            f"product, {kind}",
            "GFLOP/s",
            pare=block_gflop / sum(outcome.ours[kind].seconds for outcome in outcomes),
            peer=block_gflop / sum(outcome.peer.seconds for outcome in outcomes),
            against=f"best of {versions}",
            at_least=target,
            details=details,
        )


def race_shape(context: Context, inputs: int, outputs: int) -> Outcome:
    def ours(kind: str) -> Sample:
        reply = pare.program(context, "bench_product", ROW_TOKENS, inputs, outputs)
        return Sample(gflop(inputs, outputs) / reply[f"{kind}_gflops"])

    return race(
        {kind: partial(ours, kind) for kind in ("nvfp4", "dense")},
        partial(dense_libraries.multiply, ROW_TOKENS, inputs, outputs),
        dense_libraries.settings(context.dtypes),
        context.repeats,
    )


def block_shapes(model: Path) -> list[tuple[int, int]]:
    """Inputs and outputs of q/k/v, the attention's output, gate/up and down."""
    config = json.loads((model / "config.json").read_text())
    width, inner = config["hidden_size"], config["intermediate_size"]
    keys = width // config["num_attention_heads"] * config["num_key_value_heads"]
    return [(width, width + 2 * keys), (width, width), (width, 2 * inner), (inner, width)]


def gflop(inputs: int, outputs: int) -> float:
    return 2 * ROW_TOKENS * inputs * outputs / 1e9
