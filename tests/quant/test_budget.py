"""--target-bits and --target-size."""

import itertools

import pytest

from reference import checkpoint, compressed, corpus, metrics, models

GROUPS = models.fused_groups()
BITS = {"uint8": 4.5, "float8_e4m3fn": 8, "bfloat16": 16}
JOB = {"qformat": "w4a16_nvfp4", "algorithm": "mse", "calib_size": 32}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Its first block hardly matters, and nor does the attention of its second."""
    folder = models.write(tmp_path_factory.mktemp("models") / "source", intermediate_size=192)
    with checkpoint.editing_tensors(folder) as tensors:
        for module in "0.self_attn.o_proj", "0.mlp.down_proj", "1.self_attn.o_proj":
            tensors[f"model.layers.{module}.weight"] /= 64
    return folder


def bits_of(folder):
    tensors = checkpoint.read_tensors(folder)
    dtypes = {module: str(tensors[f"{module}.weight"].dtype) for module in models.linears()}
    return {module: BITS[dtype.removeprefix("torch.")] for module, dtype in dtypes.items()}


def mean_bits(source, bits):
    tensors = checkpoint.read_tensors(source)
    sizes = {module: tensors[f"{module}.weight"].numel() for module in bits}
    return sum(bits[module] * size for module, size in sizes.items()) / sum(sizes.values())


def test_the_bits_go_where_they_matter(source, quantize, tmp_path):
    quantize(source, tmp_path / "out", target_bits=5.9, **JOB).succeeded()
    bits = bits_of(tmp_path / "out")
    assert mean_bits(source, bits) <= 5.9
    assert all(len({bits[module] for module in group}) == 1 for group in GROUPS)
    assert {module for module in bits if bits[module] > 4.5} == {*GROUPS[-2], *GROUPS[-1]}


@pytest.mark.slow
def test_the_choice_is_as_good_as_the_best_of_all(quantize, pare, tiny, prose, tmp_path):
    """With two formats to choose from, and every choice for one block tried in earnest."""
    block, job = GROUPS[:4], JOB | {"no_verify": True, "overwrite": True}

    def kl(**options):
        quantize(tiny, tmp_path / "out", **job | options).succeeded()
        return pare.score(tmp_path / "out", prose, against=tiny)["kl"]

    tried = []
    for widths in itertools.product([4.5, 16], repeat=4):
        bits = {module: b for group, b in zip(block, widths, strict=True) for module in group}
        if mean_bits(tiny, bits) <= 9:
            tried.append(kl(include=[module for module in bits if bits[module] < 16]))
    chosen = kl(include="model.layers.0.*", target_bits=9, candidates="w4a16_nvfp4")
    assert chosen < 1.05 * min(tried) < 0.8 * max(tried)


def test_a_size_is_never_passed(source, quantize, tmp_path):
    narrow = quantize(source, tmp_path / "narrow", json=True, **JOB).json
    size = narrow["bytes"] + 30_000
    wider = quantize(source, tmp_path / "wider", target_size=size, json=True, **JOB).json
    assert narrow["bytes"] + 10_000 < wider["bytes"] <= size
    assert wider["kl"] < 0.3 * narrow["kl"]


def test_a_size_takes_in_the_header_of_gguf(source, quantize, tmp_path):
    job = JOB | {"for": "llama.cpp", "no_verify": True, "json": True}
    narrow = quantize(source, tmp_path / "narrow", **job).json
    assert narrow["expected"]["output_bytes"] == narrow["bytes"]
    size = narrow["bytes"] + 30_000
    wider = quantize(source, tmp_path / "wider", target_size=size, **job)
    assert narrow["bytes"] < wider.json["bytes"] <= size
    assert "q8_0" in wider.stderr


@pytest.mark.parametrize("cause", [{"head_qformat": "q8_0"}, {"candidates": "q8_0"}], ids=str)
def test_integers_that_another_format_takes_into_gguf(cause, quantize, uneven, tmp_path):
    job = {"qformat": "int4", "group_size": 32, "target_bits": 6, "json": True}
    assert quantize(uneven, tmp_path / "out", **job | cause).json["layout"] == "gguf"


def test_a_target_that_needs_no_rounding(quantize, tiny, tmp_path):
    outcome = quantize(tiny, tmp_path / "out", target_size="1GB", dry_run=True, json=True)
    assert "stay dense" in outcome.warnings
    assert outcome.json["expected"]["output_bytes"] < 1.1 * outcome.json["source_bytes"]


def test_transformers_loads_a_mix(source, quantize, pare, prose, tmp_path):
    options = {"qformat": "int4", "group_size": 32, "target_bits": 6, "for": "transformers"}
    quantize(source, tmp_path / "out", algorithm=None, **options).succeeded()
    config = checkpoint.read_json(tmp_path / "out/config.json")["quantization_config"]
    assert {group["weights"]["num_bits"] for group in config["config_groups"].values()} == {4, 8}
    expected = metrics.score(
        compressed.load(tmp_path / "out"), corpus.windows(source, prose, 64, 4)
    )
    scores = pare.score(tmp_path / "out", prose, samples=4)
    assert scores["perplexity"] == pytest.approx(expected["perplexity"], rel=1e-3)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"target_bits": 4.4}, "need 4.5"),
        ({"target_size": 1000}, "too small"),
        ({"target_bits": 5, "target_size": "1GB"}, "target-size"),
        ({"target_bits": 5, "candidates": "nvfp4_mlp_only"}, "nvfp4_mlp_only"),
        ({"candidates": "fp8"}, "target"),
    ],
    ids=str,
)
def test_targets_that_cannot_be_met(options, named, quantize, tiny, tmp_path):
    quantize(tiny, tmp_path / "out", **options).misused(named)
    assert not any(tmp_path.iterdir())


def test_every_candidate_is_checked_before_the_work(quantize, tiny, tmp_path):
    options = {"qformat": "int4", "group_size": 64, "tensor_parallel": 2, "target_bits": 5}
    quantize(tiny, tmp_path / "out", dry_run=True, **options).refused("2 GPUs")


def test_a_folded_layer_keeps_the_type_that_it_was_priced_in(source, quantize, tmp_path):
    mixed = checkpoint.copy(source, tmp_path)
    with checkpoint.editing_tensors(mixed) as tensors:
        tensors["model.embed_tokens.weight"] = tensors["model.embed_tokens.weight"].float()
    options = {"algorithm": "awq", "include": "*.down_proj", "no_verify": True, "json": True}
    reply = quantize(mixed, tmp_path / "out", **options).json
    written = checkpoint.read_tensors(tmp_path / "out")
    assert str(written["model.layers.0.mlp.up_proj.weight"].dtype) == "torch.bfloat16"
    assert reply["bytes"] < reply["source_bytes"]
