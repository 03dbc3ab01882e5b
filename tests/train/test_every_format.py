"""Every format can be trained through, in the layout that it came in."""

import functools

import pytest
import torch

from reference import checkpoint, corpus, models, simulation, training
from reference.cases import quick_and_slow
from reference.command import Command
from reference.trainer import REVEALING, SEQ_LENGTH, Trainer, revealed_gradients

TOLERANCE = 1e-4
NARROW = {"intermediate_size": 160}
WIDE = {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 1}

IN_MODELOPT = [
    "w4a16_nvfp4_32",
    "w4a8_nvfp4_fp8",
    "w4a8_mxfp4_fp8",
    "fp8_2d_blockwise_weight_only",
    "int8",
    "w4a8_int4_fp8",
]
IN_BOTH = ["nvfp4", "mxfp8", "fp8", "fp8_per_channel_per_token", "int8_weight_only", "int4"]
IN_COMPRESSED = [
    "mxfp4",
    "w4a16_mxfp4",
    "w8a16_mxfp8",
    "fp8_block",
    "w8a8",
    "w4a16_asym",
    "w4afp8",
    "w4a8",
]
IN_GGUF = ["q8_0", "q5_0", "q5_1", "q4_0", "q4_1", "q6_k", "q5_k", "q4_k", "q4_k_m", "w4a16_mxfp4"]

# The options of `pare quantize`.
CASES = {
    f"{qformat} in {layout}": {"qformat": qformat, "to": layout}
    for layout, qformats in [
        ("modelopt", IN_MODELOPT + IN_BOTH),
        ("compressed-tensors", IN_BOTH + IN_COMPRESSED),
        ("gguf", IN_GGUF),
    ]
    for qformat in qformats
} | {
    "a mix": {"qformat": "w4a16_nvfp4", "target_bits": 6, "algorithm": None, "effort": "fast"},
    "a head": {"qformat": "int4", "head_qformat": "int8_weight_only"},
    "an embedding": {"qformat": "int4", "embedding_qformat": "int8_weight_only"},
    "a tied embedding": {"qformat": "q4_0", "tied": True},
    "an FP8 cache": {"qformat": "fp8", "kv_cache_qformat": "fp8"},
    "an NVFP4 cache": {"qformat": "w4a16_nvfp4", "kv_cache_qformat": "nvfp4"},
}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Wide enough for the largest groups, and in BF16 as real models are."""

    @functools.cache
    def folder(tied):
        parent = tmp_path_factory.mktemp("models")
        return models.write(parent / "wide", tie_word_embeddings=tied, **WIDE)

    return folder


@pytest.fixture(scope="module")
def pair(source, quantize, tmp_path_factory):
    """Gives a case's dense model and its quantized copy."""

    @functools.cache
    def folders(case):
        options, output = dict(CASES[case]), tmp_path_factory.mktemp("students") / "model"
        dense = source(options.pop("tied", False))
        quantize(dense, output, no_verify=True, **options).succeeded()
        return dense, output

    return folders


def files(folder):
    """All but the record of how they were made."""
    return {n: data for n, data in checkpoint.contents(folder).items() if not n.startswith("pare/")}


def assert_same_kind(pare, trained, model):
    """Other values, and nothing else."""
    before, after = files(model), files(trained)
    assert {n: len(data) for n, data in after.items()} == {n: len(d) for n, d in before.items()}
    changed = [name for name in before if before[name] != after[name]]
    assert [name.split(".")[-1] for name in changed] in (["safetensors"], ["gguf"])
    assert pare.json("inspect", trained)["formats"] == pare.json("inspect", model)["formats"]


def cases(*quick):
    return pytest.mark.parametrize("case", quick_and_slow(list(CASES), *quick))


@cases("w4a16_asym in compressed-tensors", "q4_k_m in gguf")
def test_zero_steps_change_no_byte(case, pair, train):
    """From latents, from codes alone, and with an adapter that adds nothing."""
    _, model = pair(case)
    assert files(train(model, steps=0).folder) == files(model)
    assert files(train(model, steps=0, lora_rank=2, merge=True).folder) == files(model)
    moved = train(model, steps=1, lr=0.03).folder
    assert files(train(moved, steps=0).folder) == files(moved)


def learn(train, model, **options):
    """Learns a text by heart. Returns the run, and the loss on a near copy before and after."""
    text = corpus.text_of_length(2 * SEQ_LENGTH - 8)
    for name, end in ("data", "."), ("eval_data", "!"):
        options[name] = corpus.write_jsonl(train.scratch / f"{name}.jsonl", [text + end])
    trained = train(model, no_eval=False, keep="last", **{"steps": 6} | options)
    key = "kl" if "teacher" in options else "loss"
    return trained, trained.reply["held_out"][0][key], trained.reply["held_out"][-1][key]


