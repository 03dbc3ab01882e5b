"""The KL of each 4-bit format against llm-compressor's best recipe, in a file that is no larger."""

from collections.abc import Iterator

from bench.accuracy import Contest
from bench.context import Context
from bench.report import Row

NVFP4_LIMITS = {"default": 0.18, "best": 0.15}
OTHER_FORMATS = ["w4a16_nvfp4", "mxfp4", "int4_blockwise_weight_only"]
METHODS = ["gptq", "awq+gptq", "autoround"]


def measure(context: Context) -> Iterator[Row]:
    contest = Contest(context)
    for effort, limit in NVFP4_LIMITS.items():
        yield from contest.rows("nvfp4", effort, ["awq+gptq"])
        kl = contest.kl(contest.at_effort("nvfp4", effort))
        yield Row(f"nvfp4, {effort}", "KL", kl, limit, "a fixed limit", at_most=1)
    for qformat in OTHER_FORMATS:
        yield from contest.rows(qformat, "default", METHODS)
        yield from contest.rows(qformat, "best", METHODS, at_most=0.8)
