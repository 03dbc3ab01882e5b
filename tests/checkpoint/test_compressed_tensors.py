"""pare and transformers with compressed-tensors agree, on each other's files."""

import functools

import pytest
import torch

from reference import checkpoint, compressed, corpus, metrics, models
from reference.cases import quick_and_slow
from reference.metrics import relative_error

CT = "compressed-tensors"
UP = "model.layers.1.mlp.up_proj"
ROWS = corpus.random_rows(*[4] * 24)
# One flipped rounding of an input changes those that follow it. That noise alone exceeds the
# tolerance on a few thousand tokens.
WINDOWS_WITH_EXACT_INPUTS, WINDOWS_WITH_ROUNDED_INPUTS = 8, 80
# On 80 windows, two runs of transformers itself differ by a standard error of 0.2% in this format.
WINDOWS_OF_W4A8 = 240

QFORMATS = {
    "nvfp4": "nvfp4-pack-quantized",
    "w4a16_nvfp4": "nvfp4-pack-quantized",
    "w4a16_nvfp4_32": "nvfp4-pack-quantized",
    "w4a8_nvfp4_fp8": "nvfp4-pack-quantized",
    "mxfp4": "mxfp4-pack-quantized",
    "w4a16_mxfp4": "mxfp4-pack-quantized",
    "w4a8_mxfp4_fp8": "mxfp4-pack-quantized",
    "mxfp8": "mxfp8-quantized",
    "w8a16_mxfp8": "mxfp8-quantized",
    "fp8": "float-quantized",
    "fp8_dynamic": "float-quantized",
    "fp8_block": "float-quantized",
    "fp8_pb_wo": "float-quantized",
    "int8": "int-quantized",
    "w8a8": "int-quantized",
    "w8a16": "pack-quantized",
    "w4a16": "pack-quantized",
    "w4a16_asym": "pack-quantized",
    "w4a8": "pack-quantized",
    "w4afp8": "pack-quantized",
    "w4a8_int4_fp8": "pack-quantized",
}
QUICK = ["nvfp4", "mxfp4", "mxfp8", "fp8", "fp8_dynamic", "fp8_block", "w8a8", "w4a16_asym"]
PRESETS = ["NVFP4", "NVFP4A16", "MXFP4", "MXFP8", "FP8", "FP8_DYNAMIC", "FP8_BLOCK"]
PRESETS += ["W8A8", "W8A16", "W4A16", "W4A16_ASYM", "W4A8", "W4AFP8"]


@pytest.fixture(scope="session")
def theirs(wide, tmp_path_factory):
    """Gives the folder of `wide` as the library quantizes it."""
    return functools.cache(
        lambda preset: compressed.write(wide, tmp_path_factory.mktemp(preset), {"Linear": preset})
    )


def settings(folder):
    return checkpoint.read_json(folder / "config.json")["quantization_config"]


@pytest.fixture
def assert_agree(decode, probe, monkeypatch):
    compressed.round_tokens_as_kernels_do(monkeypatch)

    def check(folder):
        network, decoded = compressed.load(folder), decode(folder)
        for name, ours in decoded.items():
            own = network.get_parameter(name)
            rounded = "nvfp4" in str(settings(folder)) and torch.equal(own, own.bfloat16().float())
            torch.testing.assert_close(own, ours, rtol=2**-8 if rounded else 1e-6, atol=0)
            own.copy_(ours)
        # A flipped rounding disturbs the rest of its row, so the rows are short and many.
        pairs = zip(probe.logits(folder, ROWS), models.logits(network, ROWS), strict=True)
        errors = torch.tensor([relative_error(ours, expected) for ours, expected in pairs])
        assert (errors < 1e-4).float().mean() > 0.8, errors.quantile(torch.tensor([0.1, 0.5, 0.9]))

    return check


@pytest.mark.parametrize("qformat", quick_and_slow(QFORMATS, *QUICK))
def test_it_reads_what_pare_writes(qformat, written, assert_agree):
    folder = written(qformat, CT)
    assert settings(folder)["format"] == QFORMATS[qformat]
    assert settings(folder)["ignore"] == ["lm_head"]
    assert not (folder / "hf_quant_config.json").exists()
    assert_agree(folder)


@pytest.mark.parametrize("preset", quick_and_slow(PRESETS, "NVFP4", "W4A8"))
def test_pare_reads_what_it_writes(preset, theirs, assert_agree):
    assert_agree(theirs(preset))


@pytest.mark.parametrize(
    "preset",
    quick_and_slow(["NVFP4", "MXFP4", "FP8_BLOCK", "W8A16", "W4A16_ASYM"], "NVFP4", "W4A16_ASYM"),
)
def test_its_tensors_come_back_untouched(preset, theirs, export):
    again = checkpoint.read_tensors(export(theirs(preset), to=CT))
    checkpoint.assert_same_bits(again, checkpoint.read_tensors(theirs(preset)))