@cases("mxfp4 in compressed-tensors")
def test_qat_ships_what_it_trained_and_goes_on_from_its_latents(case, pair, train, pare):
    _, model = pair(case)
    trained, before, after = learn(train, model, keep_latents=True, trainable="*_proj")
    assert trained.reply["method"] == "qat"
    assert after < before - 1
    assert_same_kind(pare, trained.folder, model)
    _, start, _ = learn(train, trained.folder, steps=1)
    assert start == pytest.approx(after, rel=1e-6)
    kept = train(trained.folder, steps=0, keep_latents=True, trainable="*_proj").latents
    checkpoint.assert_same_bits(kept, trained.latents)


@cases("q4_0 in gguf")
def test_qad_comes_closer_to_its_teacher(case, pair, other, train, pare):
    _, model = pair(case)
    trained, before, after = learn(train, model, teacher=other, steps=12)
    assert trained.reply["method"] == "qad"
    assert after < before / 2
    assert_same_kind(pare, trained.folder, model)


@cases("int4 in modelopt")
def test_qlora_keeps_its_gain_in_a_merge(case, pair, train, pare):
    _, model = pair(case)
    trained, before, after = learn(train, model, lora_rank=4, lr=0.01, merge=True)
    assert trained.reply["method"] == "qlora"
    assert after < before - 1
    assert trained.reply["merge"]["loss"] < (before + after) / 2
    assert_same_kind(pare, trained.folder, model)


@pytest.mark.parametrize("case", quick_and_slow(["q4_0 in gguf", "a mix"]))
def test_an_adapter_stands_on_its_base(case, pair, train):
    _, model = pair(case)
    adapter, _, after = learn(train, model, lora_rank=4, lr=0.01)
    assert learn(train, adapter.folder, steps=1)[1] == pytest.approx(after, rel=1e-6)
    assert sum(map(len, adapter.contents.values())) < sum(map(len, files(model).values())) / 2


@pytest.mark.parametrize("case", quick_and_slow(["q4_k_m in gguf", "a mix"]))
def test_the_mixes_have_several_formats(case, pair, pare):
    assert len(pare.json("inspect", pair(case)[1])["formats"].keys() - {"bf16"}) > 1


@cases("q4_k_m in gguf")
def test_the_guard_device_agrees(case, pair, train, build):
    _, model = pair(case)
    guarded = Trainer(Command(build / "pare_guarded"), train.scratch, train.data, train.numbers)
    for options in {}, {"lora_rank": 2, "merge": True}:
        expected = files(train(model, steps=1, **options).folder)
        assert files(guarded(model, steps=1, device="guard", **options).folder) == expected


GRADIENTS = [(qformat, "none") for qformat in simulation.SCHEMES] + [
    ("w4a16_asym", "fp8"),
    ("fp8_per_channel_per_token", "fp8_cast"),
    ("fp8_per_channel_per_token", "nvfp4"),
    ("mxfp8", "nvfp4_cast"),
]


@pytest.mark.parametrize(
    ("qformat", "cache"), quick_and_slow(GRADIENTS, ("mxfp4", "none"), *GRADIENTS[-4::2])
)
def test_gradients(qformat, cache, new_model, quantize, train, tmp_path):
    dense, model = new_model(family="qwen2", **NARROW), tmp_path / "quantized"
    group_size = simulation.GROUP if qformat == "w4a16_asym" else None
    quantize(
        dense, model, qformat=qformat, group_size=group_size, kv_cache_qformat=cache
    ).succeeded()
    trained, recording = train.recorded(model, keep_latents=True, **REVEALING)

    network = training.load(dense)
    simulated = simulation.Simulation(network)
    simulated.round_linears(models.linears(), *simulation.SCHEMES[qformat])
    for group, inputs in zip(models.fused_groups(), recording.inputs, strict=False):
        simulated.given |= dict.fromkeys(group, inputs)
    if cache != "none":
        simulated.round_caches(model, cache)
        simulated.given |= zip(
            [(i, s) for i in (0, 1) for s in "kv"], recording.cached, strict=True
        )
    value, expected = training.gradients(network, train.rows(dense)[:3])
    assert simulated.drift < TOLERANCE
    assert trained.losses == pytest.approx([value], rel=TOLERANCE / 10)
    actual = revealed_gradients(training.trainable(network), trained.tensors | trained.latents)
    training.assert_close(actual, expected, TOLERANCE)


def test_a_quantized_head_is_trained_and_a_quantized_embedding_is_not(
    source, quantize, train, tmp_path
):
    model, ends = tmp_path / "quantized", "int8_weight_only"
    quantize(
        source(False), model, qformat="int4", head_qformat=ends, embedding_qformat=ends
    ).succeeded()
    before, after = checkpoint.read_tensors(model), train(model, frozen="embed_tokens").tensors
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert any(name.startswith("lm_head.") for name in changed)
    assert not any("embed" in name or name.endswith("_scale") for name in changed)
    train.run(model, trainable="embed_tokens").misused("embed_tokens", "quantized")
