"""GGUF files that others wrote, and damaged ones."""

import shutil
import struct

import gguf
import numpy
import pytest
import torch

from reference import checkpoint, corpus, gguf_files, llama_cpp, models
from reference.cases import quick_and_slow
from reference.gguf_files import FILE, Kind, Type

QUERIES = "blk.0.attn_q.weight"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    settings = {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 1}
    return models.write(tmp_path_factory.mktemp("models") / "source", **settings)


@pytest.fixture(scope="module")
def dense(pare, source, tmp_path_factory):
    output = tmp_path_factory.mktemp("gguf") / "dense"
    pare.run("export", source, output=output, to="gguf").succeeded()
    return output / FILE


@pytest.fixture(scope="module")
def packed(quantize, source, tmp_path_factory):
    output = tmp_path_factory.mktemp("gguf") / "packed"
    quantize(source, output, qformat="q4_0", no_verify=True).succeeded()
    return output / FILE


@llama_cpp.needed
@pytest.mark.parametrize(
    "kind", quick_and_slow(["Q4_K_M", "Q5_K_M", "Q4_1", "Q5_0", "Q8_0", "F16"], "Q4_K_M", "F16")
)
def test_files_of_llama_quantize(kind, pare, probe, source, dense, tmp_path):
    file = llama_cpp.quantize(dense, tmp_path / "theirs.gguf", kind)
    decoded = checkpoint.copy(source, tmp_path)
    checkpoint.write_tensors(decoded, gguf_files.decode(file, checkpoint.read_tensors(source)))
    rows = corpus.random_rows(40, 3)
    expected = models.logits(models.load(decoded), rows)
    torch.testing.assert_close(probe.logits(file, rows), expected, atol=1e-4, rtol=0)

    pare.run("export", file, output=tmp_path / "again", to="gguf").succeeded()
    ours, theirs = gguf_files.read(tmp_path / "again"), gguf_files.read(file)
    assert ours.keys == theirs.keys
    assert ours.types() == theirs.types()
    for name, (_, array) in theirs.tensors.items():
        assert ours.tensors[name][1].tobytes() == array.tobytes()


@llama_cpp.needed
def test_a_type_that_pare_lacks(pare, dense, prose, tmp_path):
    file = llama_cpp.quantize(dense, tmp_path / "theirs.gguf", "Q3_K_S")
    pare.run("inspect", file).failed(file, "q3_k", "llama-quantize")
    pare.run("tokenize", file, data=prose).succeeded()


def test_inspect(pare, source, packed):
    info = pare.json("inspect", packed)
    assert info["parameters"] == pare.json("inspect", source)["parameters"]
    stored = sum(array.nbytes for _, array in gguf_files.read(packed).tensors.values())
    assert info["bits_per_weight"] == pytest.approx(8 * stored / info["parameters"])
    assert info["bytes"] == packed.stat().st_size


def test_it_is_scored_against_its_source(pare, source, dense, packed, prose):
    assert pare.score(dense, prose, against=source, samples=2)["kl"] < 1e-9
    assert 1e-4 < pare.score(packed, prose, against=source, samples=2)["kl"] < 0.2


@pytest.mark.parametrize("qformat", ["q5_0", "nvfp4"])
def test_it_is_quantized_as_its_source_is(qformat, quantize, probe, source, dense, tmp_path):
    quantize(source, tmp_path / "direct", qformat=qformat, exclude="*self_attn*").succeeded()
    quantize(dense, tmp_path / "through", qformat=qformat, exclude="*self_attn*").succeeded()
    rows = corpus.random_rows(20)
    assert probe.logits(tmp_path / "through", rows).equal(probe.logits(tmp_path / "direct", rows))


def test_an_adapter_finds_its_base(pare, packed, documents, prose, tmp_path):
    options = {"data": documents, "seq_length": 32, "steps": 2, "lr": 1e-2, "no_eval": True}
    pare.run("train", packed, output=tmp_path / "adapter", lora_rank=2, **options).succeeded()
    assert pare.score(tmp_path / "adapter", prose, against=packed, samples=2)["kl"] > 1e-6


def test_the_output_may_not_hold_the_file(pare, packed, tmp_path):
    folder = checkpoint.copy(packed.parent, tmp_path)
    outcome = pare.run("export", folder / FILE, output=folder, to="dense", overwrite=True)
    outcome.refused("holds the input")


