"""pare runs quantized checkpoints, its own and Model Optimizer's, as PyTorch decodes them."""

import pytest
import torch

from reference import checkpoint, corpus, decoder, metrics, models
from reference.decoder import QFORMATS
from reference.metrics import relative_error
from reference.probes import LEVELS

UP = "model.layers.1.mlp.up_proj"
ROWS = corpus.random_rows(70, 1, 33)


@pytest.fixture(params=["pare", "Model Optimizer"])
def written(request):
    return request.getfixturevalue("quantized" if request.param == "pare" else "exported")


@pytest.fixture
def load(pare, prose):
    return lambda model: pare.run("eval", model, task="ppl", data=prose, seq_length=16, samples=1)


def activations(count, width):
    """Mostly in the calibrated range, with a zero block, a zero row and values that clip."""
    values = torch.randn(count, width, generator=torch.Generator().manual_seed(count))
    values[0, :16] = 0
    values[2::7] *= 0.01
    values[3::7, 5] = -300
    values[4::7] = 0
    return values


def assert_linear(probe, folder, module, count, **options):
    tensors = checkpoint.read_tensors(folder)
    inputs = activations(count, decoder.weight(tensors, module).shape[1])
    if options.get("precision") == "bf16":
        inputs = inputs.bfloat16().float()
    actual = probe.linear(folder, module, inputs, **options)
    assert relative_error(actual, decoder.linear(tensors, module, inputs)) < 1e-5, (module, count)


@pytest.mark.parametrize("qformat", QFORMATS)
def test_each_linear_layer(qformat, written, probe):
    for module in models.linears():
        assert_linear(probe, written(qformat), module, 37)


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("qformat", QFORMATS)
def test_each_kernel(qformat, precision, level, exported, probe):
    """Every code times its block scale is exact in BF16, so that precision is no excuse."""
    for count in 1, 3, 32, 131:
        for module in UP, "model.layers.0.mlp.down_proj":
            assert_linear(probe, exported(qformat), module, count, precision=precision, level=level)


@pytest.mark.parametrize("level", LEVELS)
def test_bf16_rounds_the_inputs_of_a_dense_product(level, tiny, probe):
    inputs = activations(37, 64)
    expected = decoder.linear(checkpoint.read_tensors(tiny), UP, inputs.bfloat16())
    assert relative_error(probe.linear(tiny, UP, inputs, "bf16", level), expected) < 1e-5


@pytest.mark.parametrize("mode", ["walk", "decode"])
def test_weight_only_logits(mode, written, probe):
    folder = written("w4a16_nvfp4")
    expected = models.logits(decoder.load(folder), ROWS)
    assert relative_error(probe.logits(folder, ROWS, mode), expected) < 1e-4


@pytest.mark.parametrize("mode", ["walk", "decode"])
@pytest.mark.parametrize("qformat", ["nvfp4", "fp8"])
def test_logits_with_quantized_inputs(qformat, mode, written, probe):
    """A flipped rounding disturbs the rest of its row, so the rows are short and many."""
    rows = corpus.random_rows(*[6] * 40)
    expected = models.logits(decoder.load(written(qformat)), rows)
    actual = probe.logits(written(qformat), rows, mode)
    errors = torch.tensor([relative_error(a, e) for a, e in zip(actual, expected, strict=True)])
    assert (errors < 1e-4).float().mean() > 0.9


@pytest.mark.parametrize(
    ("qformat", "tolerance"), [("nvfp4", 0.02), ("w4a16_nvfp4", 0.001), ("fp8", 0.002)]
)
def test_scores(qformat, tolerance, written, pare, tiny, prose):
    """A random model's perplexity barely notices quantization, but the KL measures nothing else."""
    folder = written(qformat)
    rows = corpus.windows(tiny, prose, 64)
    expected = metrics.score(decoder.load(folder), rows, models.load(tiny))
    reply = pare.score(folder, prose, against=tiny)
    assert reply["perplexity"] == pytest.approx(expected["perplexity"], rel=tolerance)
    assert reply["kl"] == pytest.approx(expected["kl"], rel=0.05)


def test_partly_quantized(exported, probe):
    folder = exported("nvfp4_mlp_only")
    assert len(checkpoint.quantized_modules(checkpoint.read_tensors(folder))) == 6
    for module in models.linears(1):
        assert_linear(probe, folder, module, 5)


