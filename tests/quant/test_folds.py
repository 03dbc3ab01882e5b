"""Smoothing, rotating and permuting change a model's tensors, and not what it computes."""

import pytest
import torch

from reference import checkpoint, corpus, models
from reference.cases import quick_and_slow
from reference.metrics import relative_error

ALL = "permute+awq+rotate+gptq+fisher"
FAMILIES = {
    "llama": {"attention_bias": True, "mlp_bias": True},
    "qwen2": {"num_key_value_heads": 1},
    "qwen3": {"head_dim": 48},
    "mistral": {"num_key_value_heads": 4, "sliding_window": 9},
}
CASES = [(ALL, family) for family in FAMILIES]
CASES += [(step, "qwen2") for step in ("smoothquant", "awq", "rotate", "permute")]
ROWS = corpus.random_rows(40, 7)


def logits(folder):
    return models.logits(models.load(folder), ROWS)


@pytest.mark.parametrize(
    ("algorithm", "family"), quick_and_slow(CASES, *CASES[:3], ("smoothquant", "qwen2"))
)
def test_logits_are_unchanged(algorithm, family, quantize, tmp_path):
    source = models.write(tmp_path / "source", family, [torch.float32], **FAMILIES[family])
    output = tmp_path / "out"
    reply = quantize(source, output, algorithm=algorithm, no_rounding=True, json=True).json
    assert (reply["layout"], reply["quantized_layers"]) == ("dense", 0)
    assert relative_error(logits(output), logits(source)) < 1e-4

    before, after = checkpoint.read_tensors(source), checkpoint.read_tensors(output)
    changed = {name for name in before if not torch.allclose(before[name], after[name], rtol=0.01)}
    expected = {"rotate": ["o_proj", "v_proj"], "permute": ["down_proj", "gate_proj"]}
    for layer in expected.get(algorithm, ["o_proj", "q_proj", "down_proj", "input_layernorm"]):
        assert any(layer in name for name in changed), layer


def test_a_dead_channel_and_a_gain_of_zero(quantize, uneven, tmp_path):
    source = checkpoint.copy(uneven, tmp_path)
    with checkpoint.editing_tensors(source) as tensors:
        tensors["model.layers.0.input_layernorm.weight"][:40] = 0
        tensors["model.layers.0.mlp.up_proj.weight"][3] = 0
        tensors["model.layers.1.mlp.down_proj.weight"][:, 7] = 0
    quantize(source, tmp_path / "out", algorithm=ALL, no_rounding=True).succeeded()
    assert relative_error(logits(tmp_path / "out"), logits(source)) < 1e-4


def test_layers_that_are_left_out_still_fit_their_neighbours(quantize, uneven, tmp_path):
    options = {"algorithm": ALL, "no_rounding": True, "include": ["*.o_proj", "*.down_proj"]}
    quantize(uneven, tmp_path / "out", **options).succeeded()
    assert relative_error(logits(tmp_path / "out"), logits(uneven)) < 1e-4


@pytest.mark.parametrize("algorithm", ["smoothquant", "awq"])
def test_smoothing_tames_huge_channels(algorithm, fitted):
    assert fitted("int8", algorithm)[1]["kl"] < 0.2 * fitted("int8", "max")[1]["kl"]
