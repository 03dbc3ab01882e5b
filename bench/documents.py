"""C4 in a shape that gives pare and its peers the same rows."""

import json
from pathlib import Path

from bench.context import ROW_TOKENS, Context
from bench.errors import require
from bench.peers import hf_tokenizers


def write_one(context: Context, path: Path, rows: int) -> list[list[int]]:
    """One long document leaves pare nothing to shuffle or separate. Returns its rows."""
    text = joined(context, rows * ROW_TOKENS)
    path.write_text(json.dumps({"text": text}) + "\n")
    return hf_tokenizers.cut_rows(context.model, text, rows, ROW_TOKENS)


def joined(context: Context, tokens: int) -> str:
    """The first documents of C4, just enough to hold this many tokens."""
    tokenizer = hf_tokenizers.load(context.model)
    documents, count = [], 0
    for line in context.c4.read_bytes().splitlines():
        documents.append(json.loads(line)["text"].strip())
        count += len(tokenizer.encode(documents[-1], add_special_tokens=False))
        if count >= tokens:
            break
    require(count >= tokens, f"{context.c4} has {count} tokens, fewer than the {tokens} needed")
    return "\n".join(documents)
