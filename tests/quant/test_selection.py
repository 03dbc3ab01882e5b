"""Which layers are quantized, and how the others are declared to a serving runtime."""

from fnmatch import fnmatchcase

import pytest

from reference import checkpoint, corpus, decoder, gguf_files, models
from reference.metrics import relative_error

LAYERS = 12  # so that "layers.1" is the start of other layers' names
LINEARS = models.linears(LAYERS)


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    return models.write(tmp_path_factory.mktemp("models") / "deep", num_hidden_layers=LAYERS)


def assert_exclusions_are_exact(folder):
    """vLLM skips a module that an entry matches as a glob or as a substring."""
    entries = checkpoint.read_json(folder / "hf_quant_config.json")["quantization"]
    entries = entries["exclude_modules"]
    assert checkpoint.read_json(folder / "config.json")["quantization_config"]["ignore"] == entries

    tensors = checkpoint.read_tensors(folder)
    matrices = {name.removesuffix(".weight") for name, t in tensors.items() if t.ndim == 2}
    modules = {name for name in matrices if "embed_tokens" not in name and "_scale" not in name}
    matches = {e: {m for m in modules if fnmatchcase(m, e) or e in m} for e in entries}
    assert set().union(*matches.values()) == modules - checkpoint.quantized_modules(tensors)
    assert all(matched or "embed_tokens" in entry for entry, matched in matches.items())


@pytest.mark.parametrize(
    ("options", "chosen"),
    [
        ({}, lambda name: True),
        ({"exclude": "lm_head"}, lambda name: True),
        ({"include": "*"}, lambda name: True),
        ({"include": "*.mlp.*"}, lambda name: ".mlp." in name),
        ({"exclude": "model.layers.1.*"}, lambda name: ".1." not in name),
        (
            {"exclude": ["*.o_proj", "*.down_proj"]},
            lambda name: not name.endswith(("o_proj", "down_proj")),
        ),
        ({"exclude": "*.[qkv]_proj"}, lambda name: "mlp" in name or "o_proj" in name),
        (
            {"include": ["*.1?.*", "*.0.*"], "exclude": "*.self_attn.*"},
            lambda name: name.split(".")[2] in ("0", "10", "11") and "mlp" in name,
        ),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_patterns(options, chosen, quantize, deep, tmp_path):
    reply = quantize(deep, tmp_path / "out", no_verify=True, json=True, **options).json
    expected = set(filter(chosen, LINEARS))
    assert reply["quantized_layers"] == len(expected)

    source, written = checkpoint.read_tensors(deep), checkpoint.read_tensors(tmp_path / "out")
    assert checkpoint.quantized_modules(written) == expected
    kept = {name: t for name, t in source.items() if name.removesuffix(".weight") not in expected}
    checkpoint.assert_same_bits({name: written[name] for name in kept}, kept)
    assert_exclusions_are_exact(tmp_path / "out")


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"exclude": "*.dwon_proj"}, "*.dwon_proj"),
        ({"include": ["*.mlp.*", "*.experts.*"]}, "*.experts.*"),
        ({"exclude": "*.k_proj"}, "k_proj"),
        ({"include": "*.up_proj"}, "up_proj"),
        ({"exclude": "*"}, ""),
        ({"layer_qformat": "fp8"}, "GLOB=FMT"),
        ({"layer_qformat": "*.mlp.*=fp9"}, "fp9"),
        ({"layer_qformat": "*" * 1024 + "=fp8"}, "1024 bytes"),
        ({"layer_qformat": "lm_head=fp8"}, "head-qformat"),
        ({"layer_qformat": "*.mlp.*=fp8", "exclude": "*.mlp.*"}, "leave out"),
        ({"layer_qformat": "*.mlp.*=none"}, "exclude"),
        ({"layer_qformat": "*.v_proj=fp8"}, "one format"),
        ({"layer_qformat": "*.mlp.*=fp8", "target_bits": 6}, "target"),
    ],
    ids=lambda value: str(value)[:60],
)
def test_patterns_that_cannot_be_meant(options, named, quantize, tiny, tmp_path):
    quantize(tiny, tmp_path / "out", **options).misused(named)
    assert not any(tmp_path.iterdir())


