"""llama.cpp's own quantizer, with an importance matrix, and its own measure of the damage.

`programs` is the folder of its programs. Models are GGUF files.
"""

import re
from dataclasses import dataclass
from pathlib import Path

from bench import process
from bench.errors import BenchError


@dataclass(frozen=True)
class Windows:
    """The first `count` stretches of `length` tokens in a text file."""

    text: Path
    count: int
    length: int = 512

    def options(self) -> process.Command:
        return ["--file", self.text, "--chunks", self.count, "--ctx-size", self.length]


@dataclass(frozen=True)
class Damage:
    """Over the second half of each window, which is all that llama-perplexity scores."""

    kl: float
    perplexity: float
    top1_agreement: float


def imatrix(programs: Path, model: Path, windows: Windows, output: Path, threads: int) -> Path:
    """`output` must end in .gguf."""
    options: process.Command = ["--model", model, "--output", output, "--threads", threads]
    process.run([programs / "llama-imatrix", *options, *windows.options(), "--no-ppl"])
    return output


def quantize(
    programs: Path, model: Path, importance: Path, kind: str, output: Path, threads: int
) -> Path:
    """`kind` is llama-quantize's name for a type or a mix, such as Q4_K_M."""
    program = programs / "llama-quantize"
    process.run([program, "--imatrix", importance, model, output, kind, threads])
    return output


def record_base(programs: Path, model: Path, windows: Windows, output: Path, threads: int) -> Path:
    """Store the model's predictions for `damage`: two bytes for each token of the vocabulary."""
    _perplexity(programs, model, output, threads, windows.options())
    return output


def damage(programs: Path, model: Path, base: Path, windows: Windows, threads: int) -> Damage:
    """Against what `record_base` stored for the same windows."""
    report = _perplexity(programs, model, base, threads, [*windows.options(), "--kl-divergence"])
    return Damage(
        kl=_figure(report, r"Mean\s+KLD"),
        perplexity=_figure(report, r"Mean PPL\(Q\)"),
        top1_agreement=_figure(report, "Same top p") / 100,
    )


def _perplexity(
    programs: Path, model: Path, base: Path, threads: int, options: process.Command
) -> str:
    files: process.Command = ["--model", model, "--kl-divergence-base", base]
    return process.run([programs / "llama-perplexity", *files, "--threads", threads, *options])


def _figure(report: str, label: str) -> float:
    found = re.search(rf"^{label}\s*:\s*(-?[\d.]+)", report, re.MULTILINE)
    if not found:
        raise BenchError(f"llama-perplexity printed no line that matches {label!r}")
    return float(found[1])
