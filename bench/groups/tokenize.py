"""Tokenizing a corpus as one string, against Hugging Face's tokenizers."""

from collections.abc import Iterator
from functools import partial

from bench import pare
from bench.context import Context
from bench.errors import require
from bench.peers import hf_tokenizers
from bench.race import Sample, race
from bench.report import Row


def measure(context: Context) -> Iterator[Row]:
    corpus = context.wikitext.read_bytes()

    def ours() -> Sample:
        reply = pare.program(context, "bench_tokenize", context.model, context.wikitext)
        return Sample(len(corpus) / reply["bytes_per_second"], reply["tokens"])

    peer = partial(hf_tokenizers.count_tokens, context.model, corpus.decode())
    outcome = race({"tokenize": ours}, peer, hf_tokenizers.SETTINGS, context.repeats)
    mine, theirs = outcome.ours["tokenize"], outcome.peer
    require(
        mine.result == theirs.result,
        f"pare made {mine.result} tokens and tokenizers {theirs.result}",
    )
    yield Row(
        "tokenize",
        "MB/s",
        pare=len(corpus) / 1e6 / mine.seconds,
        peer=len(corpus) / 1e6 / theirs.seconds,
        against=f"{hf_tokenizers.NAME}, {outcome.setting}",
        at_least=10,
        details={"tokens": mine.result, "seconds": outcome.seconds},
    )
