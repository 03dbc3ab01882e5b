"""ggml's formats against llama-quantize with an importance matrix."""

from collections.abc import Iterator

from bench.accuracy import Contest
from bench.context import Context
from bench.gguf_accuracy import GgufContest
from bench.report import Row


def measure(context: Context) -> Iterator[Row]:
    contest = GgufContest(Contest(context))
    for qformat in "q4_0", "q4_k_m":
        yield from contest.rows(qformat, "default")