def test_targets_take_the_library_s_order(wide, assert_agree, export, pare, tmp_path):
    presets = {"Linear": "W8A16", "re:.*mlp": "FP8", "re:.*1.mlp": "W4A16", UP: "W4A16_ASYM"}
    folder = compressed.write(wide, tmp_path, presets)
    assert sorted(pare.json("inspect", folder)["formats"].values()) == [1, 1, 2, 3, 8]
    assert_agree(folder)
    again = export(folder, to=CT)
    assert settings(again)["format"] == "mixed-precision"
    assert_agree(again)


def test_the_kv_cache(written, assert_agree, probe):
    folder = written("w8a16", CT, kv_cache_qformat="fp8")
    assert_agree(folder)
    exact = probe.logits(written("w8a16", CT), ROWS)
    assert relative_error(probe.logits(folder, ROWS), exact) > 0.01


def test_a_cast_cache_has_scales_of_one(written):
    tensors = checkpoint.read_tensors(written("w8a16", CT, kv_cache_qformat="fp8_cast"))
    assert [float(t) for name, t in tensors.items() if name.endswith("attn.v_scale")] == [1, 1]


@pytest.mark.parametrize("tied", quick_and_slow([False, True], True))
@pytest.mark.parametrize(("head", "embedding"), [("w4a16", None), (None, "mxfp8"), ("fp8", "fp8")])
def test_the_head_and_the_embedding(head, embedding, tied, quantize, assert_agree, tmp_path):
    source = models.write(tmp_path / "source", hidden_size=128, tie_word_embeddings=tied)
    output = tmp_path / "out"
    options = {"head_qformat": head, "embedding_qformat": embedding, "group_size": 16}
    quantize(source, output, qformat="w4a16", no_verify=True, **options).succeeded()
    modules = checkpoint.quantized_modules(checkpoint.read_tensors(output))
    assert not head or "lm_head" in modules
    assert not embedding or "model.embed_tokens" in modules
    assert not checkpoint.read_json(output / "config.json")["tie_word_embeddings"]
    assert_agree(output)


def test_an_embedding_in_words(quantize, tmp_path):
    """vLLM takes one, but transformers does not. It is packed as the head, which both take."""
    source, output = models.write(tmp_path / "source", tie_word_embeddings=True), tmp_path / "out"
    options = {"head_qformat": "w8a16", "embedding_qformat": "w8a16", "no_verify": True}
    quantize(source, output, qformat="w8a16", **options | {"for": "vllm"}).succeeded()
    tensors = checkpoint.read_tensors(output)
    for part in "weight_packed", "weight_scale", "weight_shape":
        assert torch.equal(tensors[f"model.embed_tokens.{part}"], tensors[f"lm_head.{part}"])
    targets = settings(output)["config_groups"]["group_0"]["targets"]
    assert targets == ["Linear", "lm_head", "model.embed_tokens"]
    quantize(source, tmp_path / "no", **options | {"for": "transformers"}).failed("embed_tokens")


@pytest.mark.parametrize(
    ("qformat", "part"),
    [
        ("nvfp4", "weight_global_scale"),
        ("nvfp4", "input_global_scale"),
        ("fp8_block", "weight_scale"),
        ("w4a16_asym", "weight_packed"),
        ("w4a16_asym", "weight_scale"),
        ("w4a16_asym", "weight_zero_point"),
        ("w4a16_asym", "weight_shape"),
    ],
)
def test_damaged_tensors(qformat, part, written, pare, tmp_path):
    name = f"{UP}.{part}"
    sound = checkpoint.read_tensors(written(qformat, CT))[name]
    faults = [None, torch.cat([sound, sound]), sound.to(torch.int16)]
    if sound.is_floating_point():
        faults.append(sound * torch.nan)
    if sound.numel() <= 2 and "block" not in qformat:
        faults += [sound * 0, -sound]
    for i, fault in enumerate(faults):
        folder = checkpoint.copy(written(qformat, CT), tmp_path, str(i))
        with checkpoint.editing_tensors(folder) as tensors:
            del tensors[name]
            tensors |= {} if fault is None else {name: fault}
        pare.run("export", folder, "-o", tmp_path / "out", to="dense").failed(UP)


