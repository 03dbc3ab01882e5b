"""Scoring text with the dense and the NVFP4 model, both against unquantized transformers."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench import pare, process
from bench.context import ROW_TOKENS, Context
from bench.errors import require
from bench.peers import hf_tokenizers, hf_transformers
from bench.race import Sample, race, shortlist
from bench.report import Row

WINDOWS = 32
HEAT_WINDOWS = 4

# Where pare's perplexity must lie, as a multiple of the peer's. The peer may keep its residual
# stream in BF16. Rounding to four bits costs this small model over a third.
PLAUSIBLE = {"dense": (0.98, 1.02), "nvfp4": (1.2, 1.5)}


def measure(context: Context) -> Iterator[Row]:
    text = context.wikitext.read_bytes().decode()
    windows = hf_tokenizers.cut_rows(context.model, text, WINDOWS, ROW_TOKENS)
    models = {"dense": context.model, "nvfp4": pare.quantized(context, "nvfp4")}
    targets = {"dense": 1.8 if context.has_bf16 else 1.3, "nvfp4": 2.0}

    peer = partial(hf_transformers.score, context.model)
    heat = partial(peer, windows[:HEAT_WINDOWS])
    settings = shortlist(heat, hf_transformers.settings(context.dtypes))
    ours = {name: partial(score, context, model) for name, model in models.items()}
    outcome = race(ours, partial(peer, windows), settings, context.repeats)

    theirs = outcome.peer
    for name, mine in outcome.ours.items():
        check_agreement(name, mine, theirs)
        yield Row(
            f"perplexity, {name}",
            "tokens/s",
            pare=mine.result["tokens"] / mine.seconds,
            peer=theirs.result["tokens"] / theirs.seconds,
            against=f"{hf_transformers.NAME}, {outcome.setting}",
            at_least=targets[name],
            details={"pare": mine.result, "peer": theirs.result, "seconds": outcome.seconds},
        )


def score(context: Context, model: Path, windows: int = WINDOWS) -> Sample:
    command = pare.command(
        context,
        *("eval", model, "--task", "ppl", "--data", context.wikitext),
        *("--seq-length", ROW_TOKENS, "--samples", windows),
    )
    reply = json.loads(process.run(command))
    return Sample(reply["seconds"], reply)


def check_agreement(name: str, mine: Sample, theirs: Sample) -> None:
    low, high = PLAUSIBLE[name]
    require(
        mine.result["tokens"] == theirs.result["tokens"]
        and low <= mine.result["perplexity"] / theirs.result["perplexity"] <= high,
        f"the {name} scores disagree: pare gave {mine.result}, transformers {theirs.result}",
    )