def test_layers_with_formats_of_their_own(quantize, quantized, tiny, tmp_path):
    """Plain rounding treats each layer alone, so it gives what a run of that format does."""
    overrides = ["*.mlp.*=fp8", "*.1.mlp.down_proj=nvfp4"]
    outcome = quantize(tiny, tmp_path / "out", layer_qformat=overrides)
    assert "'*.mlp.*' gives fp8 to 6 of the layers" in outcome.stderr
    written = checkpoint.read_tensors(tmp_path / "out")
    for module in models.linears():
        is_wide = ".mlp." in module and not module.endswith("1.mlp.down_proj")
        whole = checkpoint.read_tensors(quantized("fp8" if is_wide else "nvfp4"))
        checkpoint.assert_same_bits(
            *({n: t for n, t in side.items() if n.startswith(module)} for side in (written, whole))
        )
    manifest = checkpoint.read_json(tmp_path / "out/pare/manifest.json")
    assert manifest["layer_qformats"] == overrides


def test_ggml_types_may_differ_within_a_group(quantize, tiny, tmp_path):
    def size(name, **options):
        return quantize(tiny, tmp_path / name, qformat="q4_0", json=True, **options).json["bytes"]

    tensors = checkpoint.read_tensors(tiny)
    values = sum(t.numel() for name, t in tensors.items() if name.endswith("v_proj.weight"))
    assert size("mixed", layer_qformat="*.v_proj=q8_0") - size("plain") == values // 2


def test_a_width_that_blocks_do_not_divide(quantize, probe, tmp_path):
    source, output = models.write(tmp_path / "source", intermediate_size=100), tmp_path / "out"
    assert "down_proj" in quantize(source, output, qformat="w4a16_nvfp4").warnings
    expected = {module for module in models.linears() if "down_proj" not in module}
    assert checkpoint.quantized_modules(checkpoint.read_tensors(output)) == expected
    assert_exclusions_are_exact(output)

    rows = corpus.random_rows(20)
    logits = models.logits(decoder.load(output), rows)
    assert relative_error(probe.logits(output, rows), logits) < 1e-4


@pytest.mark.parametrize(
    ("options", "fits", "named"),
    [
        ({"qformat": "nvfp4"}, 4, "model.layers.0.self_attn.o_proj"),
        ({"qformat": "int4", "group_size": 32}, 2, "group-size"),
        ({"qformat": "fp8_pb_wo"}, 1, "outputs"),
    ],
    ids=str,
)
def test_groups_that_gpus_cannot_share(options, fits, named, quantize, uneven, tmp_path):
    quantize(uneven, tmp_path / "out", tensor_parallel=2 * fits, **options).failed(named)
    assert not any(tmp_path.iterdir())
    quantize(uneven, tmp_path / "out", tensor_parallel=fits, dry_run=True, **options).succeeded()


def test_fp8_takes_any_width(quantize, probe, tmp_path):
    source, output = models.write(tmp_path / "source", intermediate_size=101), tmp_path / "out"
    assert quantize(source, output, qformat="fp8", json=True).json["quantized_layers"] == 14
    module, tensors = "model.layers.0.mlp.down_proj", checkpoint.read_tensors(output)
    inputs = tensors["lm_head.weight"][:101, :9].T.float().contiguous()
    expected = decoder.linear(tensors, module, inputs)
    assert relative_error(probe.linear(output, module, inputs), expected) < 1e-5


def test_a_vision_tower_is_carried_through_and_excluded(quantize, tmp_path):
    source, output = models.write_multimodal(tmp_path / "source"), tmp_path / "out"
    assert quantize(source, output, json=True).json["quantized_layers"] == 14
    written = checkpoint.read_tensors(output)
    vision = {n: t for n, t in checkpoint.read_tensors(source).items() if "language_model" not in n}
    assert len(vision) > 10
    checkpoint.assert_same_bits({name: written[name] for name in vision}, vision)
    assert_exclusions_are_exact(output)


@pytest.mark.parametrize("option", ["head_qformat", "embedding_qformat"])
def test_an_exclusion_cannot_cancel_a_format(option, quantize, tmp_path):
    tied = models.write(tmp_path / "tied", tie_word_embeddings=True)
    quantize(tied, tmp_path / "out", exclude="lm_head", **{option: "fp8"}).misused("excluded")


def test_the_head_alone_may_have_a_group_size(quantize, tiny, tmp_path):
    quantize(tiny, tmp_path / "out", head_qformat="int4", group_size=32).succeeded()
    assert "lm_head" in checkpoint.quantized_modules(checkpoint.read_tensors(tmp_path / "out"))


def test_ends_that_fall_back_alike_stay_tied(quantize, tmp_path):
    tied = models.write(tmp_path / "tied", tie_word_embeddings=True)
    options = {"qformat": "q4_0", "embedding_qformat": "q8_0", "head_qformat": "q6_k"}
    quantize(tied, tmp_path / "out", no_verify=True, **options).succeeded()
    assert "output.weight" not in gguf_files.read(tmp_path / "out").tensors