@pytest.mark.parametrize("kept", ["config.json", "hf_quant_config.json"])
def test_either_config_is_enough(kept, exported, probe, tmp_path):
    folder = checkpoint.copy(exported("nvfp4"), tmp_path)
    if kept == "config.json":
        (folder / "hf_quant_config.json").unlink()
    else:
        with checkpoint.editing_json(folder / "config.json") as config:
            del config["quantization_config"]
    assert_linear(probe, folder, UP, 5)


@pytest.mark.parametrize(
    ("qformat", "part"),
    [
        ("nvfp4", "weight_scale"),
        ("nvfp4", "weight_scale_2"),
        ("nvfp4", "input_scale"),
        ("w4a16_nvfp4", "weight_scale_2"),
        ("fp8", "weight_scale"),
        ("fp8", "input_scale"),
    ],
)
@pytest.mark.parametrize("fault", ["missing", "misshapen", "NaN"])
def test_wrong_scale(qformat, part, fault, exported, load, tmp_path):
    folder, name = checkpoint.copy(exported(qformat), tmp_path), f"{UP}.{part}"
    with checkpoint.editing_tensors(folder) as tensors:
        scale = tensors.pop(name)
        if fault == "misshapen":
            tensors[name] = torch.ones(2, 2).to(scale.dtype)
        elif fault == "NaN":
            tensors[name] = torch.full(scale.shape, torch.nan).to(scale.dtype)
    load(folder).failed(UP if fault == "NaN" else name)


@pytest.mark.parametrize("qformat", ["nvfp4", "fp8"])
def test_codes_are_never_taken_for_weights(qformat, exported, load, tmp_path):
    folder = checkpoint.copy(exported(qformat), tmp_path)
    (folder / "hf_quant_config.json").unlink()
    with checkpoint.editing_json(folder / "config.json") as config:
        del config["quantization_config"]
    with checkpoint.editing_tensors(folder) as tensors:
        for name in [name for name in tensors if "_scale" in name]:
            del tensors[name]
    load(folder).failed("_proj.weight")


def test_a_smoothing_scale_is_never_ignored(exported, load, tmp_path):
    folder = checkpoint.copy(exported("nvfp4"), tmp_path)
    with checkpoint.editing_tensors(folder) as tensors:
        tensors[f"{UP}.pre_quant_scale"] = torch.full([64], 2.0, dtype=torch.bfloat16)
    load(folder).failed("pre_quant_scale")


@pytest.mark.parametrize(
    ("settings", "named"),
    [({"quant_algo": "NVFP4_SVD"}, "NVFP4_SVD"), ({"group_size": 64}, "group_size of 64")],
)
def test_its_other_formats_are_refused_by_name(settings, named, exported, load, tmp_path):
    folder = checkpoint.copy(exported("nvfp4"), tmp_path)
    (folder / "hf_quant_config.json").unlink()
    with checkpoint.editing_json(folder / "config.json") as config:
        config["quantization_config"] |= settings
    load(folder).failed(named)


@pytest.mark.parametrize("method", ["mxfp4", "bitsandbytes", "quark"])
def test_other_layouts_are_refused_by_name(method, tiny, load, tmp_path):
    folder = checkpoint.copy(tiny, tmp_path)
    with checkpoint.editing_json(folder / "config.json") as config:
        config["quantization_config"] = {"quant_method": method}
    assert method in load(folder).failed().replace(str(folder), "")


@pytest.mark.parametrize("truth", ["dense", "quantized"])
def test_settings_that_disagree_with_the_tensors(truth, exported, tiny, load, tmp_path):
    assert load(exported("nvfp4")).warnings == ""
    settings = checkpoint.read_json(exported("nvfp4") / "hf_quant_config.json")
    if truth == "quantized":
        settings["quantization"]["exclude_modules"].append("model.layers.0.self_attn*")
    folder = checkpoint.copy(tiny if truth == "dense" else exported("nvfp4"), tmp_path)
    checkpoint.write_json(folder / "hf_quant_config.json", settings)
    assert f"model.layers.0.self_attn.q_proj is {truth}" in load(folder).warnings
