"""5-shot MMLU against lm-evaluation-harness, on the same questions."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench import pare, process
from bench.context import Context, corpus
from bench.errors import require
from bench.peers import hf_transformers, lm_harness
from bench.race import Sample, race, shortlist
from bench.report import Row

# One whole subject, of 100 questions. Computing its shots once leaves 1 token in 6.6, which is
# close to the 1 in 6.4 of all 14,042 questions.
SUBJECT = "us_foreign_policy"
SHOTS = 5
HEAT_QUESTIONS = 4

# The mean gap between the two sides' log-likelihoods, in nats. BF16 logits move in steps of 1/8.
LARGEST_GAP = {"float32": 0.001, "bfloat16": 0.2}


def measure(context: Context) -> Iterator[Row]:
    data = corpus(f"mmlu/test/{SUBJECT}_test.csv")
    peer = partial(lm_harness.mmlu, context.model, data, SHOTS)
    # A run of the peer takes a minute, so only the winner of the heats goes on.
    settings = shortlist(partial(peer, HEAT_QUESTIONS), hf_transformers.settings(context.dtypes))
    ours = {"dense": partial(score, context, data)}
    outcome = race(ours, partial(peer, None), settings[:1], context.repeats)

    mine, theirs = outcome.ours["dense"], outcome.peer
    gap = mean_gap(mine.result, theirs.result)
    require(
        gap <= LARGEST_GAP[context.dtypes[0]],
        f"the log-likelihoods of pare and the harness differ by {gap:.3g} on average",
    )
    yield Row(
        f"MMLU, {SHOTS}-shot",
        "questions/s",
        pare=len(mine.result) / mine.seconds,
        peer=len(theirs.result) / theirs.seconds,
        against=f"{lm_harness.NAME}, {outcome.setting}",
        at_least=5.0,
        details={"subject": SUBJECT, "mean_gap": gap, "seconds": outcome.seconds},
    )


def score(context: Context, data: Path) -> Sample:
    command = pare.command(
        context,
        *("eval", context.model, "--task", "mmlu", "--data", data),
        *("--shots", SHOTS, "--per-question"),
    )
    reply = json.loads(process.run(command))
    return Sample(reply["seconds"], [answer["log_likelihoods"] for answer in reply["questions"]])


def mean_gap(mine: list[list[float]], theirs: list[list[float]]) -> float:
    require(len(mine) == len(theirs), f"pare asked {len(mine)} questions, the peer {len(theirs)}")
    gaps = [
        abs(a - b)
        for ours, others in zip(mine, theirs, strict=True)
        for a, b in zip(ours, others, strict=True)
    ]
    return sum(gaps) / len(gaps)
