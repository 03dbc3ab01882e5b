"""`pare eval --task ppl` against PyTorch."""

import pytest
import torch

from reference import checkpoint, corpus, metrics, models


@pytest.mark.parametrize(("length", "samples"), [(64, None), (64, 3), (2, 5), (777, 1000)])
def test_windows(length, samples, pare, tiny, prose):
    expected = metrics.score(models.load(tiny), corpus.windows(tiny, prose, length, samples))
    reply = pare.score(tiny, prose, seq_length=length, samples=samples)
    assert {key: reply[key] for key in expected} == pytest.approx(expected, rel=1e-5)


def test_jsonl_documents_are_joined_in_order(pare, tiny, tmp_path):
    texts = corpus.texts(6)
    stream = [token for text in texts for token in [*corpus.encode(text), corpus.EOS]]
    expected = metrics.score(models.load(tiny), [stream[i : i + 64] for i in range(0, 256, 64)])
    reply = pare.score(tiny, corpus.write_jsonl(tmp_path / "data.jsonl", texts), samples=4)
    assert reply["perplexity"] == pytest.approx(expected["perplexity"], rel=1e-5)


def test_against_a_model_of_another_shape(pare, tiny, prose, tmp_path):
    """Its sharper head makes KL(reference || model) differ from the reverse."""
    other = models.write(tmp_path / "other", "llama", hidden_size=96, num_hidden_layers=1)
    with checkpoint.editing_tensors(other) as tensors:
        tensors["lm_head.weight"] *= 4
    rows = corpus.windows(tiny, prose, 64)
    expected = metrics.score(models.load(tiny), rows, against=models.load(other))
    reply = pare.score(tiny, prose, against=other)
    assert {key: reply[key] for key in expected} == pytest.approx(expected, rel=1e-4)


def test_against_itself(pare, tiny, prose):
    reply = pare.score(tiny, prose, against=tiny)
    assert reply["kl"] == pytest.approx(0, abs=1e-6)
    assert reply["top1_agreement"] == 1
    assert reply["reference_perplexity"] == reply["perplexity"]


def test_a_vocabulary_of_many_tiles(pare, prose, tmp_path):
    folder = models.write(tmp_path / "model", vocab_size=20011, num_hidden_layers=1)
    other = models.write(tmp_path / "other", vocab_size=20011)
    rows = corpus.windows(folder, prose, 150, 4)
    expected = metrics.score(models.load(folder), rows, against=models.load(other))
    reply = pare.score(folder, prose, against=other, seq_length=150, samples=4)
    assert {key: reply[key] for key in expected} == pytest.approx(expected, rel=1e-4)


def test_logits_whose_exponential_overflows(pare, tiny, prose, tmp_path):
    folder = checkpoint.copy(tiny, tmp_path)
    with checkpoint.editing_tensors(folder) as tensors:
        tensors["lm_head.weight"] *= 32
    expected = metrics.score(models.load(folder), corpus.windows(tiny, prose, 64))
    assert pare.score(folder, prose)["perplexity"] == pytest.approx(expected["perplexity"], 1e-3)


def test_against_a_different_tokenizer(pare, tiny, prose, tmp_path):
    other = checkpoint.copy(tiny, tmp_path)
    with checkpoint.editing_json(other / "tokenizer.json") as tokenizer:
        ids = tokenizer["model"]["vocab"]
        ids["a"], ids["e"] = ids["e"], ids["a"]
    pare.run("eval", tiny, task="ppl", data=prose, against=other).refused("token")


def test_a_model_that_gives_nan(pare, tiny, prose, tmp_path):
    folder = checkpoint.copy(tiny, tmp_path)
    with checkpoint.editing_tensors(folder) as tensors:
        tensors["model.layers.1.mlp.down_proj.weight"][3, 3] = torch.nan
    pare.run("eval", folder, task="ppl", data=prose, json=True).failed()


def test_less_than_one_window(pare, tiny, tmp_path):
    data = tmp_path / "short.txt"
    data.write_text(corpus.text_of_length(63))
    pare.run("eval", tiny, task="ppl", data=data, seq_length=64).failed(data, "63")


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_rerun_gives_the_same_score(precision, pare, tiny, prose):
    first, second = (pare.score(tiny, prose, precision=precision, threads=3) for _ in range(2))
    assert first["perplexity"] == second["perplexity"]
    assert first["precision"] == precision
