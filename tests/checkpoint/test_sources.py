"""Sources in the layouts that pare only reads, packed here from each layout's description."""

import pytest
import torch

from reference import checkpoint, compressed, models

UP = "model.layers.1.mlp.up_proj"
GROUP = 32
AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]


def words(codes, order=range(8)):
    """Eight codes of the last axis in each, the first of `order` lowest."""
    eights = codes.unflatten(-1, (-1, 8))[..., list(order)].long()
    return (eights << 4 * torch.arange(8)).sum(-1).int()


def block_fp8(rows, columns, _):
    codes = (torch.randn(rows, columns) * 50).to(torch.float8_e4m3fn)
    steps = torch.rand(-(-rows // 128), -(-columns // 128)) / 500
    spread = steps.repeat_interleave(128, 0).repeat_interleave(128, 1)[:rows, :columns]
    return {"weight": codes, "weight_scale_inv": steps}, codes.float() * spread


def tensor_fp8(rows, columns, _):
    """Under transformers' names."""
    codes, step = (torch.randn(rows, columns) * 50).to(torch.float8_e4m3fn), torch.tensor(2.0**-9)
    tensors = {"weight": codes, "weight_scale_inv": step, "activation_scale": torch.tensor(0.01)}
    return tensors, codes.float() * step


def int4(rows, columns, settings):
    """All of their tensors have the inputs first."""
    codes, groups = torch.randint(16, (columns, rows)), torch.arange(columns) // GROUP
    steps = (torch.rand(columns // GROUP, rows) / 50).half()
    symmetric = settings.get("sym") and "dynamic" not in settings
    zeros = torch.full(steps.shape, 8) if symmetric else torch.randint(1, 16, steps.shape)
    if settings["quant_method"] == "awq":
        tensors = {"qweight": words(codes, AWQ_ORDER), "qzeros": words(zeros, AWQ_ORDER)}
    else:
        stored = zeros if "gptq_v2" in settings.values() else zeros - 1
        tensors = {"qweight": words(codes.T).T.contiguous(), "qzeros": words(stored)}
        tensors["g_idx"] = groups.int()
    return tensors | {"scales": steps}, ((codes - zeros[groups]) * steps[groups].float()).T


INT4 = {"bits": 4, "group_size": GROUP}
SOURCES = {
    "fp8": (block_fp8, {"quant_method": "fp8", "weight_block_size": [128, 128]}),
    "gptq": (int4, INT4 | {"quant_method": "gptq", "sym": True}),
    "gptq_asym": (int4, INT4 | {"quant_method": "gptq", "sym": False}),
    "gptq_v2": (int4, INT4 | {"quant_method": "gptq", "checkpoint_format": "gptq_v2"}),
    "gptq_format": (int4, INT4 | {"quant_method": "gptq", "format": "gptq_v2"}),
    "gptq_exceptions": (
        int4,
        INT4 | {"quant_method": "gptq", "sym": True, "dynamic": {"+:.*": {"sym": False}}},
    ),
    "fp8_tensor": (tensor_fp8, {"quant_method": "fp8", "activation_scheme": "static"}),
    "awq": (int4, INT4 | {"quant_method": "awq", "version": "GEMM", "zero_point": True}),
}


@pytest.fixture(scope="session")
def ragged(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "ragged"
    return models.write(folder, hidden_size=192, intermediate_size=288)


@pytest.fixture
def source(ragged, tmp_path):
    """Gives a folder, and what its weights stand for."""

    def make(kind, **changes):
        torch.manual_seed(0)
        (pack, settings), meant = SOURCES[kind], {}
        folder = checkpoint.copy(ragged, tmp_path)
        with checkpoint.editing_tensors(folder) as tensors:
            for module in models.linears():
                parts, meant[module] = pack(*tensors.pop(f"{module}.weight").shape, settings)
                tensors |= {f"{module}.{part}": tensor for part, tensor in parts.items()}
        with checkpoint.editing_json(folder / "config.json") as config:
            config["quantization_config"] = settings | changes
        return folder, meant

    return make


@pytest.mark.parametrize("kind", SOURCES)
def test_decoded_and_carried_over(kind, source, ragged, decode, export):
    folder, meant = source(kind)
    decoded = decode(folder)
    assert decoded.keys() == checkpoint.read_tensors(ragged).keys()
    network = compressed.load(export(folder, to="compressed-tensors"))
    for module, weight in meant.items():
        assert torch.equal(decoded[f"{module}.weight"], weight), module
        assert torch.equal(network.get_submodule(module).weight, weight), module


def test_quantizing_it_is_quantizing_its_weights(source, export, quantize, tmp_path):
    folder, _ = source("fp8")
    outputs = tmp_path / "direct", tmp_path / "decoded"
    for model, output in zip(
        [folder, export(folder, to="dense", dtype="f32")], outputs, strict=True
    ):
        quantize(model, output, qformat="w4a16_nvfp4", no_verify=True).succeeded()
    direct, decoded = map(checkpoint.read_tensors, outputs)
    assert direct.keys() == decoded.keys()
    assert torch.equal(direct[f"{UP}.weight"], decoded[f"{UP}.weight"])


def test_stacked_experts_are_not_passed_off_as_dense(source, pare, tmp_path):
    folder, _ = source("fp8")
    name = "model.layers.0.mlp.experts.gate_up_proj"
    with checkpoint.editing_tensors(folder) as tensors:
        tensors[name] = torch.ones(2, 8, 8).to(torch.float8_e4m3fn)
        tensors[f"{name}_scale_inv"] = torch.ones(2, 1, 1)
    pare.run("export", folder, output=tmp_path / "out", to="dense").failed(name, "does not know")


def test_a_tower_keeps_what_only_sounds_like_a_scale(source, decode):
    folder, _ = source("fp8")
    with checkpoint.editing_tensors(folder) as tensors:
        tensors["vision_model.blocks.0.attn.v_bias"] = torch.ones(8)
    assert "vision_model.blocks.0.attn.v_bias" in decode(folder)


def test_early_compressed_tensors(written, decode, tmp_path):
    current = written("w4a16", "compressed-tensors")
    early = checkpoint.copy(current, tmp_path)
    with checkpoint.editing_json(early / "config.json") as config:
        config["compression_config"] = config.pop("quantization_config")
    with checkpoint.editing_tensors(early) as tensors:
        tensors |= {name: t.int() for name, t in tensors.items() if name.endswith("weight_shape")}
    checkpoint.assert_same_bits(decode(early), decode(current))


@pytest.mark.parametrize(("named", "layers", "shape"), [("some layers", 1, []), ("head", 2, [2])])
def test_caches_that_pare_cannot_imitate(named, layers, shape, quantized, pare, tmp_path):
    folder = checkpoint.copy(quantized("w4a16_nvfp4"), tmp_path)
    with checkpoint.editing_json(folder / "hf_quant_config.json") as config:
        config["quantization"]["kv_cache_quant_algo"] = "FP8"
    with checkpoint.editing_tensors(folder) as tensors:
        for layer in range(layers):
            for kind in "kv":
                name = f"model.layers.{layer}.self_attn.{kind}_proj.{kind}_scale"
                tensors[name] = torch.full(shape, 0.02)
    assert named in pare.run("inspect", folder).succeeded().warnings


def test_act_order_is_refused(source, pare):
    folder, _ = source("gptq")
    with checkpoint.editing_tensors(folder) as tensors:
        tensors[f"{UP}.g_idx"] = tensors[f"{UP}.g_idx"].flip(0)
    pare.run("inspect", folder).failed(f"{UP}.g_idx", "act-order")


@pytest.mark.parametrize(
    ("kind", "changes", "named"),
    [
        ("fp8", {"weight_block_size": [64, 64]}, "weight_block_size"),
        ("fp8", {"weight_block_size": None}, "weight_scale"),
        ("gptq", {"bits": 8}, "4 bits"),
        ("gptq", {"group_size": 96}, "scales"),
        ("gptq", {"checkpoint_format": "marlin"}, "checkpoint_format"),
        ("awq", {"version": "gemv"}, "gemm"),
        ("awq", {"quant_method": "bitsandbytes"}, "bitsandbytes"),
    ],
)
def test_their_other_kinds_are_refused(kind, changes, named, source, pare):
    pare.run("inspect", source(kind, **changes)[0]).failed(named)


def test_an_activation_that_awq_scales_is_refused(source, pare, tmp_path):
    folder, name = source("awq")[0], "model.layers.0.mlp.act.scales"
    with checkpoint.editing_tensors(folder) as tensors:
        tensors[name] = torch.full([288], 4.0)
    with checkpoint.editing_json(folder / "config.json") as config:
        config["model_type"] = "starcoder2"
    pare.run("export", folder, "-o", tmp_path / "out", to="dense").failed(name, "run time")
