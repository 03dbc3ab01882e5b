"""Data files as users bring them, through each command that reads one."""

import json

import pytest

from reference import corpus

GOOD_LINE = json.dumps({"text": corpus.text_of_length(600)}).encode() + b"\n"


@pytest.fixture(params=["tokenize", "eval", "quantize"])
def read(request, pare, quantize, tiny, tmp_path):
    return {
        "tokenize": lambda data: pare.run("tokenize", tiny, data=data),
        "eval": lambda data: pare.run("eval", tiny, task="ppl", data=data, seq_length=64),
        "quantize": lambda data: quantize(tiny, tmp_path / "out", calib_data=data),
    }[request.param]


def tokenized(pare, model, data, **options):
    printed = pare.run("tokenize", model, data=data, **options).succeeded().stdout
    return [json.loads(line) for line in printed.splitlines()]


@pytest.mark.parametrize(
    "line",
    [
        b'{"text": "cut off',
        b'{"text": "caf\xe9"}',
        b'{"text": "half a pair \\ud83d"}',
        b'{"body": "no text field"}',
        b'{"text": null}',
        b'{"text": 7}',
        b'["text"]',
    ],
)
def test_a_bad_line_is_located(line, read, tmp_path):
    data = tmp_path / "data.jsonl"
    data.write_bytes(line + b"\n" + GOOD_LINE)
    read(data).failed(f"{data}:1")
    assert list(tmp_path.iterdir()) == [data]


def test_a_bad_line_beyond_the_calibration_rows(quantize, tiny, tmp_path):
    data = tmp_path / "data.jsonl"
    data.write_bytes(GOOD_LINE * 36 + b"{\n")
    quantize(tiny, tmp_path / "out", calib_data=data).failed(f"{data}:37")


def test_invalid_utf8_in_plain_text_is_located(read, tmp_path):
    data = tmp_path / "data.txt"
    data.write_bytes(b"one\ntwo\nthr\xffee\n" + GOOD_LINE)
    read(data).failed(f"{data}:3")


def test_a_missing_file(read, tmp_path):
    read(tmp_path / "absent.jsonl").refused("absent.jsonl")


@pytest.mark.parametrize("read", ["eval", "quantize"], indirect=True)
@pytest.mark.parametrize(
    ("name", "content"), [("a.txt", ""), ("a.jsonl", ""), ("a.jsonl", '\n{"text": ""}\n')]
)
def test_nothing_to_read(name, content, read, tmp_path):
    data = tmp_path / name
    data.write_text(content)
    read(data).failed(data)
    assert list(tmp_path.iterdir()) == [data]


def test_bom_crlf_surrogate_pairs_and_no_final_newline(pare, tiny, tmp_path):
    texts = ["first", "smile \U0001f642 and\r\nmore", "null \0 inside", "last"]
    lines = [json.dumps({"id": i, "text": text}) for i, text in enumerate(texts)]
    data = tmp_path / "data.jsonl"
    data.write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    assert tokenized(pare, tiny, data) == [corpus.encode(text) for text in texts]


@pytest.mark.parametrize("special_tokens", [False, True])
def test_a_text_file_is_one_record(special_tokens, pare, tiny, prose):
    expected = corpus.encode(prose.read_text(), special_tokens)
    assert tokenized(pare, tiny, prose, special_tokens=special_tokens) == [expected]


def test_plain_text_calibrates(quantize, tiny, prose, tmp_path):
    reply = quantize(tiny, tmp_path / "out", calib_data=prose, json=True).json
    assert reply["calibration"]["tokens"] == 8 * 64
