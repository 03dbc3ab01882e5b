"""NVFP4 by plain rounding: speed against llm-compressor, and memory as calibration grows."""

import statistics
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from safetensors import safe_open

from bench import documents, pare, process
from bench.context import CALIBRATION_ROWS, ROW_TOKENS, Context
from bench.errors import require
from bench.peers import llm_compressor
from bench.race import Sample, race, shortlist
from bench.report import Row

HEAT_ROWS = 8
MANY_ROWS = 10 * CALIBRATION_ROWS
MEMORY_LIMIT_MB = 400
FLAT = 1.1  # the growth in memory that still counts as none


def measure(context: Context) -> Iterator[Row]:
    yield speed(context)
    yield from memory(context)


def speed(context: Context) -> Row:
    data = context.scratch / "calibration.jsonl"
    rows = documents.write_one(context, data, CALIBRATION_ROWS)

    our_output, peer_output = context.scratch / "pare", context.scratch / "peer"
    command = pare.quantize_command(context, "nvfp4", our_output, data, len(rows))

    def ours() -> Sample:
        start = time.perf_counter()
        process.run(command)
        return Sample(time.perf_counter() - start)

    peer = partial(llm_compressor.quantize, context.model, peer_output)
    settings = shortlist(partial(peer, rows[:HEAT_ROWS]), llm_compressor.settings(context.dtypes))
    outcome = race({"quantize": ours}, partial(peer, rows), settings, context.repeats)
    check_agreement(our_output, peer_output)

    tokens = len(rows) * ROW_TOKENS
    return Row(
        f"quantize, {len(rows)} rows",
        "tokens/s",
        pare=tokens / outcome.ours["quantize"].seconds,
        peer=tokens / outcome.peer.seconds,
        against=f"{llm_compressor.NAME}, {outcome.setting}",
        at_least=5,
        details={"seconds": outcome.seconds},
    )


def memory(context: Context) -> Iterator[Row]:
    def peak_mb(rows: int) -> float:
        documents.joined(context, rows * ROW_TOKENS)  # a corpus that ran out would look flat
        command = pare.quantize_command(
            context, "nvfp4", context.scratch / "pare", context.c4, rows
        )
        return process.peak_anonymous_bytes(command) / 1e6

    few, many = peak_mb(CALIBRATION_ROWS), peak_mb(MANY_ROWS)
    for rows, peak in (CALIBRATION_ROWS, few), (MANY_ROWS, many):
        name = f"quantize, memory at {rows} rows"
        yield Row(name, "MB", peak, MEMORY_LIMIT_MB, "a fixed limit on RssAnon", at_most=1)
    against = f"pare itself, {MANY_ROWS} rows to {CALIBRATION_ROWS}"
    yield Row("quantize, memory growth", "MB", many, few, against, at_most=FLAT)


def check_agreement(ours: Path, theirs: Path) -> None:
    """The same layers, calibrated on the same rows, have the same input scales."""
    mine, inverses = scalars(ours, ".input_scale"), scalars(theirs, ".input_global_scale")
    require(
        mine.keys() == inverses.keys(),
        f"pare quantized {len(mine)} layers and llm-compressor {len(inverses)}, or different ones",
    )
    gap = statistics.median(abs(mine[layer] * inverses[layer] - 1) for layer in mine)
    require(gap < 0.02, f"input scales differ from llm-compressor's by {gap:.1%} in the median")


def scalars(checkpoint: Path, suffix: str) -> dict[str, float]:
    """The value of each layer's one-element tensor of this name."""
    found = {}
    for shard in checkpoint.glob("*.safetensors"):
        with safe_open(shard, "pt") as tensors:
            for name in tensors.offset_keys():
                if name.endswith(suffix):
                    found[name.removesuffix(suffix)] = tensors.get_tensor(name).item()
    return found
