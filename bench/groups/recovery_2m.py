"""Accuracy after QAD on 2M tokens: all of the C4 sample, and the rest written by the teacher."""

import json
from collections.abc import Iterator

from bench.context import Context
from bench.peers import hf_tokenizers
from bench.recovery import Recovery
from bench.report import Row

TOKENS = 2_000_000


def measure(context: Context) -> Iterator[Row]:
    texts = [json.loads(line)["text"] for line in context.c4.read_bytes().splitlines()]
    documents = hf_tokenizers.load(context.model).encode_batch_fast(texts, add_special_tokens=False)
    in_file = sum(len(document) + 1 for document in documents)  # each ends with EOS
    recovery = Recovery(context, "recovery-2m", ["--teacher-tokens", TOKENS - in_file])
    yield from recovery.rows(["online QAD"], kl_left=0.5)