@pytest.mark.parametrize(
    ("path", "value", "named"),
    [
        ("config_groups", None, "config_groups"),
        ("config_groups.group_0.targets", ["re:("], "re:("),
        ("config_groups.group_0.targets", [1], "targets"),
        ("config_groups.group_0.targets", ["Conv1d"], "_proj.weight"),
        ("config_groups.group_0.weights", "W4A16", "weights"),
        ("config_groups.group_0.weights.num_bits", 3, "int3"),
        ("config_groups.group_0.weights.num_bits", "four", "num_bits"),
        ("config_groups.group_0.weights.group_size", 24, "24"),
        ("config_groups.group_0.weights.group_size", 2**62, "group_size"),
        ("config_groups.group_0.weights.group_size", 64, "weight_scale"),
        ("config_groups.group_0.weights.group_size", 96, "whole blocks"),
        ("config_groups.group_0.weights.symmetric", False, "weight_zero_point"),
        ("config_groups.group_0.input_activations", {"symmetric": False}, "asymmetric"),
        ("config_groups.group_0.output_activations", {"num_bits": 8}, "output_activations"),
        ("transform_config", {"config_groups": {"R1": {}}}, "transform_config"),
        ("sparsity_config", {"format": "sparse-24-bitmask"}, "sparsity_config"),
    ],
)
def test_settings_that_pare_cannot_honour(path, value, named, written, pare, tmp_path):
    folder = checkpoint.copy(written("w4a16", CT), tmp_path)
    with checkpoint.editing_json(folder / "config.json") as config:
        *parents, key = path.split(".")
        functools.reduce(dict.get, parents, config["quantization_config"])[key] = value
    pare.run("inspect", folder).failed(named)


def test_rounded_inputs_of_dense_weights_are_refused(written, pare, tmp_path):
    folder = checkpoint.copy(written("w8a8", CT), tmp_path)
    with checkpoint.editing_json(folder / "config.json") as config:
        config["quantization_config"]["config_groups"]["group_0"]["weights"] = None
    pare.run("inspect", folder).failed("without weights")


def test_a_model_that_is_only_sparse_is_dense(tiny, pare, tmp_path):
    folder = checkpoint.copy(tiny, tmp_path)
    with checkpoint.editing_json(folder / "config.json") as config:
        config["compression_config"] = {"quant_method": CT, "sparsity_config": {"format": "dense"}}
    assert pare.json("inspect", folder)["formats"] == pare.json("inspect", tiny)["formats"]


def test_a_layer_that_the_settings_ignore(written, pare, tmp_path):
    assert pare.run("inspect", written("w4a16", CT)).warnings == ""
    folder = checkpoint.copy(written("w4a16", CT), tmp_path)
    with checkpoint.editing_json(folder / "config.json") as config:
        config["quantization_config"]["ignore"].append(r"re:.*\.1\.mlp\.up")
    assert f"{UP} is quantized" in pare.run("inspect", folder).warnings


@pytest.mark.slow
@pytest.mark.heavy
@pytest.mark.parametrize(
    ("qformat", "options"),
    [(name, {}) for name in ["nvfp4", "w4a16_nvfp4", "mxfp4", "w4a16_mxfp4", "mxfp8", "fp8"]]
    + [(name, {}) for name in ["fp8_dynamic", "fp8_pb_wo", "int8", "w8a8", "w8a16"]]
    + [(name, {"group_size": 64}) for name in ["w4a16", "w4a16_asym", "w4a8", "w4afp8"]]
    + [("w8a16", {"kv_cache_qformat": "fp8"})],
    ids=str,
)
def test_perplexity_of_the_real_model(qformat, options, smollm, corpora, pare, tmp_path):
    """fp8_block is missing: the library cannot cut this model's 576 inputs into groups of 128."""
    output, text = tmp_path / "out", tmp_path / "text"
    text.write_text((corpora / "wikitext-2-raw/wiki.test.raw").read_text()[:300_000])
    calibration = {"calib_data": corpora / "c4/c4_sample.jsonl", "calib_size": 4, "seq_length": 256}
    flags = {"qformat": qformat, "algorithm": "max", "to": CT, "no_verify": True} | calibration
    pare.run("quantize", smollm, "-o", output, **flags | options).succeeded()
    rounds_inputs = settings(output)["config_groups"]["group_0"].get("input_activations")
    windows = WINDOWS_WITH_ROUNDED_INPUTS if rounds_inputs else WINDOWS_WITH_EXACT_INPUTS
    windows = WINDOWS_OF_W4A8 if qformat == "w4a8" else windows
    ours = pare.score(output, text, seq_length=256, samples=windows)["perplexity"]
    rows = corpus.windows(smollm, text, 256)[:windows]
    expected = metrics.score(compressed.load(output), rows)["perplexity"]
    print(f"{qformat} {options}: {ours:.4f} in pare, {expected:.4f} in transformers")
    assert ours == pytest.approx(expected, rel=0.02 if qformat in ("nvfp4", "mxfp4") else 0.005)
