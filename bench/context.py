"""What a group is given: the options, the model, the corpora and places to write."""

import hashlib
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from huggingface_hub import snapshot_download

from bench import machine
from bench.errors import require

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LARGER_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
ROW_TOKENS = 512
CALIBRATION_ROWS = 64


@dataclass(frozen=True)
class Context:
    threads: int
    repeats: int
    isa: str
    build: Path
    scratch: Path  # removed when the group ends
    model_name: str = MODEL

    @property
    def has_bf16(self) -> bool:
        return machine.has_bf16(self.isa)

    @property
    def dtypes(self) -> list[str]:
        """The PyTorch types worth trying: emulated BF16 is several times slower than FP32."""
        return ["bfloat16", "float32"] if self.has_bf16 else ["float32"]

    @cached_property
    def model(self) -> Path:
        files = ["*.json", "*.txt", "model.safetensors"]
        return Path(snapshot_download(self.model_name, allow_patterns=files))

    @property
    def cache(self) -> Path:
        """Holds what is slow to make and does not depend on pare."""
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pare-bench"

    @cached_property
    def kept(self) -> Path:
        """Outlives the run, for work that resumes. Another binary gets another folder."""
        binary = self.build / "pare"
        require(binary.is_file(), f"{binary} is missing; run `make bench`, or set PARE_BUILD")
        digest = hashlib.sha256(binary.read_bytes()).hexdigest()[:12]
        folder = self.build / "bench" / f"kept-{digest}-{self.isa}"
        folder.mkdir(exist_ok=True)
        return folder

    @property
    def wikitext(self) -> Path:
        return corpus("wikitext-2-raw/wiki.test.raw")

    @property
    def c4(self) -> Path:
        return corpus("c4/c4_sample.jsonl")


def corpus(name: str) -> Path:
    folder = os.environ.get("PARE_TEST_DATA", "")
    require(bool(folder), f"PARE_TEST_DATA is not set; set it to the folder that holds {name}")
    path = Path(folder, name)
    require(path.is_file(), f"{path} is missing; set PARE_TEST_DATA to the folder with {name}")
    return path
