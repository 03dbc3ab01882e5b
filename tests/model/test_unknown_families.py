"""Models that pare cannot run are quantized by their tensors, and transformers loads them.

These lack a tokenizer, which takes them the way of an unknown family.
"""

import functools

import pytest
import torch
import transformers

from reference import checkpoint, compressed, corpus, models
from reference.cases import quick_and_slow
from reference.metrics import relative_error

TEXT = models.SETTINGS | {"intermediate_size": 96, "head_dim": 16}
VISION = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
VISION |= {"num_hidden_layers": 1, "image_size": 16, "patch_size": 4}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 256}
MAMBA = {"mamba_num_heads": 8, "mamba_head_dim": 16, "ssm_state_size": 8, "n_groups": 2}
CONFIGS = {
    "mixtral": lambda: transformers.MixtralConfig(**TEXT, num_local_experts=4),
    "qwen3_moe": lambda: transformers.Qwen3MoeConfig(**TEXT, **EXPERTS),
    "gemma3": lambda: transformers.Gemma3Config(
        text_config=TEXT, vision_config=VISION, mm_tokens_per_image=4
    ),
    "nemotron_h": lambda: transformers.NemotronHConfig(
        **TEXT | {"num_hidden_layers": 3}, **MAMBA, hybrid_override_pattern="M*-", chunk_size=8
    ),
}
# For each: the layers that are quantized, and some matrices that must not be.
EXPECTED = {
    "mixtral": (2 * (4 + 4 * 3), "block_sparse_moe.gate."),
    "qwen3_moe": (2 * (4 + 4 * 3), "mlp.gate."),
    "gemma3": (2 * 7, "vision_tower"),
    "nemotron_h": (2 + 4 + 2, "conv1d"),
}
INT4 = {"qformat": "w4a16", "group_size": 32}


@pytest.fixture(scope="session")
def family(tmp_path_factory):
    """Gives a random model's folder, which has no tokenizer."""

    @functools.cache
    def folder(name, **options):
        output = tmp_path_factory.mktemp(name)
        network = transformers.AutoModelForCausalLM.from_config(CONFIGS[name]())
        models.randomized(network).bfloat16().save_pretrained(output, **options)
        return output

    return folder


@pytest.fixture
def run(pare, tmp_path):
    def outcome(command, model, name="out", **options):
        return pare.run(command, model, "-o", tmp_path / name, **options), tmp_path / name

    return outcome


def assert_loads(run, folder):
    """transformers must make of the codes what pare does."""
    outcome, dense = run("export", folder, "dense", to="dense", dtype="f32")
    outcome.succeeded()
    rows = corpus.random_rows(12)
    expected = models.load(dense)
    for name, parameter in expected.named_parameters():
        if ".experts." in name:  # it decodes them in the type of their steps
            parameter.copy_(parameter.bfloat16())
    actual = models.logits(compressed.load(folder), rows)
    assert relative_error(actual, models.logits(expected, rows)) < 1e-4
    return checkpoint.read_tensors(dense)


@pytest.mark.parametrize("name", quick_and_slow(CONFIGS, "mixtral", "gemma3"))
def test_transformers_loads_it(name, family, run):
    outcome, output = run("quantize", family(name), **INT4)
    assert outcome.warnings == ""
    modules = checkpoint.quantized_modules(checkpoint.read_tensors(output))
    count, spared = EXPECTED[name]
    source, decoded = checkpoint.read_tensors(family(name)), assert_loads(run, output)
    assert len(modules) == count
    assert any(spared in tensor for tensor in source)
    assert not any(spared in f"{module}." for module in modules)
    assert decoded.keys() == source.keys()
    for tensor, values in source.items():
        error = (decoded[tensor] - values.float()).norm() / values.float().norm()
        assert 0.05 < error < 0.12 if tensor.removesuffix(".weight") in modules else error == 0


@pytest.mark.parametrize("name", quick_and_slow(CONFIGS, "mixtral", "gemma3"))
def test_inspect(name, family, pare, run):
    parameters = sum(tensor.numel() for tensor in checkpoint.read_tensors(family(name)).values())
    for folder in family(name), run("quantize", family(name), **INT4)[1]:
        reply = pare.json("inspect", folder)
        assert (reply["parameters"], reply["hidden_size"]) == (parameters, 64)
        assert reply["can_run"] is False
        assert (reply["bits_per_weight"] == 16) == (folder == family(name))


