"""What the groups that time training steps share."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from bench import documents, pare, process
from bench.context import ROW_TOKENS, Context
from bench.errors import require
from bench.race import Sample

BATCH = 4
LR = 1e-4


@dataclass(frozen=True)
class Steps:
    """A few steps' worth of C4, as a file for pare and as the same rows for the peer."""

    context: Context
    data: Path
    rows: list[list[int]]
    launcher: process.Command = ()

    @classmethod
    def prepare(cls, context: Context, count: int) -> "Steps":
        data = context.scratch / "steps.jsonl"
        return cls(context, data, documents.write_one(context, data, count * BATCH))

    @property
    def data_flags(self) -> process.Command:
        size: process.Command = ["--seq-length", ROW_TOKENS, "--samples", len(self.rows)]
        return ["--data", self.data, *size, "--no-eval"]

    def command(self, model: Path, *flags: str | Path) -> process.Command:
        """For one run: repeated on the same output, it would find its work done."""
        output = self.context.scratch / "trained"
        shutil.rmtree(output, ignore_errors=True)
        command = pare.command(
            self.context,
            *("train", model, "-o", output, *self.data_flags, *flags),
            *("--batch-size", BATCH, "--no-shuffle"),
            *("--lr", str(LR), "--schedule", "constant", "--warmup-steps", 0),
        )
        return [*self.launcher, *command]

    def run(self, model: Path, *flags: str | Path) -> Sample:
        step = pare.time_steps(self.command(model, *flags))
        require(
            step.result["tokens"] == len(self.rows) * ROW_TOKENS,
            f"pare did not train on {len(self.rows)} whole rows: {step.result}",
        )
        return step


def tokens_per_second(step: Sample) -> float:
    return BATCH * ROW_TOKENS / step.seconds


def check_agreement(ours: list[float], theirs: list[float], tolerance: float) -> None:
    """Equal losses after the first step show that the updates were equal too."""
    require(
        all(abs(mine / other - 1) <= tolerance for mine, other in zip(ours, theirs, strict=False)),
        f"the losses disagree: pare gave {ours}, PyTorch {theirs}",
    )
