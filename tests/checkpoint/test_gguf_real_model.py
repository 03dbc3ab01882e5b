"""llama.cpp and pare agree on the real model's GGUF files."""

import json

import pytest
from transformers import PreTrainedTokenizerFast

from reference import corpus, llama_cpp
from reference.gguf_files import FILE

pytestmark = [pytest.mark.slow, pytest.mark.heavy, llama_cpp.needed]

LENGTH, WINDOWS = 512, 4
QFORMATS = [
    *(None, "q8_0", "q6_k", "q5_k", "q5_1", "q5_0", "q4_k", "q4_k_m", "q4_1", "q4_0"),
    *("w4a16_mxfp4", "nvfp4"),
]


@pytest.fixture(scope="module")
def text(corpora, tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "wiki.txt"
    path.write_text((corpora / "wikitext-2-raw" / "wiki.test.raw").read_text()[:50_000])
    return path


@pytest.fixture(scope="module")
def exported(pare, smollm, tmp_path_factory):
    output = tmp_path_factory.mktemp("gguf") / "dense"
    pare.run("export", smollm, output=output, to="gguf").succeeded()
    return output / FILE


@pytest.mark.parametrize("qformat", QFORMATS)
def test_perplexity(qformat, quantize, probe, smollm, exported, text, tmp_path):
    file = tmp_path / "gguf" / FILE if qformat else exported
    if qformat:
        quantize(smollm, file.parent, qformat=qformat, to="gguf", no_verify=True).succeeded()
    scores = llama_cpp.score(file, text, LENGTH, WINDOWS)
    assert scores.rows == corpus.windows(smollm, text, LENGTH, WINDOWS)
    ours = scores.beside(probe.logits(file, scores.rows)).perplexity
    print(f"{qformat}: llama.cpp {scores.perplexity:.4f}, pare {ours:.4f}")
    assert ours == pytest.approx(scores.perplexity, rel=0.005)


def test_token_ids(pare, smollm, exported, corpora, tmp_path):
    text = (corpora / "wikitext-2-raw" / "wiki.test.raw").read_text()
    expected = PreTrainedTokenizerFast.from_pretrained(smollm)(text)["input_ids"]
    assert llama_cpp.tokenize(exported, text) == expected
    data = corpus.write_jsonl(tmp_path / "wiki.jsonl", [text])
    assert json.loads(pare.run("tokenize", exported, data=data).succeeded().stdout) == expected


def test_chat_template(pare, smollm, exported, tmp_path):
    question = [{"role": "user", "content": "Name 3 colors."}]
    tokenizer = PreTrainedTokenizerFast.from_pretrained(smollm)
    prompt = tokenizer.apply_chat_template(question, add_generation_prompt=True)["input_ids"]
    assert llama_cpp.chat_prompt(exported, question[0]["content"]) == prompt

    chat = [*question, {"role": "assistant", "content": "Red, green, blue."}]
    (tmp_path / "chat.jsonl").write_text(json.dumps({"messages": chat}))
    ids = pare.run("tokenize", exported, data=tmp_path / "chat.jsonl").succeeded().stdout
    assert json.loads(ids) == tokenizer.apply_chat_template(chat)["input_ids"]
