"""Megatron's .bin and .idx, against NumPy's reading and writing of their layout."""

import struct

import numpy as np
import pytest
from text.chats import probe

from reference import corpus

TEXTS = corpus.texts(60)
IDS = [corpus.encode(text) for text in TEXTS]
TYPES = {3: np.int16, 4: np.int32, 5: np.int64, 8: np.uint16}


def write(prefix, documents, code=8):
    """Each document is a list of sequences."""
    sequences = [np.array(ids, TYPES[code]) for document in documents for ids in document]
    offsets = np.cumsum([0, *(each.nbytes for each in sequences)], dtype=np.int64)[:-1]
    borders = np.cumsum([0, *map(len, documents)], dtype=np.int64)
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, code, len(sequences), len(borders))
    lengths = np.array([len(each) for each in sequences], np.int32)
    arrays = [lengths, offsets, borders]
    prefix.with_suffix(".idx").write_bytes(header + b"".join(map(np.ndarray.tobytes, arrays)))
    prefix.with_suffix(".bin").write_bytes(b"".join(map(np.ndarray.tobytes, sequences)))
    return prefix


@pytest.mark.parametrize("code", TYPES)
def test_reading(code, pare, tiny, tmp_path):
    write(tmp_path / "web", [[], *([ids[:3], [], ids[3:]] for ids in IDS)], code)
    for name in "web", "web.idx", "web.bin", ".", "w*", "*.bin":
        assert pare.json("tokenize", tiny, data=tmp_path / name)["ids"] == [[], *IDS]


def test_writing(pare, tiny, tmp_path):
    texts = TEXTS * 20  # more than the writer reads back at once
    data, output = corpus.write_jsonl(tmp_path / "a.jsonl", texts), tmp_path / "new/web"
    reply = pare.json("tokenize", tiny, "-o", output, data=data, append_eod=True)
    assert (reply["records"], reply["tokens"]) == (1200, 20 * sum(len(ids) + 1 for ids in IDS))
    expected = write(tmp_path / "expected", [[[*ids, corpus.EOS]] for ids in IDS] * 20)
    pare.run("tokenize", tiny, "-o", output, data=data).refused("--overwrite")
    for name in output, f"{output}.bin", output.parent:
        pare.run("tokenize", tiny, "-o", output, data=name, overwrite=True).refused("input")
    assert {path.suffix: path.read_bytes() for path in output.parent.iterdir()} == {
        suffix: expected.with_suffix(suffix).read_bytes() for suffix in (".bin", ".idx")
    }


@pytest.mark.parametrize("options", [{}, {"append_eod": True}])
def test_rows_are_those_of_the_text(options, build, pare, quantize, tiny, tmp_path):
    data, prefix = corpus.write_jsonl(tmp_path / "a.jsonl", TEXTS), tmp_path / "web"
    pare.run("tokenize", tiny, "-o", prefix, data=data, **options).succeeded()
    assert probe(build, tiny, prefix, 50).json == probe(build, tiny, data, 50).json
    assert pare.score(tiny, prefix)["perplexity"] == pare.score(tiny, data)["perplexity"]
    for name, source in ("stored", prefix), ("text", data):
        quantize(tiny, tmp_path / name, calib_data=source).succeeded()
    stored, text = (tmp_path / name / "model.safetensors" for name in ("stored", "text"))
    assert stored.read_bytes() == text.read_bytes()


def test_damage(pare, tiny, tmp_path):
    def refused(*words):
        pare.run("tokenize", tiny, "-o", tmp_path / "out", data=prefix).failed(*words)

    prefix = write(tmp_path / "web", [[[1, 2]], [[corpus.VOCABULARY]]])
    refused("document 2", f"id {corpus.VOCABULARY}")
    write(prefix, [[[-1]]], 3)
    refused("document 1", "negative")
    write(prefix, [[[1, 2]], [[3]]])
    index, tokens = prefix.with_suffix(".idx"), prefix.with_suffix(".bin")
    whole = index.read_bytes()
    for at, byte, words in [
        (9, 2, ["version 2"]),
        (17, 7, ["type 7"]),
        (25, 128, ["cut off"]),
        (37, 255, ["document 1", "beyond"]),
        (66, 3, ["document 1", "out of order"]),
        (74, 1, ["end before"]),
    ]:
        index.write_bytes(whole[:at] + bytes([byte]) + whole[at + 1 :])
        refused(index, *words)
    index.write_bytes(whole)
    tokens.write_bytes(b"\1\0\2\0")
    refused("document 2", "offset 4", tokens)
    tokens.unlink()
    refused(tokens)
