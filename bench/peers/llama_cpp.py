"""Decoding in llama.cpp, timed by its own benchmark programs."""

import json
from pathlib import Path

from bench import process
from bench.context import Context
from bench.peers import llama_cpp_build
from bench.race import Sample, Setting, grid

NAME = f"llama.cpp of {llama_cpp_build.PACKAGE} {llama_cpp_build.VERSION}"
SINGLE_RUNS = 3  # a run of one sequence is short, so both sides get the best of this many


def settings(batch: int) -> list[Setting]:
    axes = {"flash": ["on", "off"], "kv": ["f16", "bf16"]}
    return grid(**axes) if batch == 1 else grid(**axes, unified=[False, True])


def decode(
    context: Context,
    model: Path,
    batch: int,
    steps: int,
    *,
    flash: str,
    kv: str,
    unified: bool = False,
) -> Sample:
    """The result is the number of tokens decoded."""
    programs = llama_cpp_build.programs(context)
    options: process.Command = [
        *("--model", model, "--threads", context.threads, "--flash-attn", flash),
        *("--cache-type-k", kv, "--cache-type-v", kv),
    ]
    if batch == 1:
        job: process.Command = [
            "-p",
            0,
            "-n",
            steps,
            "--repetitions",
            SINGLE_RUNS,
            "--output",
            "jsonl",
        ]
        reply = json.loads(process.run([programs / "llama-bench", *options, *job]))
        return Sample(min(reply["samples_ns"]) / 1e9, reply["n_gen"])

    job = [
        *("-npp", 1, "-ntg", steps, "-npl", batch, "--ctx-size", batch * (1 + steps)),
        *("--kv-unified" if unified else "--no-kv-unified", "--output-format", "jsonl"),
    ]
    reply = json.loads(process.run([programs / "llama-batched-bench", *options, *job]))
    return Sample(reply["t_tg"], reply["pl"] * reply["tg"])
