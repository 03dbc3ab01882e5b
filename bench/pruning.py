"""Pruned models and their scores. The runs are long, so outputs and statistics are kept."""

import json
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from bench import pare
from bench.context import CALIBRATION_ROWS, ROW_TOKENS, Context

MLP = ["--shape", json.dumps({"intermediate_size": 1024})]
PLAIN = "pare with --no-refit, which is plain Minitron"


@dataclass(frozen=True)
class Pruner:
    context: Context

    def calibrate(self, command: str, name: str, *options: str | Path) -> Path:
        output = self.context.kept / f"{command}-{name}"
        if not output.exists():
            print(f"  {command}: {name}", file=sys.stderr)
            pare.run(
                self.context,
                *(command, self.context.model, "-o", output, "--calib-data", self.context.c4),
                *("--calib-size", CALIBRATION_ROWS, "--seq-length", ROW_TOKENS, *options),
            )
        return output

    def pruned(self, name: str, *options: str) -> Path:
        return self.calibrate("prune", name, "--cache", self.context.kept / "statistics", *options)

    def timed(self, name: str, *options: str) -> tuple[Path, float]:
        """From nothing, and so without the cache."""
        record = self.context.kept / f"seconds-{name}"
        start = time.monotonic()
        output = self.calibrate("prune", name, *options)
        if not record.exists():
            record.write_text(str(time.monotonic() - start))
        return output, float(record.read_text())

    def kl(self, model: Path) -> float:
        return float(pare.score(self.context, model)["kl"])
