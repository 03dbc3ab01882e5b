"""Quantizing in llm-compressor: plain rounding for speed, and its best recipes for accuracy."""

import io
import time
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any
from unittest.mock import patch

import llmcompressor
import torch
from compressed_tensors.quantization import preset_name_to_scheme
from llmcompressor.modifiers.autoround import AutoRoundModifier
from llmcompressor.modifiers.gptq import GPTQModifier
from llmcompressor.modifiers.quantization import QuantizationModifier
from llmcompressor.modifiers.transform.awq import AWQModifier
from loguru import logger
from transformers import AutoModelForCausalLM, AutoTokenizer

from bench.race import Sample, Setting, grid

NAME = f"llm-compressor {llmcompressor.__version__}"

# For each of pare's formats: the scheme, and the observer that searches its weights' scales.
SCHEMES = {
    "nvfp4": ("NVFP4", "nvfp4_expanded_imatrix"),
    "w4a16_nvfp4": ("NVFP4A16", "nvfp4_expanded_imatrix"),
    "mxfp4": ("MXFP4", "imatrix_mse"),
    "int4_blockwise_weight_only": ("W4A16", "imatrix_mse"),
}
INT4_GROUP = 64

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


class Nvfp4AutoRound(AutoRoundModifier):  # type: ignore[misc, unused-ignore]
    """AutoRound can tune NVFP4 weights alone, but llm-compressor asks for an unknown type."""

    def _quant_scheme_to_autoround_config(self, quant_scheme: Any) -> dict[str, Any]:
        return {**super()._quant_scheme_to_autoround_config(quant_scheme), "data_type": "nv_fp"}


def recipe(qformat: str, method: str) -> list[Any]:
    """`method` is "gptq", "awq+gptq" or "autoround"."""
    preset, observer = SCHEMES[qformat]
    if method == "autoround" and preset in ("NVFP4", "MXFP4"):
        # Only when given by name are these tuned with their inputs rounded.
        return [AutoRoundModifier(targets="Linear", scheme=preset, ignore=["lm_head"])]
    scheme = preset_name_to_scheme(preset, ["Linear"])
    if preset == "W4A16":
        scheme.weights.group_size = INT4_GROUP
    layers = {"config_groups": {"group_0": scheme}, "ignore": ["lm_head"]}
    if method == "autoround":
        return [(Nvfp4AutoRound if preset == "NVFP4A16" else AutoRoundModifier)(**layers)]
    scheme.weights.observer = observer
    smoothing = [AWQModifier(n_grid=10)] if method == "awq+gptq" else []
    return [*smoothing, GPTQModifier(**layers)]


def quantize_well(
    model: Path, output: Path, rows: list[list[int]], modifiers: list[Any], dtype: str
) -> Sample:
    batches = [
        {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        for ids in torch.tensor(rows).split(1)
    ]
    start = time.perf_counter()
    # AWQ pins its cache, which fails without a GPU driver.
    with redirect_stderr(io.StringIO()), patch.object(torch.Tensor, "pin_memory", lambda x: x):
        llmcompressor.oneshot(
            model=AutoModelForCausalLM.from_pretrained(model, dtype=getattr(torch, dtype)),
            processor=AutoTokenizer.from_pretrained(model),
            recipe=modifiers,
            dataset=torch.utils.data.DataLoader(batches, batch_size=None),
            output_dir=str(output),
        )
    return Sample(time.perf_counter() - start)
