"""--target-bits against the rule of thumb, which widens the first and last blocks."""

import json
import math
from collections.abc import Iterator

from bench.accuracy import Contest
from bench.context import Context
from bench.report import Row

TARGET, NARROW, WIDE = 5, 4.5, 8


def measure(context: Context) -> Iterator[Row]:
    contest = Contest(context)
    blocks = json.loads((context.model / "config.json").read_text())["num_hidden_layers"]
    at_each_end = math.floor(blocks * (TARGET - NARROW) / (WIDE - NARROW) / 2)
    ends = [*range(at_each_end), *range(blocks - at_each_end, blocks)]
    # The rule's blocks stay dense where the bits would only pay for FP8, which is in its favour.
    rule = contest.ours("nvfp4", *(f"--exclude=model.layers.{block}.*" for block in ends))
    chosen = contest.ours("nvfp4", f"--target-bits={TARGET}")
    against = f"pare itself, with {at_each_end} blocks dense at each end"
    yield Row(f"{TARGET} bits", "KL", contest.kl(chosen), contest.kl(rule), against, at_most=1)