def test_fused_layers_share_their_scale(family, run):
    _, output = run("quantize", family("mixtral"), qformat="w4a16_nvfp4")
    tensors = checkpoint.read_tensors(output)

    def scales(parent, *leaves):
        return {float(tensors[f"model.layers.1.{parent}.{n}.weight_scale_2"]) for n in leaves}

    assert len(scales("self_attn", "q_proj", "k_proj", "v_proj")) == 1
    assert len(scales("block_sparse_moe.experts.2", "w1", "w3")) == 1
    assert len(scales("block_sparse_moe.experts.2", "w1", "w2")) == 2
    settings = checkpoint.read_json(output / "hf_quant_config.json")["quantization"]
    routers = [f"model.layers.{i}.block_sparse_moe.gate" for i in range(2)]
    assert settings["exclude_modules"] == ["lm_head", *routers]


@pytest.mark.parametrize(
    "patterns", [{"exclude": "*.experts.0.*"}, {"layer_qformat": "*.w2=w8a16"}]
)
def test_the_experts_of_a_layer_share_their_format(patterns, family, run):
    run("quantize", family("mixtral"), **INT4, **patterns)[0].misused("experts", "fuse")


def test_one_narrow_projection_keeps_all_experts_dense(family, run):
    """w1 and w3 have 64 inputs, and w2 has 96."""
    outcome, output = run("quantize", family("mixtral"), qformat="w4a16", group_size=64)
    assert "24 layers stay unquantized" in outcome.succeeded().warnings
    packed = [name for name in checkpoint.read_tensors(output) if name.endswith("_packed")]
    assert len(packed) == 8
    assert all(".self_attn." in name for name in packed)


def test_the_experts_of_two_layers_need_not(family, run):
    outcome, _ = run("quantize", family("mixtral"), layer_qformat="*.0.block*=w8a16", **INT4)
    assert "to 12 of the layers" in outcome.succeeded().stderr


FP8 = {"qformat": "fp8_dynamic", "to": "compressed-tensors"}
MIXES = {
    "other attention": INT4 | {"layer_qformat": "*.self_attn.*=w8a16"},
    "dense attention": INT4 | {"exclude": "*.self_attn.*"},
}
STRAYS = {
    "dense": INT4 | {"exclude": "*.experts.*"},
    "dense in one layer": INT4 | {"exclude": "*.0.block*"},
    "wider in one layer": INT4 | {"layer_qformat": "*.1.block*=w8a16"},
}


@pytest.mark.parametrize("mix", MIXES)
def test_transformers_finds_the_format_of_the_experts(mix, family, run):
    outcome, output = run("quantize", family("mixtral"), **MIXES[mix], **{"for": "transformers"})
    assert outcome.succeeded().warnings == ""
    assert_loads(run, output)


@pytest.mark.parametrize("exclude", ["*.experts.*", "*.0.block*"])
def test_transformers_takes_dense_experts_beside_fp8(exclude, family, run):
    outcome, output = run("quantize", family("mixtral"), exclude=exclude, **FP8)
    assert outcome.succeeded().warnings == ""
    _, dense = run("export", output, "dense", to="dense", dtype="f32")
    loaded = compressed.load(output).state_dict()
    experts = {name: t for name, t in models.load(dense).state_dict().items() if "experts" in name}
    assert len(experts) == 4
    for name, expected in experts.items():
        assert relative_error(loaded[name].float(), expected) < 2**-8  # of BF16


@pytest.mark.parametrize("stray", STRAYS)
def test_experts_that_transformers_would_miss(stray, family, run):
    options = STRAYS[stray]
    outcome, _ = run("quantize", family("mixtral"), **options, **{"for": "transformers"})
    outcome.failed("experts", "vllm")
    outcome, output = run("quantize", family("mixtral"), **options)
    assert "transformers loads this mix" in outcome.succeeded().warnings
    run("export", output, "decoded", to="dense")[0].succeeded()
    # Once this passes, transformers has been mended and the warning can go.
    with pytest.raises((AssertionError, RuntimeError)):
        assert_loads(run, output)


def test_stacked_experts_pass_through(family, run):
    outcome, output = run("quantize", family("qwen3_moe", save_original_format=False), **INT4)
    assert "stay dense" in outcome.warnings
    ignored = checkpoint.read_json(output / "config.json")["quantization_config"]["ignore"]
    assert sum("mlp.experts" in name for name in ignored) == 2
    assert_loads(run, output)


