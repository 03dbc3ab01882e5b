"""Perplexity in transformers."""

import math
import time
from pathlib import Path

import torch
import transformers

from bench.race import Sample, Setting, grid

transformers.logging.disable_progress_bar()

NAME = f"transformers {transformers.__version__}"


def settings(dtypes: list[str]) -> list[Setting]:
    return grid(dtype=dtypes, attention=["sdpa", "eager"], batch=[1, 2, 4])


def score(
    model: Path,
    rows: list[list[int]],
    *,
    dtype: str,
    attention: str,
    batch: int,
    experts: str | None = None,
) -> Sample:
    """Time the scoring alone. The result has the keys of `pare eval`."""
    network = transformers.AutoModelForCausalLM.from_pretrained(
        model,
        dtype=getattr(torch, dtype),
        attn_implementation=attention,
        experts_implementation=experts,
    )
    batches = torch.tensor(rows).split(batch)

    def total_loss(ids: torch.Tensor) -> float:
        with torch.inference_mode():
            mean = network(ids, labels=ids, use_cache=False).loss
        return float(mean * ids[:, 1:].numel())

    total_loss(batches[0])  # pages the weights in, and has oneDNN compile its kernels
    start = time.perf_counter()
    loss = sum(map(total_loss, batches))
    seconds = time.perf_counter() - start
    tokens = sum(len(row) - 1 for row in rows)
    return Sample(seconds, {"perplexity": math.exp(loss / tokens), "tokens": tokens})
