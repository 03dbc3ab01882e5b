"""FP8 training: its products against PyTorch's float8, and what its options promise."""

import math

import numpy
import pytest
import torch

from reference import checkpoint, fp8
from reference.cases import quick_and_slow
from reference.command import Command
from reference.probes import LEVELS
from reference.trainer import Trainer

RECIPES = [
    ("tensorwise", None),
    ("delayed", None),
    ("blockwise", "power-of-two"),
    ("blockwise", "fp32"),
    ("mxfp8", None),
]
# No size is a multiple of a block.
TOKENS, WIDTH, INNER = 150, 168, 140
# The second step saturates delayed scales, and the fifth shows that the history forgets.
SIZES = [1, 9, 0.5, 0.1, 0.3]


@pytest.fixture(scope="module")
def ragged(tmp_path_factory):
    from reference import models

    folder = tmp_path_factory.mktemp("models") / "ragged"
    sizes = {"hidden_size": WIDTH, "intermediate_size": INNER, "num_hidden_layers": 1}
    return models.write(folder, mlp_bias=True, **sizes)


def uneven(generator, *shape):
    """Each token and each channel has a size of its own, so a block along the wrong axis shows."""
    sizes = [(2 * torch.randn(size, generator=generator)).exp2() for size in shape]
    values = torch.randn(shape, generator=generator) * sizes[0][:, None] * sizes[1]
    values[5] = 0
    return values


@pytest.mark.parametrize("level", quick_and_slow(LEVELS, LEVELS[-1]))
@pytest.mark.parametrize("kind", ["e4m3", "hybrid"])
@pytest.mark.parametrize(("recipe", "scales"), RECIPES)
def test_the_three_products(recipe, scales, kind, level, ragged, build, tmp_path):
    generator = torch.Generator().manual_seed(0)
    steps = [
        [size * uneven(generator, TOKENS, width) for width in (WIDTH, INNER, INNER)]
        for size in SIZES[: None if recipe == "delayed" else 1]
    ]
    torch.cat([t.flatten() for step in steps for t in step]).numpy().tofile(tmp_path / "in")
    arguments = ragged, "auto", kind, recipe, scales or "-", len(steps), tmp_path / "in"
    probe = Command(build / "probe_fp8")
    probe.run(*arguments, tmp_path / "out", environment={"PARE_CPU": level}).succeeded()
    found = torch.from_numpy(numpy.fromfile(tmp_path / "out", numpy.float32)).view(len(steps), -1)

    tensors = checkpoint.read_tensors(ragged)
    names = [f"model.layers.0.mlp.{name}_proj" for name in ("gate", "up")]
    layers = [fp8.Layer(kind, recipe, scales) for _ in names]
    for actual, (x, *dys) in zip(found, steps, strict=True):
        ys, dxs, dws = zip(
            *(
                layer.products(x, tensors[f"{name}.weight"].float(), dy)
                for layer, name, dy in zip(layers, names, dys, strict=True)
            ),
            strict=True,
        )
        ys = [y + tensors[f"{name}.bias"] for y, name in zip(ys, names, strict=True)]
        expected = [*ys, sum(dxs), *dws]
        for part, wanted in zip(actual.split([t.numel() for t in expected]), expected, strict=True):
            errors = (part.view_as(wanted) - wanted).abs()
            assert (errors <= 2e-6 * wanted.abs().amax(1, keepdim=True)).all()


@pytest.mark.parametrize(
    ("recipe", "rank"),
    [*((recipe, None) for recipe, _ in RECIPES[:3]), ("delayed", 2), ("mxfp8", 2)],
)
def test_memory_options_change_no_byte(recipe, rank, dense, train, build):
    options = {"fp8": "hybrid", "fp8_recipe": recipe, "lora_rank": rank, "steps": 4}
    options |= {"no_eval": False, "eval_samples": 1, "eval_every": 2, "keep": "last"}
    usual = train(dense, **options)
    guarded = Trainer(Command(build / "pare_guarded"), train.scratch, train.data, train.numbers)
    lean = guarded(dense, **options, fp8_param=True, recompute=not rank, device="guard")
    assert lean.losses == usual.losses
    assert lean.reply["held_out"] == usual.reply["held_out"]
    assert not rank or lean.reply["memory_bytes"] < usual.reply["memory_bytes"]
    weights = "adapter_model.safetensors" if rank else "model.safetensors"
    assert (lean.folder / weights).read_bytes() == (usual.folder / weights).read_bytes()


