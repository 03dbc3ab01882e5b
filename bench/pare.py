"""How the groups call pare and its benchmark programs."""

import json
from pathlib import Path
from typing import Any

from bench import process
from bench.context import CALIBRATION_ROWS, ROW_TOKENS, Context
from bench.errors import require

SCORED_WINDOWS = 32


def program(context: Context, name: str, *arguments: str | int | Path) -> Any:
    """Run a bench_* program, which takes the thread count last, and return its JSON."""
    return json.loads(process.run([_binary(context, name), *arguments, context.threads]))


def command(context: Context, *arguments: str | int | Path) -> process.Command:
    return [_binary(context, "pare"), *arguments, "--threads", context.threads, "--json", "--quiet"]


def run(context: Context, *arguments: str | int | Path) -> Any:
    return json.loads(process.run(command(context, *arguments)))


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
