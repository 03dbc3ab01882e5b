"""NVFP4 at the default effort: speed against llm-compressor's best recipe, and memory.

The peer is too slow to repeat, so each side runs once.
"""

import time
from collections.abc import Iterator

from bench import process
from bench.accuracy import Contest
from bench.context import CALIBRATION_ROWS, ROW_TOKENS, Context
from bench.peers import llm_compressor
from bench.report import Row

METHOD = "awq+gptq"
MEMORY_LIMIT_MB = 600


def measure(context: Context) -> Iterator[Row]:
    contest = Contest(context)
    command = contest.command(context.scratch / "pare", "nvfp4")
    peak = process.peak_anonymous_bytes(command) / 1e6
    name = "default effort"
    yield Row(f"{name}, memory", "MB", peak, MEMORY_LIMIT_MB, "a fixed limit on RssAnon", at_most=1)

    start = time.perf_counter()
    process.run(command)
    ours = time.perf_counter() - start
    theirs = contest.run_peer(context.scratch / "peer", "nvfp4", METHOD)
    contest.peer("nvfp4", METHOD, context.scratch / "peer")  # saves the accuracy group this run

    tokens = CALIBRATION_ROWS * ROW_TOKENS
    against = f"{llm_compressor.NAME}, {METHOD}, {context.dtypes[0]}"
    details = {"seconds": {"pare": ours, "peer": theirs}}
    yield Row(
        name, "tokens/s", tokens / ours, tokens / theirs, against, at_least=8, details=details
    )
