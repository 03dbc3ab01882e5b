"""Choosing a layout, and moving between layouts."""

import pytest
import torch

from reference import checkpoint, compressed, gguf_files, models
from reference.cases import quick_and_slow

CT = "compressed-tensors"
IN_BOTH = ["nvfp4", "fp8", "fp8_dynamic", "fp8_pb_wo", "mxfp4", "mxfp8", "int8", "w8a16", "w4a16"]


@pytest.fixture
def plan(quantize, wide, tmp_path):
    def run(qformat, runtime=None, **options):
        options |= {"for": runtime, "dry_run": True, "json": True}
        return quantize(wide, tmp_path / "out", qformat=qformat, **options)

    return run


@pytest.mark.parametrize("qformat", quick_and_slow(IN_BOTH, "nvfp4", "w8a16", "w4a16"))
def test_there_and_back(qformat, written, export):
    """Only NVFP4's tensor scales, which one layout inverts, may lose their last bit."""
    there = export(written(qformat, "modelopt"), to=CT)
    direct = checkpoint.read_tensors(written(qformat, CT))
    checkpoint.assert_same_bits(checkpoint.read_tensors(there), direct)
    back = checkpoint.read_tensors(export(there, to="modelopt"))
    first = checkpoint.read_tensors(written(qformat, "modelopt"))
    for name in [name for name in first if qformat == "nvfp4" and first[name].ndim == 0]:
        torch.testing.assert_close(back.pop(name), first.pop(name), rtol=2**-23, atol=0)
    checkpoint.assert_same_bits(back, first)


@pytest.mark.parametrize(
    "qformat", quick_and_slow(["q4_0", "q8_0", "w4a16_nvfp4", "w4a16_mxfp4"], "q4_0")
)
def test_from_gguf(qformat, quantize, export, decode, tmp_path):
    """Llama's queries and keys lie in another order there."""
    source, output = models.write(tmp_path / "llama", intermediate_size=128), tmp_path / "out"
    options = {"to": "gguf", "head_qformat": "none", "embedding_qformat": "none"}
    quantize(source, output, qformat=qformat, no_verify=True, **options).succeeded()
    moved = export(output, to=CT)
    assert len(checkpoint.quantized_modules(checkpoint.read_tensors(moved))) == 14
    network = compressed.load(moved)
    rounding = 2**-8 if "nvfp4" in qformat else 2**-11  # of its decoding, in BF16 or F16
    for name, tensor in decode(output).items():
        torch.testing.assert_close(network.get_parameter(name), tensor, rtol=rounding, atol=0)


@pytest.mark.parametrize(
    ("qformat", "runtime", "layout"),
    [
        ("nvfp4", None, "modelopt"),
        ("fp8_dynamic", None, "modelopt"),
        ("mxfp8", None, "modelopt"),
        ("w4a8_int4_fp8", None, "modelopt"),
        ("mxfp4", None, CT),
        ("w4a16", None, CT),
        ("w8a8", None, CT),
        ("q8_0", None, "gguf"),
        ("nvfp4", "vllm", "modelopt"),
        ("nvfp4", "transformers", CT),
        ("nvfp4", "llama.cpp", "gguf"),
        ("w4a16", "vllm", CT),
        ("w4a16", "trtllm", "modelopt"),
        ("fp8_pb_wo", "vllm", CT),
        ("fp8_block", "trtllm", CT),
    ],
)
def test_the_layout_that_is_chosen(qformat, runtime, layout, plan):
    assert plan(qformat, runtime).json["layout"] == layout


@pytest.mark.parametrize(
    ("qformat", "options", "mentions"),
    [
        ("w4a16_asym", {"to": "modelopt"}, ["int4_asymmetric", CT]),
        ("q5_0", {"to": CT}, ["q5_0", "gguf"]),
        ("fp8", {"to": CT, "kv_cache_qformat": "nvfp4"}, ["KV cache", "modelopt"]),
        ("w8a8", {"runtime": "trtllm"}, ["trtllm", "vllm, transformers"]),
        ("w4a8_mxfp4_fp8", {"runtime": "vllm"}, ["mxfp4", "trtllm"]),
        ("fp8", {"runtime": "vllm", "embedding_qformat": "fp8"}, ["embed_tokens"]),
    ],
)
def test_what_cannot_be_held_or_served(qformat, options, mentions, plan):
    plan(qformat, **options).failed(*mentions)


def test_what_a_runtime_does_otherwise_is_said(plan):
    whole_tiles = {"include": "*.mlp.*"}
    assert "vllm may round the inputs" in plan("fp8_pb_wo", **whole_tiles).succeeded().stderr
    assert "may round" not in plan("fp8_pb_wo", "vllm", **whole_tiles).succeeded().stderr
    assert "only in trtllm" in plan("w4a16", to="modelopt").succeeded().stderr
    assert "no runtime" in plan("int8", to="modelopt").warnings


@pytest.mark.parametrize(
    ("options", "mention"),
    [
        ({}, "--for"),
        ({"to": "onnx"}, CT),
        ({"for": "sglang"}, "trtllm"),
        ({"to": CT, "for": "vllm"}, "only one"),
        ({"to": CT, "dtype": "f16"}, "dtype"),
        ({"to": CT}, "quantize it first"),
    ],
)
def test_export_misused(options, mention, pare, wide, tmp_path):
    pare.run("export", wide, "-o", tmp_path / "out", **options).misused(mention)


def test_export_for_a_runtime(written, wide, pare, tmp_path):
    for source, layout in (written("nvfp4", "modelopt"), CT), (wide, "dense"):
        output = tmp_path / layout
        assert pare.json("export", source, "-o", output, **{"for": "transformers"})["to"] == layout
        assert pare.json("inspect", output)["layout"] == layout


@pytest.mark.parametrize(
    ("qformat", "to"), [("nvfp4", CT), ("w4a16_asym", CT), ("w4a16", "modelopt")]
)
def test_training_keeps_the_layout(qformat, to, written, pare, documents, tmp_path):
    source, output = written(qformat, to, kv_cache_qformat="fp8"), tmp_path / "out"
    pare.run("train", source, "-o", output, data=documents, steps=0, seq_length=32).succeeded()
    checkpoint.assert_same_bits(checkpoint.read_tensors(output), checkpoint.read_tensors(source))
    assert (output / "config.json").read_bytes() == (source / "config.json").read_bytes()


def test_servers_cannot_fuse_unlike_layers(pare, quantize, wide, tmp_path):
    for qformat in "q4_0", "q8_0":
        options = {"head_qformat": "none", "embedding_qformat": "none", "no_verify": True}
        quantize(wide, tmp_path / qformat, qformat=qformat, **options).succeeded()
    name = "blk.0.attn_v.weight"
    with gguf_files.editing(tmp_path / "q4_0", tmp_path / "mix.gguf") as file:
        file.tensors[name] = gguf_files.read(tmp_path / "q8_0").tensors[name]
    outcome = pare.run("export", tmp_path / "mix.gguf", "--for=vllm", output=tmp_path / "out")
    outcome.refused("v_proj", "fused", "transformers")


def test_model_optimizer_has_only_whole_tiles(plan):
    assert plan("fp8_pb_wo").json["layout"] == CT
