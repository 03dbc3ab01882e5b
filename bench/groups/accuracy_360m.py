"""The defaults on a larger model than the one they were chosen on."""

from collections.abc import Iterator
from dataclasses import replace

from bench.accuracy import Contest
from bench.context import LARGER_MODEL, Context
from bench.gguf_accuracy import GgufContest
from bench.report import Row


def measure(context: Context) -> Iterator[Row]:
    contest = Contest(replace(context, model_name=LARGER_MODEL))
    ours, plain = contest.at_effort("nvfp4", "default"), contest.ours("nvfp4", "--algorithm", "max")
    rows = [
        Row("nvfp4, default", "KL", contest.kl(ours), contest.kl(plain), "plain rounding"),
        *GgufContest(contest).rows("q4_0", "default"),
    ]
    return (replace(row, name=f"360M, {row.name}") for row in rows)
