"""Runs llama.cpp's programs, as scripts/llama-cpp installs them."""

import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy
import pytest
import torch

from reference.command import DEADLINE

PROGRAMS = Path(os.environ.get("PARE_LLAMA_CPP", Path(sys.prefix, "llama.cpp", "bin")))

needed = pytest.mark.skipif(
    not (PROGRAMS / "llama-perplexity").exists(),
    reason=f"{PROGRAMS} lacks llama.cpp; see scripts/llama-cpp, or set PARE_LLAMA_CPP",
)

# By default llama.cpp keeps keys and values in F16.
EXACT_CACHE = ["--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off"]
# Its dump of log-probabilities ends this far below the likeliest token's.
DUMPED_RANGE = 16


def _run(program, *arguments, text=""):
    done = subprocess.run(
        [str(word) for word in (PROGRAMS / program, *arguments)],
        input=text.encode(),
        capture_output=True,
        env=os.environ | {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"},
        timeout=DEADLINE,
    )
    output, log = (stream.decode(errors="replace") for stream in (done.stdout, done.stderr))
    assert done.returncode == 0, log[-2000:]
    return output, log


def tokenize(file, text):
    """With BOS if the file asks for one."""
    output, _ = _run("llama-tokenize", "-m", file, "--stdin", "--ids", "--no-escape", text=text)
    return json.loads(output)


def stop_ids(file):
    _, log = _run("llama-tokenize", "-m", file, "--prompt", "a")
    return {int(id) for id in re.findall(r"EOG token\s*= (\d+)", log)}


def chat_prompt(file, message):
    """The ids of a user's message under the file's template, up to the answer."""
    options = ["--jinja", "--single-turn", "--verbose-prompt", "--no-warmup", "--predict", 1]
    _, log = _run("llama-completion", "-m", file, "-t", 1, "-c", 256, *options, "-p", message)
    return [int(id) for id in re.findall(r"(\d+) -> '", log)]


def quantize(source, output, kind):
    _run("llama-quantize", source, output, kind, 1)
    return output


@dataclass(frozen=True)
class Scores:
    """llama-perplexity's. It predicts only the second half of each window.

    They come from its dump, since on a busy machine it exits before its last lines are printed.
    """

    rows: list
    log_probabilities: torch.Tensor  # [window, prediction, vocabulary]

    def beside(self, logits):
        """The same predictions, from the logits of all of `rows`."""
        length = len(self.rows[0])
        chosen = logits.view(len(self.rows), length, -1)[:, length // 2 : -1].log_softmax(-1)
        return Scores(self.rows, chosen.maximum(chosen.amax(-1, keepdim=True) - DUMPED_RANGE))

    @property
    def perplexity(self):
        targets = torch.tensor(self.rows)[:, len(self.rows[0]) // 2 + 1 :, None]
        return float(self.log_probabilities.gather(-1, targets).double().mean().neg().exp())

    def distance_to(self, logits):
        """The root mean square difference of log-probabilities."""
        difference = self.beside(logits).log_probabilities - self.log_probabilities
        return float(difference.square().mean().sqrt())


def score(file, text, length, windows, *options, bos=None):
    """`bos` is the id that llama.cpp puts in place of each window's first, if the file adds one."""
    with TemporaryDirectory() as folder:
        dump = Path(folder, "dump")
        _run(
            "llama-perplexity",
            *("-m", file, "-f", text, "-c", length, "-b", length, "--chunks", windows, "-t", 1),
            *("--no-escape", "--no-warmup", "--save-all-logits", dump, *options),
        )
        rows, log_probabilities = _read_dump(dump.read_bytes())
    if bos is not None:
        rows[:, 0] = bos
    return Scores(rows.tolist(), torch.from_numpy(log_probabilities))


def _read_dump(data):
    """Each prediction is an F32 step, an F32 minimum, and a 16-bit code for each token."""
    length, vocabulary, windows = numpy.frombuffer(data, "<i4", 3, len("_logits_")).tolist()
    rows = numpy.frombuffer(data, "<i4", windows * length, 20).reshape(windows, length).copy()
    codes = ("codes", "<u2", (vocabulary + vocabulary % 2,))
    record = numpy.dtype([("step", "<f4", (1,)), ("minimum", "<f4", (1,)), codes])
    dumped = numpy.frombuffer(data, record, offset=20 + rows.nbytes).reshape(windows, -1)
    return rows, dumped["minimum"] + dumped["step"] * dumped["codes"][..., :vocabulary]