def test_finding_the_file(pare, source, dense, packed, tmp_path):
    size = packed.stat().st_size
    assert pare.json("inspect", shutil.copy(packed, tmp_path / "sha256-1f"))["bytes"] == size
    (tmp_path / "Model Q4.GGUF").symlink_to(packed)
    (tmp_path / "._Model Q4.GGUF").write_bytes(bytes(64))
    assert pare.json("inspect", tmp_path)["bytes"] == size
    shutil.copy(dense, tmp_path)
    pare.run("inspect", tmp_path).failed("2 GGUF files", "Model Q4.GGUF")
    shutil.copytree(source, tmp_path, dirs_exist_ok=True)
    assert pare.json("inspect", tmp_path) == pare.json("inspect", source)


def test_keys_of_other_widths_and_another_alignment(probe, packed, tmp_path):
    with gguf_files.editing(packed, tmp_path / FILE) as file:
        file.set("general.alignment", 4096, Kind.UINT32)
        file.set("llama.context_length", 1024, Kind.UINT64)
        file.set("llama.block_count", 1, Kind.INT8)
        file.set("llama.rope.freq_base", 10000.0, Kind.FLOAT64)
        file.set("llama.rope.scaling.type", "none", Kind.STRING)
        file.set("general.tags", ["a", "b"], Kind.ARRAY, Kind.STRING)
        for key in "attention.key_length", "attention.value_length", "rope.dimension_count":
            del file.keys[f"llama.{key}"]
    rows = corpus.random_rows(8)
    assert probe.logits(tmp_path, rows).equal(probe.logits(packed, rows))


def test_an_unknown_tokenizer_can_be_replaced(pare, source, packed, prose, tmp_path):
    with gguf_files.editing(packed, tmp_path / FILE) as file:
        file.keys["tokenizer.ggml.pre"] = "falcon"
    pare.run("tokenize", tmp_path, data=prose).failed("'falcon'", "tokenizer.json")
    shutil.copy(source / "tokenizer.json", tmp_path)
    replaced, own = (pare.score(model, prose, samples=1) for model in (tmp_path, packed))
    assert replaced["perplexity"] == own["perplexity"]


@pytest.mark.parametrize("to", ["dense", "gguf"])
def test_a_replaced_tokenizer_travels_with_the_stops(to, pare, export, source, packed, tmp_path):
    with gguf_files.editing(packed, tmp_path / FILE) as file:
        file.keys["tokenizer.ggml.pre"] = "falcon"
    shutil.copy(source / "tokenizer.json", tmp_path)
    output, plain = export(tmp_path, to=to), export(packed, to="dense")
    for name, expected in ("tokenizer.json", source), ("generation_config.json", plain):
        assert checkpoint.read_json(output / name) == checkpoint.read_json(expected / name)


def floats(*values):
    return Type.F32, numpy.array(values, numpy.float32)


def with_key(key, value, *kinds):
    return lambda file: file.set(key, value, *kinds or file.kinds[key])


def with_tensor(name, tensor):
    return lambda file: file.tensors.update({name: tensor})


def with_nan_step(file):
    file.tensors[QUERIES][1][5, 18:20] = [0x00, 0x7E]


def with_a_token_twice(file):
    file.keys["tokenizer.ggml.tokens"][9] = file.keys["tokenizer.ggml.tokens"][8]