def test_it_follows_full_precision_and_is_scored_without_fp8(dense, train, pare):
    options = {"steps": 12, "no_eval": False, "eval_samples": 2, "keep": "last"}
    full, narrow = train(dense, **options), train(dense, **options, fp8="e4m3")
    assert narrow.losses != pytest.approx(full.losses, rel=1e-4)
    assert narrow.losses == pytest.approx(full.losses, rel=0.02)
    assert narrow.reply["held_out"][0] == full.reply["held_out"][0]
    again = train(narrow.folder, **options | {"steps": 0})
    assert again.reply["held_out"][0]["loss"] == narrow.reply["held_out"][-1]["loss"]


@pytest.mark.parametrize(
    "case", quick_and_slow(["qwen3_next", "nemotron_h", "gemma3"], "qwen3_next")
)
def test_other_families(case, of_family, train):
    full = train(of_family(case))
    narrow = train(of_family(case), fp8="hybrid", fp8_recipe="mxfp8", fp8_param=True)
    assert narrow.losses != full.losses
    assert narrow.losses == pytest.approx(full.losses, rel=0.03)


def test_layers_at_the_ends_are_left_alone(new_model, train):
    """The last layer's output is made 0, so that FP8 there shows in no loss."""
    model = new_model()
    with checkpoint.editing_tensors(model) as tensors:
        for name in "self_attn.o_proj", "mlp.down_proj":
            tensors[f"model.layers.1.{name}.weight"].zero_()
    full = train(model, steps=1).losses
    assert train(model, steps=1, fp8="e4m3", bf16_first_layers=1).losses == full
    assert train(model, steps=1, fp8="e4m3", bf16_last_layers=1).losses != full
    train.run(model, fp8="e4m3", bf16_first_layers=1, bf16_last_layers=1).misused("none of the 2")


def test_small_updates_neither_vanish_nor_jump(new_model, train):
    """A step of a fiftieth of BF16's last place moves one weight in fifty, and no further."""
    model = new_model(dtypes=[torch.bfloat16], intermediate_size=1024)
    name, rate = "model.layers.0.mlp.up_proj.weight", 2**-10 / 50
    before = checkpoint.read_tensors(model)[name].float()
    after = train(model, steps=1, lr=rate, fp8="e4m3", warmup_steps=0).tensors[name].float()
    moves = (after - before).abs()[(before.abs() > 1 / 8) & (before.abs() < 1 / 4)]
    assert moves.max() == 2**-10
    assert math.isclose(moves.mean(), rate, rel_tol=0.2)
    assert train(model, steps=0, fp8="e4m3").tensors[name].float().equal(before)


def test_the_keys_of_nemo_rl(dense, train):
    block = ["Enabled=True", "FP8=Hybrid", "fp8_recipe=MXFP8", "fp8_param=false"]
    flags = train(dense, fp8="hybrid", fp8_recipe="mxfp8", bf16_last_layers=1)
    ends = ["first_last_layers_bf16=true", "num_layers_at_start_in_bf16=0"]
    assert train(dense, fp8_cfg=block + ends).contents == flags.contents
    assert train(dense, fp8_cfg=["enabled=false", "fp8=e4m3"]).contents == train(dense).contents


@pytest.mark.parametrize(
    ("options", "mentions"),
    [
        ({"fp8": "e5m2"}, ["e4m3, hybrid"]),
        ({"fp8_recipe": "mxfp8"}, ["need fp8"]),
        ({"fp8": "e4m3", "fp8_recipe": "mxfp8", "fp8_scales": "fp32"}, ["blockwise"]),
        ({"fp8": "e4m3", "fp8_history": 4}, ["delayed"]),
        ({"fp8_cfg": ["fp8=e4m3"]}, ["enabled is missing"]),
        ({"fp8_cfg": ["enabled=true", "fp8=e4m3"]}, ["fp8_recipe is missing", "delayed, mxfp8"]),
        ({"fp8_cfg": ["enabled=false", "fp8_recipe=nvfp4"]}, ["'nvfp4'", "blockwise"]),
        ({"fp8_cfg": ["enabled=true", "recipe=mxfp8"]}, ["recipe=mxfp8", "fp8_recipe, fp8_param"]),
        ({"fp8_cfg": ["enabled=false"], "fp8": "e4m3"}, ["either"]),
    ],
)
def test_refusals(options, mentions, train):
    train.run("org/absent", **options).misused(*mentions)


def test_a_quantized_model_is_refused(student, train):
    train.run(student("nvfp4"), fp8="e4m3").misused("quantized")
