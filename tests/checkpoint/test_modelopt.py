"""pare's files have the tensors and keys of Model Optimizer's own, and mean the same."""

import functools

import pytest
import torch

from reference import checkpoint, corpus, model_optimizer, models
from reference.cases import quick_and_slow
from reference.metrics import relative_error

QFORMATS = ["fp8_dynamic", "fp8_pb_wo", "int8", "w8a16", "w4a16", "w4a8_int4_fp8", "mxfp8"]
QFORMATS += ["mxfp4", "w4a8_mxfp4_fp8", "w4a8_nvfp4_fp8"]
QFORMATS += ["mxfp4_mlp_weight_only", "nvfp4_mlp_weight_only"]
QFORMATS = quick_and_slow(QFORMATS, "fp8_pb_wo", "int8", "w4a8_int4_fp8", "mxfp4")
EXCLUSIONS = {"ignore", "exclude_modules"}


@pytest.fixture(scope="session")
def theirs(wide, tmp_path_factory):
    """Gives the folder of `wide` as Model Optimizer quantizes and exports it."""
    return functools.cache(
        lambda *presets: model_optimizer.export(wide, tmp_path_factory.mktemp("theirs"), *presets)
    )


def tensors_of(folder):
    """It drops all axes of the scale of a single tile, though vLLM expects the four."""
    tiled = "PB_WO" in (folder / "hf_quant_config.json").read_text()
    return {
        name: tensor.view(1, 1, 1, 1) if tiled and not tensor.ndim else tensor
        for name, tensor in checkpoint.read_tensors(folder).items()
    }


def layout(folder):
    return {name: (tensor.dtype, tensor.shape) for name, tensor in tensors_of(folder).items()}


def comparable(settings):
    """It sums its exclusions up as globs, and sorts its targets."""
    settings = {key: key in EXCLUSIONS or value for key, value in settings.items()}
    for group in settings.get("config_groups", {}).values():
        group["targets"].sort()
    return settings | {"producer": None, "quant_algo": settings["quant_algo"].upper()}


def both_settings(folder):
    return [
        comparable(checkpoint.read_json(folder / "config.json")["quantization_config"]),
        comparable(checkpoint.read_json(folder / "hf_quant_config.json")["quantization"]),
    ]


@pytest.mark.parametrize("qformat", QFORMATS)
def test_the_same_tensors_and_settings(qformat, written, theirs):
    ours = written(qformat, "modelopt")
    assert layout(ours) == layout(theirs(qformat))
    assert both_settings(ours) == both_settings(theirs(qformat))


@pytest.mark.parametrize("qformat", QFORMATS)
def test_its_codes_mean_the_source_s_weights(qformat, theirs, wide, decode, export):
    """Codes that are read in another order, or under other scales, are off by 100% and more."""
    decoded, source = decode(theirs(qformat)), checkpoint.read_tensors(wide)
    assert decoded.keys() == source.keys()
    for name, tensor in source.items():
        error = (decoded[name] - tensor.float()).norm() / tensor.float().norm()
        assert error < (0.15 if "4" in qformat else 0.03), name
    again = checkpoint.read_tensors(export(theirs(qformat), to="modelopt"))
    expected = tensors_of(theirs(qformat))
    if qformat == "w4a8_int4_fp8":
        # It gives a fused group the largest of these. pare leaves room for the code -8.
        for group in models.fused_groups():
            ours, own = ([t.pop(f"{m}.weight_scale_2") for m in group] for t in (again, expected))
            torch.testing.assert_close(max(ours), max(own) * 8 / 7, rtol=1e-6, atol=0)
    checkpoint.assert_same_bits(again, expected)


@pytest.mark.parametrize(
    "presets",
    [
        ("nvfp4", "fp8_down_proj", "fp8_kv"),
        ("fp8", "nvfp4_kv"),
        pytest.param(("fp8", "fp8_kv", "fp8_head"), marks=pytest.mark.slow),
    ],
    ids="+".join,
)
def test_mixtures_and_caches_come_back_untouched(presets, theirs, export):
    source = theirs(*presets)
    again = export(source, to="modelopt")
    checkpoint.assert_same_bits(checkpoint.read_tensors(again), checkpoint.read_tensors(source))
    assert both_settings(again) == both_settings(source)


@pytest.mark.parametrize("cache", ["fp8", "nvfp4"])
def test_a_cast_cache_has_no_scales_and_a_range_of_448(cache, written, probe, tmp_path):
    folder, rows = written("w8a16", "modelopt", kv_cache_qformat=f"{cache}_cast"), [[5, 6, 7, 8]]
    assert layout(folder) == layout(written("w8a16", "modelopt"))
    spelt = checkpoint.copy(folder, tmp_path)
    with checkpoint.editing_tensors(spelt) as tensors:
        for module in models.linears():
            if module.endswith(("k_proj", "v_proj")):
                tensors[f"{module}.{module[-6]}_scale"] = torch.tensor(1.0)
    cast = probe.logits(folder, rows)
    assert torch.equal(cast, probe.logits(spelt, rows))
    assert relative_error(cast, probe.logits(written("w8a16", "modelopt"), rows)) > 0.01


def test_a_cache_beside_dense_layers(written, export, probe, pare, tmp_path):
    folder = written("nvfp4_mlp_only", "modelopt", kv_cache_qformat="fp8")
    rows, name = corpus.random_rows(8), "model.layers.1.self_attn.v_proj.v_scale"
    other = export(folder, to="compressed-tensors")
    assert relative_error(probe.logits(other, rows), probe.logits(folder, rows)) < 1e-5
    damaged = checkpoint.copy(folder, tmp_path)
    with checkpoint.editing_tensors(damaged) as tensors:
        del tensors[name]
    outcome = pare.run("inspect", damaged, json=True)
    assert "lack their scales" in outcome.warnings
    assert outcome.json["kv_cache"] is None


def test_an_affine_cache_brings_a_warning(written, pare, tmp_path):
    folder = checkpoint.copy(
        written("nvfp4_mlp_only", "modelopt", kv_cache_qformat="fp8"), tmp_path
    )
    assert pare.json("inspect", folder)["kv_cache"] == "fp8"
    with checkpoint.editing_tensors(folder) as tensors:
        tensors["model.layers.0.self_attn.k_proj.k_bias"] = torch.zeros(2, 1, 32)
    outcome = pare.run("inspect", folder, json=True)
    assert "affine" in outcome.warnings
    assert outcome.json["kv_cache"] is None


def test_a_quantized_embedding_is_listed_by_name(written):
    folder = written("w4a16_nvfp4", "modelopt", embedding_qformat="w4a16_nvfp4")
    for settings in both_settings(folder):
        assert settings["quant_algo"] == "MIXED_PRECISION"
        assert settings["quantized_layers"]["model.embed_tokens"]["quant_algo"] == "W4A16_NVFP4"
