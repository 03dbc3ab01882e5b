"""Decoding one sequence and a batch, against llama.cpp with weights of the same size."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench import pare
from bench.context import Context
from bench.errors import require
from bench.peers import llama_cpp, llama_cpp_build
from bench.race import Sample, race
from bench.report import Row

STEPS = 128
TARGETS = {1: 1.2, 32: 2.0}  # by batch size


def measure(context: Context) -> Iterator[Row]:
    pairs = {
        "bf16": (context.model, llama_cpp_build.bf16_model(context)),
        "w4a16_nvfp4 / Q4_0": (
            pare.quantized(context, "w4a16_nvfp4"),
            llama_cpp_build.q4_0_model(context),
        ),
    }
    for batch in TARGETS:
        for formats, (model, gguf) in pairs.items():
            yield compare(context, f"decode, batch {batch}, {formats}", model, gguf, batch)


def compare(context: Context, name: str, model: Path, gguf: Path, batch: int) -> Row:
    tokens = batch * STEPS

    def ours() -> Sample:
        runs = range(llama_cpp.SINGLE_RUNS if batch == 1 else 1)
        replies = [pare.program(context, "bench_decode", model, batch, STEPS) for _ in runs]
        return Sample(tokens / max(reply["tokens_per_second"] for reply in replies))

    peer = partial(llama_cpp.decode, context, gguf, batch, STEPS)
    outcome = race({name: ours}, peer, llama_cpp.settings(batch), context.repeats)
    require(
        outcome.peer.result == tokens,
        f"llama.cpp decoded {outcome.peer.result} tokens, not {tokens}",
    )
    return Row(
        name,
        "tokens/s",
        pare=tokens / outcome.ours[name].seconds,
        peer=tokens / outcome.peer.seconds,
        against=f"{llama_cpp.NAME}, {outcome.setting}",
        at_least=TARGETS[batch],
        details={"seconds": outcome.seconds},
    )