EDITS = {
    "architecture": (with_key("general.architecture", "mamba"), "'mamba'"),
    "adapter": (with_key("general.type", "adapter"), "general.type"),
    "part": (with_key("split.count", 3, Kind.UINT16), "llama-gguf-split"),
    "missing key": (lambda file: file.keys.pop("llama.block_count"), "llama.block_count"),
    "no heads": (with_key("llama.attention.head_count", 0), "llama.attention.head_count"),
    "NaN key": (with_key("llama.rope.freq_base", float("nan")), "llama.rope.freq_base"),
    "partial rotation": (with_key("llama.rope.dimension_count", 32), "rotated"),
    "rope gain": (with_key("llama.rope.scaling.attn_factor", 2.0, Kind.FLOAT32), "RoPE"),
    "yarn beta": (with_key("llama.rope.scaling.yarn_beta_fast", 8.0, Kind.FLOAT32), "RoPE"),
    "rope factors": (with_tensor("rope_freqs.weight", floats(*[1, 2] * 16)), "Llama 3"),
    "zero factors": (with_tensor("rope_freqs.weight", floats(*[0] * 32)), "rope_freqs"),
    "few factors": (with_tensor("rope_freqs.weight", floats(1, 2)), "32 values"),
    "missing tensor": (lambda file: file.tensors.pop(QUERIES), QUERIES),
    "other shape": (with_key("llama.feed_forward_length", 512), "blk.0.ffn_gate.weight"),
    "experts": (with_tensor("blk.0.ffn_gate_inp.weight", floats(1)), "ffn_gate_inp"),
    "scale on integers": (with_tensor("blk.0.attn_q.scale", floats(2)), "only for nvfp4"),
    "negative scale": (with_tensor("blk.0.attn_q.scale", floats(-1)), "no scale"),
    "NaN step": (with_nan_step, "q_proj"),
    "tokenizer": (with_key("tokenizer.ggml.model", "t5"), "'t5'"),
    "token twice": (with_a_token_twice, "twice"),
    "few types": (with_key("tokenizer.ggml.token_type", [1]), "token_type"),
    "bad merge": (with_key("tokenizer.ggml.merges", ["no such"]), "not in the vocabulary"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_contents_that_are_refused(edit, pare, packed, tmp_path):
    change, mention = EDITS[edit]
    with gguf_files.editing(packed, tmp_path / FILE) as file:
        change(file)
    pare.run("generate", tmp_path / FILE, prompt="bada", max_tokens=1).failed(mention)


def put(layout, *values, after=b"", skip=0):
    """Overwrites the bytes that follow the first `after`."""

    def change(data):
        struct.pack_into(layout, data, data.index(after) + len(after) + skip, *values)
        return data

    return change


TABLE_ROW = {"after": QUERIES.encode()}  # then its rank, two sizes, its type and its offset
DAMAGE = {
    "empty": (lambda data: b"", "does not begin"),
    "web page": (lambda data: b"<!DOCTYPE html>", "does not begin"),
    "LFS pointer": (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    "cut header": (lambda data: data[:3000], "cut off"),
    "cut data": (lambda data: data[:-40], "cut off"),
    "big-endian": (put(">I", 3, skip=4), "little-endian"),
    "tensor count": (put("<Q", 2**63, skip=8), "limits"),
    "key length": (put("<Q", 2**64 - 1, skip=24), "cut off"),
    "key type": (put("<I", 99, after=b"general.architecture"), "type 99"),
    "array length": (put("<Q", 2**61, after=b"ggml.token_type", skip=8), "limit"),
    "key twice": (lambda data: data.replace(b"ggml.add_eos", b"ggml.add_bos"), "twice"),
    "not UTF-8": (put("B", 0xFF, after=b"ggml.tokens", skip=24), "UTF-8"),
    "rank": (put("<I", 9, **TABLE_ROW), "rank"),
    "size overflow": (put("<QQ", 2**40, 2**40, skip=4, **TABLE_ROW), "cut off"),
    "half a block": (put("<Q", 16, skip=4, **TABLE_ROW), "blocks of 32"),
    "type": (put("<I", 1000, skip=20, **TABLE_ROW), "(1000)"),
    "overlap": (put("<Q", 0, skip=24, **TABLE_ROW), "does not follow"),
    "tensor twice": (lambda data: data.replace(b"attn_v.weight", b"attn_k.weight"), "twice"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_files(damage, pare, packed, tmp_path):
    change, mention = DAMAGE[damage]
    (tmp_path / FILE).write_bytes(change(bytearray(packed.read_bytes())))
    outcome = pare.run("generate", tmp_path / FILE, prompt="bada", max_tokens=1)
    outcome.failed(tmp_path / FILE, mention)


def test_the_hash_covers_tensor_scales(pare, quantize, source, tmp_path):
    def hash_of(output):
        pare.run("export", file, output=output, to="dense").succeeded()
        return checkpoint.read_json(output / "pare/manifest.json")["source"]["tensors_hash"]

    quantize(source, tmp_path / "gguf", qformat="w4a16_nvfp4", to="gguf").succeeded()
    file = tmp_path / "gguf" / FILE
    before = hash_of(tmp_path / "before")
    tensors = gguf.GGUFReader(file, "r+").tensors
    next(tensor for tensor in tensors if tensor.name == "blk.0.attn_q.scale").data[0] *= 4
    assert hash_of(tmp_path / "after") != before


def test_int8_in_gguf_keeps_its_latents(pare, quantize, source, documents, tmp_path):
    job = {"qformat": "w8a16", "algorithm": "mse+gptq", "to": "gguf", "keep_latents": True}
    quantize(source, tmp_path / "gguf", **job).succeeded()
    training = {"data": documents, "seq_length": 16, "steps": 1, "no_eval": True}
    outcome = pare.run("train", tmp_path / "gguf", output=tmp_path / "out", **training)
    assert "7 layers start from the latent weights" in outcome.succeeded().stderr
