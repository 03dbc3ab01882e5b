"""`pare export --to dense` gives a model that stock transformers loads."""

import pytest
import torch

from reference import checkpoint, corpus, decoder, models
from reference.decoder import QFORMATS
from reference.metrics import relative_error

DTYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32}


@pytest.fixture
def export(pare, tmp_path):
    def run(model, **options):
        pare.run("export", model, "-o", tmp_path / "out", to="dense", **options).succeeded()
        return tmp_path / "out"

    return run


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("qformat", QFORMATS)
def test_weights_are_decoded_and_rounded_once(qformat, dtype, export, exported):
    output = export(exported(qformat), dtype=dtype)
    decoded = decoder.dense_tensors(checkpoint.read_tensors(exported(qformat)))
    written = checkpoint.read_tensors(output)
    assert written.keys() == decoded.keys()
    for name, tensor in decoded.items():
        assert written[name].dtype == DTYPES[dtype]
        assert torch.equal(written[name], tensor.to(DTYPES[dtype])), name
    assert models.load(output, dtype="auto").dtype == DTYPES[dtype]


def test_transformers_computes_what_pare_did(export, quantized, probe):
    source, rows = quantized("w4a16_nvfp4"), corpus.random_rows(40)
    expected = models.logits(models.load(export(source, dtype="f32")), rows)
    assert relative_error(probe.logits(source, rows), expected) < 1e-4


def test_no_trace_of_quantization_remains(export, exported, tiny):
    output = export(exported("fp8", "fp8_kv"))
    assert "quantization_config" not in checkpoint.read_json(output / "config.json")
    assert not (output / "hf_quant_config.json").exists()
    assert checkpoint.read_tensors(output).keys() == checkpoint.read_tensors(tiny).keys()


def test_a_dense_tied_model_comes_back_unchanged(export, tmp_path):
    source = models.write(tmp_path / "source", tie_word_embeddings=True)
    output = export(checkpoint.shard(source, ["a.safetensors", "b.safetensors"]))
    checkpoint.assert_same_bits(checkpoint.read_tensors(output), checkpoint.read_tensors(source))
    assert [path.name for path in output.glob("*.safetensors*")] == [checkpoint.WEIGHTS]
    for name in "tokenizer.json", "tokenizer_config.json", "generation_config.json":
        assert (output / name).read_bytes() == (source / name).read_bytes()
    assert models.load(output).config.tie_word_embeddings


def test_a_weight_beyond_f16(pare, tiny, tmp_path):
    source = checkpoint.copy(tiny, tmp_path)
    with checkpoint.editing_tensors(source) as tensors:
        tensors["model.norm.weight"][0] = 1e5
    outcome = pare.run("export", source, "-o", tmp_path / "out", to="dense", dtype="f16")
    outcome.failed("model.norm.weight")


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize("value", [torch.nan, -torch.inf])
def test_a_weight_that_is_not_finite_is_never_copied(value, dtype, pare, tiny, tmp_path):
    folder, name = checkpoint.copy(tiny, tmp_path), "model.embed_tokens.weight"
    with checkpoint.editing_tensors(folder) as tensors:
        tensors[name] = tensors[name].to(dtype, copy=True)
        tensors[name][-1, -1] = value
    pare.run("export", folder, "-o", tmp_path / "out", to="dense").failed(name)


def test_a_carried_layer_never_loses_its_scale(pare, exported, tmp_path):
    folder = checkpoint.copy(exported("fp8"), tmp_path)
    with checkpoint.editing_tensors(folder) as tensors:
        tensors["mtp.proj.weight"] = torch.ones(4, 16).to(torch.float8_e4m3fn)
        tensors["mtp.proj.weight_scale"] = torch.tensor(0.01)
    pare.run("export", folder, "-o", tmp_path / "out", to="dense").failed("mtp.proj")


@pytest.mark.parametrize("name", ["chat_template.jinja", "hf_quant_config.json"])
def test_a_link_to_nothing_is_not_passed_over(name, pare, tiny, tmp_path):
    folder = checkpoint.copy(tiny, tmp_path)
    (folder / name).symlink_to("gone")
    pare.run("export", folder, "-o", tmp_path / "out", to="dense").failed(name)


@pytest.mark.parametrize(
    ("qformat", "layout"), [("nvfp4", "modelopt"), ("w8a8", "compressed-tensors"), ("q8_0", "gguf")]
)
def test_auto_takes_the_formats_own_layout(qformat, layout, pare, quantized, tmp_path):
    assert (
        pare.json("export", quantized(qformat), "-o", tmp_path / "out", to="auto")["to"] == layout
    )
