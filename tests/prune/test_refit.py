"""What the refit wins back."""

import re

import pytest
import torch

from reference import checkpoint, corpus, minitron, models
from reference.cases import quick_and_slow

SHAPES = {
    "mlp": {"intermediate_size": 48},
    "width": {"hidden_size": 40},
    "heads": {"num_attention_heads": 4},
    "groups": {"num_key_value_heads": 1},
    "depth": {"num_hidden_layers": 3},
}


@pytest.mark.heavy
@pytest.mark.parametrize("shape", quick_and_slow([*SHAPES], "mlp", "width"))
def test_more_effort_does_less_damage(shape, pare, prune, source, prose, tmp_path):
    def kl(name, **options):
        output = tmp_path / name
        options |= {"calib_size": 48, "seq_length": 64, "cache": tmp_path / "cache"}
        prune(source, output, SHAPES[shape], **options).succeeded()
        return pare.score(output, prose, against=source)["kl"]

    plain = kl("plain", no_refit=True)
    fast, default, best = (kl(effort, effort=effort) for effort in ("fast", "default", "best"))
    assert best < default < fast <= plain
    assert default < 0.8 * plain


def test_copies_are_made_up_for_exactly(prune, tmp_path):
    """Of each pair of equal channels and heads, one must stay. Minitron keeps the large pairs."""
    source = models.write(tmp_path / "source", dtypes=[torch.float32], intermediate_size=64)
    with checkpoint.editing_tensors(source) as tensors:
        for name, tensor in tensors.items():
            if name.endswith(("gate_proj.weight", "up_proj.weight")):
                tensor[32:] = tensor[:32]
            if name.endswith("q_proj.weight"):
                tensor.view(2, 2, 16, 64)[:, 1] = tensor.view(2, 2, 16, 64)[:, 0]
    shape = {"intermediate_size": 32, "num_attention_heads": 2}
    reply = prune(source, tmp_path / "out", shape, effort="fast", json=True).json
    kept = minitron.importance(tmp_path / "out")["model.layers.0.mlp.kept"]
    assert sorted((kept % 32).tolist()) == list(range(32))
    assert reply["kl"] < 0.01 * reply["plain_kl"]


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.lengthy
def test_what_was_judged_is_what_ships(tied, prune, probe, tmp_path):
    settings = {"tie_word_embeddings": tied, "attention_bias": True, "num_hidden_layers": 3}
    source = models.write(tmp_path / "source", dtypes=[torch.float32], **settings)
    shape = {"hidden_size": 48, "intermediate_size": 80, "dropped_layers": [0]}
    outcome = prune(source, tmp_path / "out", shape, calib_size=32, json=True)
    assert outcome.json["refit"] == "tuned"  # by default, since a layer goes
    judged = float(min(re.findall(r"([\d.]+) tuned", outcome.stderr), key=float))
    assert outcome.json["kl"] == pytest.approx(judged, abs=1e-4)
    rows, network = corpus.random_rows(30), models.load(tmp_path / "out")
    assert network.config.tie_word_embeddings == tied
    expected = models.logits(network, rows)
    torch.testing.assert_close(probe.logits(tmp_path / "out", rows), expected, atol=1e-4, rtol=0)


def test_a_refit_that_does_harm_is_not_kept(prune, source, tmp_path):
    """A few tokens are too few to fit to."""
    options = {"calib_size": 1, "seq_length": 4, "score_size": 32, "json": True}
    reply = prune(source, tmp_path / "out", {"intermediate_size": 95}, **options).json
    assert reply["refit"] != "fitted"
    assert reply["kl"] <= reply["plain_kl"] * (1 + 1e-4)


@pytest.mark.lengthy
def test_blocks_that_are_silent(prune, source, tmp_path):
    silent = checkpoint.copy(source, tmp_path)
    with checkpoint.editing_tensors(silent) as tensors:
        tensors["model.layers.1.mlp.up_proj.weight"].zero_()
        tensors["model.layers.2.input_layernorm.weight"].zero_()
        tensors["model.norm.weight"][:3] = 0
    shape = {"intermediate_size": 48, "hidden_size": 56, "num_attention_heads": 6}
    reply = prune(silent, tmp_path / "out", shape, effort="best", json=True).json
    assert reply["kl"] < reply["plain_kl"]


@pytest.mark.parametrize("precision", ["fp32", "auto"])
@pytest.mark.lengthy
def test_batches_and_threads_change_no_bit(precision, prune, source, tmp_path):
    shape = {"hidden_size": 48, "intermediate_size": 40, "num_hidden_layers": 3}
    for batch, threads in (1, 1), (5, 3):
        options = {"calib_batch_size": batch, "threads": threads, "precision": precision}
        prune(source, tmp_path / str(batch), shape, no_pack=True, **options).succeeded()
    checkpoint.assert_same_bits(*(checkpoint.read_tensors(tmp_path / name) for name in "15"))


@pytest.mark.slow
def test_streams_that_spill_change_no_bit(prune, tmp_path):
    """With the model's own rows, each stream takes over 96 MiB. One batch of all never spills."""
    sizes = {"hidden_size": 512, "head_dim": 16, "intermediate_size": 32, "num_hidden_layers": 3}
    source = models.write(tmp_path / "source", **sizes)
    shape = {"hidden_size": 504, "intermediate_size": 24, "dropped_layers": [1]}
    data = corpus.write_jsonl(tmp_path / "text.jsonl", corpus.texts(400))
    options = {"calib_data": data, "calib_size": 160, "seq_length": 64, "effort": "best"}
    for name, batch in ("spilled", 4), ("resident", 800):
        reply = prune(source, tmp_path / name, shape, calib_batch_size=batch, json=True, **options)
        assert reply.json["calibration"]["tokens"] * 504 * 4 > 96 << 20
        assert reply.json["refit"] == "tuned"
    checkpoint.assert_same_bits(
        *(checkpoint.read_tensors(tmp_path / name) for name in ("spilled", "resident"))
    )
