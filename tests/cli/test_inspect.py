"""`pare inspect` against transformers' count and the files themselves."""

import pytest

from reference import checkpoint, corpus, models
from reference.decoder import QFORMATS


@pytest.mark.parametrize("tied", [False, True])
def test_a_dense_model(tied, pare, tmp_path):
    folder = models.write(tmp_path / "model", "qwen3", head_dim=24, tie_word_embeddings=tied)
    expected = {
        "family": "qwen3",
        "parameters": models.load(folder).num_parameters(),
        "bits_per_weight": 16,
        "bytes": (folder / checkpoint.WEIGHTS).stat().st_size,
        "layers": 2,
        "hidden_size": 64,
        "vocabulary": corpus.VOCABULARY,
    }
    reply = pare.json("inspect", folder)
    assert {key: reply[key] for key in expected} == expected
    assert "qwen3" in pare.run("inspect", folder).succeeded().stdout


@pytest.mark.parametrize("qformat", QFORMATS)
def test_scales_count_as_bits_but_not_as_parameters(qformat, pare, exported, tiny):
    parameters = models.load(tiny).num_parameters()
    bits = 8 * sum(tensor.nbytes for tensor in checkpoint.read_tensors(exported(qformat)).values())
    reply = pare.json("inspect", exported(qformat))
    assert reply["parameters"] == parameters
    assert reply["bits_per_weight"] == pytest.approx(bits / parameters, rel=1e-4)
    assert reply["formats"][qformat] == len(models.linears())
