"""A GRPO step without a KL penalty, which is TRL's default, against its GRPOTrainer."""

import json
import shutil
from collections.abc import Iterator
from functools import partial
from statistics import mean

from bench import pare, sums
from bench.context import Context
from bench.errors import require
from bench.peers import trl_grpo
from bench.race import Sample, grid, race
from bench.report import Row

STEPS = 2
# The completions stay as long as they began. Rewards differ within every group, so that pare can
# skip no backward pass.
LR = 1e-7
REWARD = "awk '{print NR % 3}'"


def measure(context: Context) -> Iterator[Row]:
    lines = (sums.write(context) / "train.jsonl").read_text().splitlines(keepends=True)
    lines = lines[:: len(lines) // (STEPS * sums.PROMPTS)][: STEPS * sums.PROMPTS]
    data = context.scratch / "questions.jsonl"
    data.write_text("".join(lines))

    def ours() -> Sample:
        shutil.rmtree(output := context.scratch / "policy", ignore_errors=True)
        command = pare.command(
            context,
            *("grpo", context.model, "-o", output, "--data", data, "--reward", REWARD, "--no-eval"),
            *("--batch-size", sums.PROMPTS, "--group-size", sums.GROUP),
            *("--max-tokens", sums.TOKENS),
            *("--lr", str(LR), "--kl-penalty", 0),
        )
        step = pare.time_steps(command)
        return Sample(step.seconds, mean(step.result["lengths"]))

    questions = [json.loads(line)["question"] for line in lines]
    peer = partial(trl_grpo.steps, context.model, questions, LR, context.has_bf16, context.scratch)
    settings = grid(dtype=context.dtypes, micro_batch=[8, 32])
    outcome = race({"grpo": ours}, peer, settings, context.repeats)
    mine = outcome.ours["grpo"]
    require(
        abs(mine.result / outcome.peer.result - 1) < 0.15,
        f"completions have {mine.result} tokens in pare, and {outcome.peer.result} in TRL",
    )
    yield Row(
        "GRPO, a step",
        "steps/min",
        pare=60 / mine.seconds,
        peer=60 / outcome.peer.seconds,
        against=f"{trl_grpo.NAME}, {outcome.setting}",
        at_least=6,
        details={"seconds": outcome.seconds, "lengths": [mine.result, outcome.peer.result]},
    )
