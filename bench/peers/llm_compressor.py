"""NVFP4 by plain rounding in llm-compressor."""

import io
import time
from contextlib import redirect_stderr
from pathlib import Path

import llmcompressor
import torch
from llmcompressor.modifiers.quantization import QuantizationModifier
from loguru import logger
from transformers import AutoModelForCausalLM, AutoTokenizer

from bench.race import Sample, Setting, grid

NAME = f"llm-compressor {llmcompressor.__version__}"

logger.disable("llmcompressor")
logger.disable("compressed_tensors")


def settings(dtypes: list[str]) -> list[Setting]:
    return grid(dtype=dtypes, pipeline=["basic", "sequential"], batch=[1, 4])


def quantize(
    model: Path, output: Path, rows: list[list[int]], *, dtype: str, pipeline: str, batch: int
) -> Sample:
    """Time loading, calibrating and saving. The rows come already tokenized."""
    batches = [{"input_ids": ids} for ids in torch.tensor(rows).split(batch)]
    start = time.perf_counter()
    with redirect_stderr(io.StringIO()):  # its progress bars have no switch
        llmcompressor.oneshot(
            model=AutoModelForCausalLM.from_pretrained(model, dtype=getattr(torch, dtype)),
            processor=AutoTokenizer.from_pretrained(model),
            recipe=QuantizationModifier(targets="Linear", scheme="NVFP4", ignore=["lm_head"]),
            dataset=torch.utils.data.DataLoader(batches, batch_size=None),
            pipeline=pipeline,
            propagate_error=False,  # or it runs each block twice, which plain rounding can skip
            output_dir=str(output),
        )
    return Sample(time.perf_counter() - start)
