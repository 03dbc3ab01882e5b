"""The memory of calibrated NVFP4 quantization, on random layers with Nemotron-3-Nano's true shapes.

It takes about 20 GB of disk.
"""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import safe_open
from safetensors.torch import save_file

from bench import pare, process
from bench.context import ROW_TOKENS, Context, corpus
from bench.errors import require
from bench.report import Row

CONFIG = "configs/NVIDIA-Nemotron-3-Nano-30B-A3B-BF16/config.json"
SHORT, LONG = "M*E", "M*EMEMEME"  # the first begins the second, and shares its files
ROWS = 16
LEAST_BYTES = 10e9
LIMIT_MB = 3000
POOL = 1 << 24


def measure(context: Context) -> Iterator[Row]:
    config = json.loads(corpus(CONFIG).read_text())
    del config["auto_map"]
    files = write_weights(context.scratch / "weights", with_pattern(config, LONG))
    size = sum(file.stat().st_size for file in files)
    require(size >= LEAST_BYTES, f"the model has only {size} bytes")
    short, long = (assemble(context, config, files, pattern) for pattern in (SHORT, LONG))
    few, many = (peak_mb(context, model, "--algorithm", "max") for model in (short, long))
    name, limit = f"max on {size / 1e9:.1f} GB, memory", "a fixed limit on RssAnon"
    yield Row(name, "MB", many, LIMIT_MB, limit, at_most=1)
    yield Row(name, "MB", many, few, f"pare on {len(SHORT)} of its {len(LONG)} layers", at_most=1.1)
    name = f"the default effort on {len(SHORT)} layers, memory"
    yield Row(name, "MB", peak_mb(context, short), LIMIT_MB, limit, at_most=1)


def with_pattern(config: dict[str, Any], pattern: str) -> dict[str, Any]:
    return config | {"hybrid_override_pattern": pattern, "num_hidden_layers": len(pattern)}


def stored_shapes(config: dict[str, Any]) -> Iterator[tuple[str, torch.Size]]:
    with torch.device("meta"):
        network: Any = transformers.NemotronHForCausalLM(transformers.NemotronHConfig(**config))
    for key, tensor in network.state_dict().items():
        name = key.replace("model.", "backbone.")
        stack, found, leaf = name.partition(".experts.")
        if not found:
            yield name, tensor.shape
        for expert in range(len(tensor) if found else 0):
            yield f"{stack}.experts.{expert}.{leaf}.weight", tensor.shape[1:]


def write_weights(folder: Path, config: dict[str, Any]) -> list[Path]:
    """A file for the ends, and one for each layer. Values are stretches of one random pool."""
    torch.manual_seed(0)
    pool = (torch.randn(POOL) * 0.02).bfloat16()

    def values(name: str, shape: torch.Size) -> torch.Tensor:
        if "norm" in name:
            return torch.ones(shape, dtype=torch.bfloat16)
        start = int(torch.randint(POOL, ()))
        stretch = pool.repeat((start + shape.numel()) // POOL + 1)[start : start + shape.numel()]
        return stretch.view(shape).clone()

    shards: dict[int, dict[str, torch.Size]] = {}
    for name, shape in stored_shapes(config):
        shard = int(name.split(".")[2]) + 1 if ".layers." in name else 0
        shards.setdefault(shard, {})[name] = shape
    folder.mkdir()
    for shard, shapes in shards.items():
        save_file(
            {name: values(name, shape) for name, shape in shapes.items()}, folder / f"{shard}"
        )
    return [folder / f"{shard}" for shard in sorted(shards)]


def assemble(context: Context, config: dict[str, Any], files: list[Path], pattern: str) -> Path:
    model = context.scratch / f"{len(pattern)}-layers"
    model.mkdir()
    (model / "config.json").write_text(json.dumps(with_pattern(config, pattern)))
    shutil.copy(context.model / "tokenizer.json", model)
    index: dict[str, str] = {}
    for file in files[: len(pattern) + 1]:
        (link := model / f"model-{file.name}.safetensors").hardlink_to(file)
        with safe_open(link, "pt") as tensors:
            index |= dict.fromkeys(tensors.keys(), link.name)
    (model / "model.safetensors.index.json").write_text(json.dumps({"weight_map": index}))
    return model


def peak_mb(context: Context, model: Path, *flags: str) -> float:
    output = context.scratch / "quantized"
    rows = ["--calib-size", str(ROWS), "--seq-length", str(ROW_TOKENS)]
    options = ["--qformat", "nvfp4", "--calib-data", str(context.c4), *rows, *flags]
    command = pare.command(context, "quantize", model, "-o", output, "--overwrite", *options)
    return process.peak_anonymous_bytes(command) / 1e6
