"""Accuracy after QAT, online QAD and offline QAD on 102,400 tokens of C4."""

from collections.abc import Iterator

from bench.context import Context
from bench.recovery import Recovery
from bench.report import Row

ROWS = 200


def measure(context: Context) -> Iterator[Row]:
    recovery = Recovery(context, "recovery", ["--samples", ROWS])
    yield from recovery.rows(["QAT", "online QAD", "offline QAD"], kl_left=0.68)