def test_transformers_cannot_decode_every_format_of_experts(family, run):
    outcome, _ = run(
        "quantize", family("mixtral"), qformat="w4a16_nvfp4", **{"for": "transformers"}
    )
    outcome.failed("experts", "vllm")
    outcome, _ = run(
        "quantize", family("mixtral"), qformat="w4a8", group_size=32, **{"for": "transformers"}
    )
    assert "does not round the inputs" in outcome.succeeded().stderr


def test_a_quantized_draft_head_is_decoded(family, run, tmp_path):
    """As in DeepSeek's files: block FP8, and a layer beyond the last."""
    source, draft = checkpoint.copy(family("mixtral"), tmp_path), "model.layers.2.eh_proj"
    with checkpoint.editing_tensors(source) as tensors:
        tensors[f"{draft}.weight"] = torch.full([64, 128], 3.0).to(torch.float8_e4m3fn)
        tensors[f"{draft}.weight_scale_inv"] = torch.tensor([[0.25]])
    with checkpoint.editing_json(source / "config.json") as config:
        config["quantization_config"] = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    outcome, output = run("quantize", source, **INT4)
    outcome.succeeded()
    written = {n: t for n, t in checkpoint.read_tensors(output).items() if draft in n}
    expected = torch.full([64, 128], 0.75, dtype=torch.bfloat16)
    checkpoint.assert_same_bits(written, {f"{draft}.weight": expected})
    assert draft in checkpoint.read_json(output / "config.json")["quantization_config"]["ignore"]


def test_nothing_runs_it(family, pare, run, prose, tmp_path):
    folder = checkpoint.copy(family("mixtral"), tmp_path)
    run("quantize", folder, qformat="nvfp4", calib_data=prose)[0].refused("tokenizer.json")
    with checkpoint.editing_json(folder / "config.json") as config:
        config["model_type"] = "newer"
    pare.run("eval", folder, task="ppl", data=prose).failed("'newer' is not supported")
    pare.run("generate", folder, prompt="a").failed("'newer' is not supported")
    run("quantize", folder, qformat="nvfp4", calib_data=prose)[0].refused("cannot calibrate")
    run("quantize", folder, **INT4)[0].succeeded()


def test_tensors_that_are_no_language_model(family, pare, tmp_path):
    folder = checkpoint.copy(family("mixtral"), tmp_path)
    with checkpoint.editing_tensors(folder) as tensors:
        del tensors["model.embed_tokens.weight"]
    pare.run("inspect", folder).failed("mixtral", "embedding")


def test_towers_of_any_name_pass_through(family, run, tmp_path):
    source = checkpoint.copy(family("mixtral"), tmp_path)
    towers = ["mlp1.1", "vpm.encoder.layers.0.mlp.fc1", "model.sam_model.blocks.0.attn.qkv"]
    with checkpoint.editing_tensors(source) as tensors:
        tensors |= {f"{name}.weight": torch.randn(64, 64).bfloat16() for name in towers}
    outcome, output = run("quantize", source, json=True, **INT4)
    assert outcome.json["quantized_layers"] == EXPECTED["mixtral"][0]
    assert outcome.json["bytes"] == (output / checkpoint.WEIGHTS).stat().st_size
    assert not checkpoint.quantized_modules(checkpoint.read_tensors(output)) & set(towers)


def test_a_head_under_an_unknown_name_is_not_made_up(family, run, tmp_path):
    source, name = checkpoint.copy(family("mixtral"), tmp_path), "lm_head.linear.weight"
    with checkpoint.editing_tensors(source) as tensors:
        tensors[name] = tensors.pop("lm_head.weight")
    run("quantize", source, qformat="w8a16", head_qformat="w8a16")[0].failed("no head")
    outcome, folder = run("quantize", source, qformat="w8a16")
    outcome.succeeded()
    assert [key for key in checkpoint.read_tensors(folder) if "lm_head" in key] == [name]


def test_an_embedding_with_more_rows_than_the_head(family, run, tmp_path):
    source, name = checkpoint.copy(family("mixtral"), tmp_path), "model.embed_tokens.weight"
    with checkpoint.editing_tensors(source) as tensors:
        rows = len(tensors[name])
        tensors[name] = torch.cat([tensors[name], tensors[name][:8]])
    outcome, folder = run("quantize", source, qformat="w8a16", head_qformat="w8a16")
    outcome.succeeded()
    written = checkpoint.read_tensors(folder)
    assert (len(written[name]), len(written["lm_head.weight_packed"])) == (rows + 8, rows)
