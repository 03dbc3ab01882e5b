"""Quantizing models with experts, recurrent layers and Gemma's norms."""

import pytest
import torch

from reference import checkpoint, compressed, corpus, families, models
from reference.cases import quick_and_slow
from reference.command import Command
from reference.metrics import relative_error

ROWS = corpus.random_rows(40)
DEFAULT = {"algorithm": None, "calib_size": 16}
NEMOTRON = "even nemotron_h"


@pytest.mark.parametrize("case", quick_and_slow(families.EVEN_CASES, NEMOTRON, "even gemma3"))
def test_the_default_beats_plain_rounding(case, of_family, quantize, probe, pare, tmp_path):
    def run(name, **options):
        options |= {"qformat": "w4a16", "group_size": 32, "calib_size": 16, "json": True}
        return quantize(of_family(case), tmp_path / name, **options).json["kl"]

    assert run("fitted", algorithm=None) < 0.95 * run("plain")
    pare.run("export", tmp_path / "fitted", "-o", tmp_path / "dense", to="dense").succeeded()
    actual = probe.logits(tmp_path / "fitted", ROWS)
    for network in models.load(tmp_path / "dense"), compressed.load(tmp_path / "fitted"):
        assert relative_error(actual, models.logits(network, ROWS)) < 1e-4


@pytest.mark.parametrize("case", families.EVEN_CASES)
def test_folds_change_nothing(case, of_family, quantize, probe, tmp_path):
    options = {"algorithm": "rotate+permute+awq", "no_rounding": True}
    quantize(of_family(case), tmp_path / "out", **options).succeeded()
    source, folded = map(checkpoint.read_tensors, [of_family(case), tmp_path / "out"])
    assert any(not torch.equal(source[name], folded[name]) for name in source if "norm" in name)
    expected = models.logits(models.load(of_family(case)), ROWS)
    assert relative_error(probe.logits(tmp_path / "out", ROWS), expected) < 1e-4


@pytest.mark.parametrize("case", quick_and_slow(families.EVEN_CASES, NEMOTRON))
@pytest.mark.parametrize("options", [{"effort": "best", "calib_size": 2}, {"target_bits": 6}])
def test_on_the_guarded_device(options, case, of_family, build, quantize_arguments, tmp_path):
    for device in "guard", "cpu":
        arguments = quantize_arguments(
            of_family(case), tmp_path / device, algorithm=None, **options
        )
        Command(build / "pare_guarded").run(*arguments, device=device).succeeded()
    checkpoint.assert_same_bits(*(checkpoint.read_tensors(tmp_path / d) for d in ("guard", "cpu")))


def test_each_expert_has_the_scale_of_its_own_tokens(of_family, quantize, tmp_path):
    model, text = of_family("even mixtral"), corpus.text_of_length(255)
    data = corpus.write_jsonl(tmp_path / "a.jsonl", [text])
    options = {"calib_data": data, "calib_size": 1, "seq_length": 256, "no_verify": True}
    quantize(model, tmp_path / "out", qformat="fp8", **options).succeeded()
    network, seen = models.load(model), []
    for layer in network.model.layers:
        layer.mlp.experts.register_forward_pre_hook(lambda _, inputs: seen.append(inputs))
    models.logits(network, [[*corpus.encode(text), corpus.EOS]])
    tensors = checkpoint.read_tensors(tmp_path / "out")
    for layer, (inputs, picks, _) in enumerate(seen):
        for expert in range(4):
            own = inputs[(picks == expert).any(-1)]
            scale = tensors[
                f"model.layers.{layer}.block_sparse_moe.experts.{expert}.w1.input_scale"
            ]
            assert len(own) >= 32
            assert float(scale) == pytest.approx(float(own.abs().max()) / 448, rel=1e-4)


@pytest.mark.parametrize("options", [{}, DEFAULT], ids=["max", "default"])
def test_an_expert_without_tokens(options, of_family, quantize, tmp_path):
    model, mixer = checkpoint.copy(of_family(NEMOTRON), tmp_path), "backbone.layers.1.mixer"
    with checkpoint.editing_tensors(model) as tensors:
        tensors[f"{mixer}.gate.e_score_correction_bias"][3] = -9
    warnings = quantize(model, tmp_path / "out", **options).warnings
    assert "1 expert got no tokens" in warnings
    assert f"{mixer}.experts.3" in warnings
    tensors = checkpoint.read_tensors(tmp_path / "out")
    for name in "up_proj", "down_proj":
        scales = [float(tensors[f"{mixer}.experts.{i}.{name}.input_scale"]) for i in range(6)]
        assert min(scales[:3]) / 4 < scales[3] < 4 * max(scales[:3])


@pytest.mark.parametrize(
    ("case", "qformat", "leaves"),
    [
        (NEMOTRON, "mamba_moe_nvfp4_aggressive", {"in_proj", "out_proj", "up_proj", "down_proj"}),
        (NEMOTRON, "mamba_moe_fp8_conservative", {"up_proj", "down_proj"}),
        ("even qwen3_next", "nvfp4_experts_only", {"gate_proj", "up_proj", "down_proj"}),
    ],
)
def test_presets(case, qformat, leaves, of_family, quantize, tmp_path):
    quantize(of_family(case), tmp_path / "out", qformat=qformat).succeeded()
    modules = checkpoint.quantized_modules(checkpoint.read_tensors(tmp_path / "out"))
    assert {module.rpartition(".")[2] for module in modules} == leaves


def test_what_steers_a_recurrence_stays_dense(of_family, quantize, tmp_path):
    quantize(of_family("even qwen3_5"), tmp_path / "out").succeeded()
    settings = checkpoint.read_json(tmp_path / "out/hf_quant_config.json")["quantization"]
    spared = [f"model.layers.0.linear_attn.in_proj_{leaf}" for leaf in "ab"]
    assert settings["exclude_modules"] == ["lm_head", *spared]
