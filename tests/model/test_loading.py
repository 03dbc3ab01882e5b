"""Folders that are unusual, which must load, and folders that are wrong, which must not."""

import json
import struct

import pytest
import torch
from safetensors.torch import save_file

from reference import checkpoint, corpus, models
from reference.metrics import relative_error

ROWS = corpus.random_rows(20)
SHARDS = ["weights (b).safetensors", "part.a.safetensors", "0.safetensors"]
UP = "model.layers.1.mlp.up_proj"


@pytest.fixture
def folder(tiny, tmp_path):
    return checkpoint.copy(tiny, tmp_path)


@pytest.fixture
def load(pare, prose):
    return lambda model: pare.run("eval", model, task="ppl", data=prose, seq_length=16, samples=1)


@pytest.fixture
def assert_loads_as(probe):
    def check(folder, source):
        expected = models.logits(models.load(source), ROWS)
        assert relative_error(probe.logits(folder, ROWS), expected) < 1e-4

    return check


def rewrite_header(path, change):
    data = path.read_bytes()
    (size,) = struct.unpack_from("<Q", data)
    text = change(json.loads(data[8 : 8 + size])).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data[8 + size :])


def test_only_what_the_index_lists_is_loaded(folder, tiny, assert_loads_as):
    stale = {name: torch.zeros_like(t) for name, t in checkpoint.read_tensors(folder).items()}
    checkpoint.shard(folder, SHARDS)
    for stray in "consolidated.safetensors", "model-00001-of-00001.safetensors":
        save_file(stale, folder / stray)
    assert_loads_as(folder, tiny)


def test_linked_files(folder, tiny, tmp_path, assert_loads_as):
    snapshot = tmp_path / "snapshot"
    snapshot.mkdir()
    for path in checkpoint.shard(folder, SHARDS).iterdir():
        (snapshot / path.name).symlink_to(f"../{folder.name}/{path.name}")
    assert_loads_as(snapshot, tiny)


def test_unaligned_tensors(tmp_path, assert_loads_as):
    source = models.write(tmp_path / "source", "qwen2", [torch.float32, torch.bfloat16])
    folder = checkpoint.copy(source, tmp_path)

    def odd_length(header):
        text = json.dumps(header)
        return text + " " * (1 - len(text) % 2)

    rewrite_header(folder / checkpoint.WEIGHTS, odd_length)
    assert_loads_as(folder, source)


def test_stored_rotary_tables_are_ignored(folder, tiny, assert_loads_as):
    with checkpoint.editing_tensors(folder) as tensors:
        tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = torch.zeros(8)
    assert_loads_as(folder, tiny)


def test_a_head_that_diverged_outranks_the_tie_flag(folder, assert_loads_as):
    with checkpoint.editing_json(folder / "config.json") as config:
        config["tie_word_embeddings"] = True
    assert_loads_as(folder, folder)


LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize 99\n" % (b"0" * 64)
DAMAGE = {
    "missing": lambda path: path.unlink(),
    "empty": lambda path: path.write_bytes(b""),
    "cut in the header": lambda path: path.write_bytes(path.read_bytes()[:40]),
    "cut in the data": lambda path: path.write_bytes(path.read_bytes()[:-1]),
    "an LFS pointer": lambda path: path.write_bytes(LFS_POINTER),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_shard(damage, folder, load):
    DAMAGE[damage](checkpoint.shard(folder, SHARDS) / SHARDS[1])
    load(folder).failed(SHARDS[1])


@pytest.mark.parametrize("fault", ["overlap", "offset overflow", "shape overflow"])
def test_impossible_header(fault, folder, load):
    def change(header):
        gate = header["model.layers.1.mlp.gate_proj.weight"]
        header[f"{UP}.weight"] |= {
            "overlap": {"data_offsets": gate["data_offsets"]},
            "offset overflow": {"data_offsets": [2**63 - 8, 2**63 - 8 + 176 * 64 * 2]},
            "shape overflow": {"shape": [2**58 + 176, 64]},
        }[fault]
        return json.dumps(header)

    rewrite_header(folder / checkpoint.WEIGHTS, change)
    load(folder).failed(checkpoint.WEIGHTS)


@pytest.mark.parametrize("file", ["config.json", "tokenizer.json", checkpoint.WEIGHTS])
@pytest.mark.parametrize("damage", ["missing", "cut in the header"])
def test_damaged_file(file, damage, folder, load):
    DAMAGE[damage](folder / file)
    load(folder).failed(file)


@pytest.mark.parametrize(
    "name",
    [f"{UP}.weight", "model.layers.0.self_attn.k_proj.bias", "model.norm.weight", "lm_head.weight"],
)
@pytest.mark.parametrize("fault", ["missing", "too short", "integer"])
def test_wrong_tensor(name, fault, folder, load):
    with checkpoint.editing_tensors(folder) as tensors:
        tensor = tensors.pop(name)
        if fault != "missing":
            tensors[name] = tensor[:-1] if fault == "too short" else tensor.to(torch.int16)
    load(folder).failed(name)


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"rope_scaling": {"type": "spiral", "factor": 2.0}}, "spiral"),
        ({"rope_parameters": {"rope_type": "spiral", "rope_theta": 1e4}}, "spiral"),
        ({"rope_scaling": {"rope_type": "dynamic", "factor": 2.0}}, "dynamic"),
        ({"rope_scaling": {"rope_type": "linear"}}, "factor"),
        ({"rope_scaling": {"rope_type": "linear", "factor": 0}}, "factor"),
        ({"rope_theta": "10000"}, "rope_theta"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"]}, "gpt2"),
        ({"hidden_act": "gelu"}, "gelu"),
        ({"is_causal": False}, "is_causal"),
        ({"per_layer_config": {"1": {"intermediate_size": 8}}}, "per_layer_config"),
        ({"eos_token_id": ["2"]}, "eos_token_id"),
        ({"layer_types": ["full_attention", "linear_attention"]}, "linear_attention"),
        ({"layer_types": ["full_attention"]}, "layer_types"),
        ({"num_key_value_heads": 3}, "num_key_value_heads"),
        ({"num_attention_heads": 0}, "num_attention_heads"),
        ({"hidden_size": -64}, "hidden_size"),
        ({"num_hidden_layers": 2**40}, "num_hidden_layers"),
        ({"num_hidden_layers": 3}, "model.layers.2."),
    ],
    ids=str,
)
def test_settings_are_refused_by_name(settings, named, folder, load):
    with checkpoint.editing_json(folder / "config.json") as config:
        config |= settings
    load(folder).failed(named)


def test_a_token_beyond_the_embedding(tmp_path, load):
    load(models.write(tmp_path / "model", vocab_size=200)).failed("200")
