"""The damage that a quantizer does, on three kinds of text. Both sides get the same rows.

llm-compressor's recipes take up to two hours each, so what they reach is kept in RECORD with their
version. Remove an entry to have it measured again.
"""

import json
import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from safetensors import safe_open
from transformers import AutoTokenizer

from bench import documents, pare, process
from bench.context import CALIBRATION_ROWS, ROW_TOKENS, Context, corpus
from bench.peers import llm_compressor
from bench.report import Row

RECORD = Path(__file__).with_name("peer_accuracy.json")
SCORED_TOKENS = 32 * ROW_TOKENS
LONG_ROW_TOKENS = 4096
WIKITEXT = "WikiText-2"


@dataclass(frozen=True)
class Result:
    kl: dict[str, float]  # by text
    size: int  # of the weights' files, in bytes


@dataclass(frozen=True)
class Contest:
    context: Context

    @property
    def data(self) -> Path:
        return self._calibration[0]

    @cached_property
    def _calibration(self) -> tuple[Path, list[list[int]]]:
        path = self.context.scratch / "calibration.jsonl"
        return path, documents.write_one(self.context, path, CALIBRATION_ROWS)

    @cached_property
    def texts(self) -> dict[str, tuple[Path, int]]:
        """Each file, and the length of its rows."""
        chats = self.context.scratch / "chats.txt"
        tokenizer = AutoTokenizer.from_pretrained(self.context.model)
        with chats.open("w") as file:
            for line in corpus("chat/dolly_dev.jsonl").read_bytes().splitlines():
                record = json.loads(line)
                question = f"{record['instruction']}\n\n{record['input']}".strip()
                turns = [("user", question), ("assistant", record["output"])]
                messages = [{"role": role, "content": content} for role, content in turns]
                file.write(str(tokenizer.apply_chat_template(messages, tokenize=False)))
        return {
            WIKITEXT: (self.context.wikitext, ROW_TOKENS),
            "chats": (chats, ROW_TOKENS),
            "long rows": (self.context.wikitext, LONG_ROW_TOKENS),
        }

    def command(self, output: Path, qformat: str, *options: str | int | Path) -> process.Command:
        group = ["--group-size", str(llm_compressor.INT4_GROUP)] if "int4" in qformat else []
        return pare.command(
            self.context,
            *("quantize", self.context.model, "-o", output, "--qformat", qformat),
            *("--calib-data", self.data, "--calib-size", CALIBRATION_ROWS),
            *("--seq-length", ROW_TOKENS, "--no-verify", "--overwrite"),
            *group,
            *options,
        )

    def ours(self, qformat: str, *options: str, name: str | None = None) -> Path:
        """The runs are long, so their outputs are kept for as long as the binary is the same.

        `name` stands in for options that are too long for a folder's name.
        """
        parts = [self.context.model.name[:8], qformat, *([name] if name else options)]
        output = self.context.kept / "_".join(parts)
        if not output.exists():
            print(f"  pare: {' '.join([qformat, *options])}", file=sys.stderr)
            process.run(self.command(output, qformat, *options))
        return output

    def at_effort(self, qformat: str, effort: str) -> Path:
        """In the peer's layout, so that sizes compare."""
        return self.ours(qformat, "--effort", effort, "--to", "compressed-tensors")

    def kl(self, model: Path, text: str = WIKITEXT) -> float:
        data, length = self.texts[text]
        command = pare.command(
            self.context,
            *("eval", model, "--task", "ppl", "--data", data, "--against", self.context.model),
            *("--seq-length", length, "--samples", SCORED_TOKENS // length),
        )
        return float(json.loads(process.run(command))["kl"])

    def score(self, model: Path) -> Result:
        return Result({text: round(self.kl(model, text), 5) for text in self.texts}, size(model))

    def run_peer(self, output: Path, qformat: str, method: str) -> float:
        """Returns the seconds that it took."""
        print(f"  {llm_compressor.NAME}: {qformat}, {method}", file=sys.stderr)
        recipe = llm_compressor.recipe(qformat, method)
        rows, dtype = self._calibration[1], self.context.dtypes[0]
        return llm_compressor.quantize_well(self.context.model, output, rows, recipe, dtype).seconds

    def peer(self, qformat: str, method: str, output: Path | None = None) -> Result:
        """`output` is the peer's work, if that is at hand."""
        key = f"{llm_compressor.NAME}, {self.context.model_name}, {qformat}, {method}"
        if key not in _read_record():
            if not output:
                output = self.context.scratch / f"peer-{qformat}-{method}"
                self.run_peer(output, qformat, method)
            result = self.score(output)
            entry = {key: vars(replace(result, size=result.size - widening_bytes(output)))}
            RECORD.write_text(json.dumps(_read_record() | entry, indent=2, sort_keys=True) + "\n")
        return Result(**_read_record()[key])

    def rows(
        self, qformat: str, effort: str, methods: list[str], at_most: float | None = None
    ) -> Iterator[Row]:
        """Against the peer's method that does best on WikiText-2, where `at_most` holds."""
        peers = {method: self.peer(qformat, method) for method in methods}
        method = min(peers, key=lambda method: peers[method].kl[WIKITEXT])
        ours = self.score(self.at_effort(qformat, effort))
        name, against = f"{qformat}, {effort}", f"{llm_compressor.NAME}, {method}"
        for text, kl in ours.kl.items():
            target = at_most if text == WIKITEXT else None
            yield Row(f"{name}, {text}", "KL", kl, peers[method].kl[text], against, at_most=target)
        yield Row(f"{name}, size", "bytes", ours.size, peers[method].size, against, at_most=1)


def size(model: Path) -> int:
    return sum(f.stat().st_size for f in model.iterdir() if f.suffix in (".safetensors", ".gguf"))


def widening_bytes(model: Path) -> int:
    """What a peer's file gains by running in FP32, as it does where BF16 is slow."""
    with safe_open(model / "model.safetensors", "numpy") as file:
        names = [name for name in list(file.keys()) if not name.endswith("global_scale")]
        tensors = map(file.get_slice, names)
        return sum(2 * math.prod(t.get_shape()) for t in tensors if t.get_dtype() == "F32")


def _read_record() -> dict[str, Any]:
    return dict(json.loads(RECORD.read_text())) if RECORD.exists() else {}
