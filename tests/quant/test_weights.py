"""The codes and scales that plain rounding writes."""

import pytest
import torch

from reference import checkpoint, decoder, model_optimizer, models
from reference.decoder import QFORMATS
from reference.probes import LEVELS

DOWN = "model.layers.1.mlp.down_proj"


def without_input_scales(folder):
    tensors = checkpoint.read_tensors(folder)
    return {name: t for name, t in tensors.items() if not name.endswith(".input_scale")}


def assert_model_optimizers_bits(output, source):
    """Whatever is not quantized must be there too, unchanged."""
    expected = source | model_optimizer.quantize_nvfp4(source, models.fused_groups())
    checkpoint.assert_same_bits(without_input_scales(output), expected)


@pytest.mark.parametrize("qformat", ["nvfp4", "w4a16_nvfp4"])
def test_nvfp4_equals_model_optimizers_export(qformat, quantized, exported):
    ours, theirs = quantized(qformat), exported(qformat)
    checkpoint.assert_same_bits(without_input_scales(ours), without_input_scales(theirs))


@pytest.mark.parametrize(
    "settings",
    [
        {"family": "llama", "dtypes": [torch.float16], "tie_word_embeddings": True},
        {"family": "llama", "dtypes": [torch.float32], "hidden_size": 272, "head_dim": 12},
        {"family": "mistral", "dtypes": [torch.float32, torch.bfloat16, torch.float16]},
        {"family": "qwen3", "head_dim": 20, "num_key_value_heads": 1},
    ],
    ids=str,
)
def test_nvfp4_of_each_family_and_dtype(settings, quantize, tmp_path):
    source = models.write(tmp_path / "source", **settings)
    quantize(source, tmp_path / "out").succeeded()
    assert_model_optimizers_bits(tmp_path / "out", checkpoint.read_tensors(source))


@pytest.mark.parametrize("level", LEVELS)
def test_nvfp4_of_awkward_values(level, pare, quantize_arguments, tmp_path):
    source = models.write(tmp_path / "source", dtypes=[torch.float32])
    with checkpoint.editing_tensors(source) as tensors:
        weight = tensors[f"{DOWN}.weight"]
        weight[0, 0] = 2.625  # makes the global scale 2^-10, so that the next are exact ties
        ties = torch.tensor([6, 0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5]) / 8
        weight[1, :16] = torch.cat([ties, -ties])
        weight[2, :16] = 0
        weight[3, :16] = -0.0
        weight[4, 3] = -0.0
        weight[5] = 1e-42
        weight[6:46] *= torch.logspace(-10, 0, 40)[:, None]
        tensors["model.layers.0.self_attn.k_proj.weight"][0, 0] = 3e4
    arguments = quantize_arguments(source, tmp_path / "out", no_verify=True)
    pare.run(*arguments, environment={"PARE_CPU": level}).succeeded()
    assert_model_optimizers_bits(tmp_path / "out", checkpoint.read_tensors(source))


def test_fp8_equals_pytorchs_cast(quantized, tiny):
    expected = checkpoint.read_tensors(tiny)
    for group in models.fused_groups():
        scale = max(expected[f"{module}.weight"].float().abs().max() for module in group) / 448
        for module in group:
            codes = decoder.round_e4m3(expected[f"{module}.weight"].float() / scale)
            expected[f"{module}.weight"] = codes.to(torch.float8_e4m3fn)
            expected[f"{module}.weight_scale"] = scale
    checkpoint.assert_same_bits(without_input_scales(quantized("fp8")), expected)


@pytest.mark.parametrize("qformat", QFORMATS)
@pytest.mark.parametrize("value", [0, 1e-42])
def test_a_vanishing_layer_gets_usable_scales(value, qformat, quantize, tmp_path):
    """Model Optimizer divides by zero here. The inputs of the next layer vanish too."""
    source = models.write(tmp_path / "source", dtypes=[torch.float32])
    with checkpoint.editing_tensors(source) as tensors:
        for module in models.fused_groups()[-2]:
            tensors[f"{module}.weight"].fill_(value)
    assert quantize(source, tmp_path / "out", qformat=qformat, json=True).json["kl"] < 1

    written = checkpoint.read_tensors(tmp_path / "out")
    for name in (name for name in written if "_scale" in name):
        assert written[name].float().isfinite().all() and (written[name].float() > 0).all(), name
    assert decoder.weight(written, "model.layers.1.mlp.up_proj").abs().max() < 1e-30


@pytest.mark.parametrize("qformat", QFORMATS)
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_weight_that_is_not_finite(value, qformat, quantize, tiny, tmp_path):
    source = checkpoint.copy(tiny, tmp_path)
    with checkpoint.editing_tensors(source) as tensors:
        tensors[f"{DOWN}.weight"][7, 21] = value
    quantize(source, tmp_path / "out", qformat=qformat).failed("model.layers.1.mlp")
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize(
    ("old", "new"), [("nvfp4", "nvfp4"), ("nvfp4", "w4a16_nvfp4"), ("w4a16_nvfp4", "nvfp4")]
)
def test_nvfp4_codes_survive_requantizing(old, new, quantize, exported, tmp_path):
    """These codes never reach 6, as after a scale search, so rounding again would change them."""
    source = checkpoint.copy(exported(old), tmp_path)
    with checkpoint.editing_tensors(source) as tensors:
        tensors[f"{DOWN}.weight"] &= 0xBB
    quantize(source, tmp_path / "out", qformat=new).succeeded()
    checkpoint.assert_same_bits(*map(without_input_scales, [tmp_path / "out", source]))


def test_fp8_codes_survive_requantizing(quantize, quantized, tmp_path):
    source = checkpoint.copy(quantized("fp8"), tmp_path)
    with checkpoint.editing_tensors(source) as tensors:
        tensors[f"{DOWN}.weight"].view(torch.uint8).bitwise_and_(0xF7)
    quantize(source, tmp_path / "out", qformat="fp8").succeeded()
    checkpoint.assert_same_bits(*map(without_input_scales, [tmp_path / "out", source]))


def test_an_fp8_source_is_decoded_first(quantize, exported, tmp_path):
    assert quantize(exported("fp8"), tmp_path / "out", json=True).json["kl"] > 0
    source = decoder.dense_tensors(checkpoint.read_tensors(exported("fp8")))
    assert_model_optimizers_bits(tmp_path / "out", source)
