"""How the groups call pare and its benchmark programs."""

import json
from pathlib import Path
from typing import Any

from bench import process
from bench.context import CALIBRATION_ROWS, ROW_TOKENS, Context
from bench.errors import require
from bench.race import Sample

SCORED_WINDOWS = 32


def program(context: Context, name: str, *arguments: str | int | Path) -> Any:
    """Run a bench_* program, which takes the thread count last, and return its JSON."""
    return json.loads(process.run([_binary(context, name), *arguments, context.threads]))


def command(context: Context, *arguments: str | int | Path) -> process.Command:
    return [_binary(context, "pare"), *arguments, "--threads", context.threads, "--json", "--quiet"]


def run(context: Context, *arguments: str | int | Path) -> Any:
    return json.loads(process.run(command(context, *arguments)))


def time_steps(training: process.Command) -> Sample:
    """The mean time of the steps after the first, which pays for fresh memory as a peer's does.

    The result is pare's reply. It must make at most 20 steps, so that it notes each.
    """
    talkative = [word for word in training if word != "--quiet"]
    printed, ends = process.run_noting(talkative, r"step \d+: (loss|reward) ")
    reply = json.loads(printed)
    require(len(ends) == reply["steps"] > 1, f"pare noted {len(ends)} of {reply['steps']} steps")
    return Sample((ends[-1] - ends[0]) / (len(ends) - 1), reply)


def score(context: Context, model: Path) -> Any:
    """Against the source, on WikiText-2's test set."""
    return run(
        context,
        *("eval", model, "--task", "ppl", "--data", context.wikitext, "--against", context.model),
        *("--seq-length", ROW_TOKENS, "--samples", SCORED_WINDOWS),
    )


def quantize_command(
    context: Context, qformat: str, output: Path, data: Path, rows: int = CALIBRATION_ROWS
) -> process.Command:
    return command(
        context,
        *("quantize", context.model, "-o", output, "--qformat", qformat, "--algorithm", "max"),
        *("--calib-data", data, "--calib-size", rows, "--seq-length", ROW_TOKENS),
        *("--no-verify", "--overwrite"),
    )


def quantized(context: Context, qformat: str) -> Path:
    """The model in this format. Never cached, so that it is the work of the binary under test."""
    output = context.scratch / qformat
    process.run(quantize_command(context, qformat, output, context.c4))
    return output


def _binary(context: Context, name: str) -> Path:
    path = context.build / name
    require(path.is_file(), f"{path} is missing; run `make bench`, or set PARE_BUILD")
    return path
