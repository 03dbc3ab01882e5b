"""The damage in GGUF files, as llama.cpp itself measures it."""

import json
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from bench import pare, process
from bench.accuracy import SCORED_TOKENS, Contest, size
from bench.context import CALIBRATION_ROWS, ROW_TOKENS
from bench.errors import require
from bench.peers import llama_quantize
from bench.peers.llama_quantize import Windows
from bench.report import Row

FILE = "model.gguf"
TARGET = 0.7


@dataclass(frozen=True)
class GgufContest:
    contest: Contest

    @cached_property
    def programs(self) -> Path:
        """Nothing is timed here, so the packaged build will do."""
        folder = Path(os.environ.get("PARE_LLAMA_CPP") or Path(sys.prefix, "llama.cpp/bin"))
        require(folder.is_dir(), f"{folder} is missing; install micromamba, and run `make bench`")
        return folder

    @cached_property
    def dense(self) -> Path:
        """In F32, which holds BF16 exactly and is fast on every processor."""
        context = self.contest.context
        widened, output = context.scratch / "f32", context.scratch / "f32-gguf"
        export = ("export", context.model, "-o", widened, "--to", "dense", "--dtype", "f32")
        process.run(pare.command(context, *export))
        process.run(pare.command(context, "export", widened, "-o", output, "--to", "gguf"))
        return output / FILE

    @cached_property
    def importance(self) -> Path:
        context = self.contest.context
        text, output = context.scratch / "calibration.txt", context.scratch / "imatrix.gguf"
        text.write_text(json.loads(self.contest.data.read_text())["text"])
        windows = Windows(text, CALIBRATION_ROWS, ROW_TOKENS)
        return llama_quantize.imatrix(self.programs, self.dense, windows, output, context.threads)

    @cached_property
    def windows(self) -> Windows:
        return Windows(self.contest.context.wikitext, SCORED_TOKENS // ROW_TOKENS, ROW_TOKENS)

    @cached_property
    def base(self) -> Path:
        context = self.contest.context
        output = context.scratch / "base.bin"
        return llama_quantize.record_base(
            self.programs, self.dense, self.windows, output, context.threads
        )

    def kl(self, file: Path) -> float:
        threads = self.contest.context.threads
        return llama_quantize.damage(self.programs, file, self.base, self.windows, threads).kl

    def rows(self, qformat: str, effort: str) -> Iterator[Row]:
        context = self.contest.context
        ours, theirs = self.contest.ours(qformat, "--effort", effort), context.scratch / qformat
        theirs.mkdir()
        llama_quantize.quantize(
            self.programs, self.dense, self.importance, qformat, theirs / FILE, context.threads
        )
        name, against = f"{qformat}, {effort}", "llama-quantize with an importance matrix"
        yield Row(name, "KL", self.kl(ours / FILE), self.kl(theirs / FILE), against, at_most=TARGET)
        yield Row(f"{name}, size", "bytes", size(ours), size(theirs), against, at_most=1)
