"""Hugging Face's tokenizers."""

import time
from pathlib import Path

import tokenizers

from bench.errors import require
from bench.race import Sample, grid

NAME = f"tokenizers {tokenizers.__version__}"
SETTINGS = grid(offsets=[False, True])


def load(model: Path) -> tokenizers.Tokenizer:
    return tokenizers.Tokenizer.from_file(str(model / "tokenizer.json"))


def count_tokens(model: Path, text: str, *, offsets: bool) -> Sample:
    tokenizer = load(model)  # afresh, as pare's is: a warm word cache would know the answer
    encode = tokenizer.encode_batch if offsets else tokenizer.encode_batch_fast
    start = time.perf_counter()
    (encoding,) = encode([text], add_special_tokens=False)
    return Sample(time.perf_counter() - start, len(encoding))


def cut_rows(model: Path, text: str, rows: int, length: int) -> list[list[int]]:
    """The text's first consecutive windows, as pare cuts them."""
    (encoding,) = load(model).encode_batch_fast([text], add_special_tokens=False)
    ids = encoding.ids
    require(len(ids) >= rows * length, f"the text has {len(ids)} tokens, too few for {rows} rows")
    return [ids[row * length : (row + 1) * length] for row in range(rows)]
