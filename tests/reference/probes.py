"""Runs the programs that show what the library computes."""

from dataclasses import dataclass
from pathlib import Path

import numpy
import torch

from reference.command import Command

# The processor flags that each instruction level needs.
REQUIREMENTS = {
    "scalar": set(),
    "avx2": {"avx2", "fma", "f16c"},
    "skylake": {"avx512f", "avx512bw", "avx512dq", "avx512vl"},
    "avx512": {"avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512_vnni"},
    "avx512_bf16": {"avx512_vnni", "avx512_bf16"},
    "neon": {"asimddp"},
}
_FLAGS = set(Path("/proc/cpuinfo").read_text().split())
LEVELS = [level for level, needed in REQUIREMENTS.items() if needed <= _FLAGS]


@dataclass(frozen=True)
class Probes:
    build: Path
    scratch: Path

    def logits(self, model, rows, mode="walk", precision="fp32", level=None):
        """[token, vocabulary], row after row."""
        ids = self.scratch / "ids"
        ids.write_text("".join(" ".join(map(str, row)) + "\n" for row in rows))
        values = self._run("probe_logits", level, model, precision, mode, ids)
        return values.view(sum(map(len, rows)), -1)

    def linear(self, model, module, inputs, precision="fp32", level=None):
        path = self.scratch / "inputs"
        inputs.numpy().tofile(path)
        values = self._run("probe_linear", level, model, precision, module, path)
        return values.view(len(inputs), -1)

    def _run(self, program, level, *arguments):
        output = self.scratch / "output"
        output.unlink(missing_ok=True)
        environment = {"PARE_CPU": level} if level else {}
        Command(self.build / program).run(*arguments, output, environment=environment).succeeded()
        return torch.from_numpy(numpy.fromfile(output, numpy.float32))
