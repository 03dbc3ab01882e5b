"""Training through the rounding: its gradients, where it starts, and what it ships."""

import functools
import itertools

import pytest
import torch

from reference import checkpoint, decoder, models, training
from reference.cases import quick_and_slow
from reference.decoder import QFORMATS
from reference.probes import LEVELS
from reference.trainer import ADAMW, REVEALING, revealed_gradients

TOLERANCE = 1e-4
FAMILIES = {
    "llama": {"tie_word_embeddings": True, "attention_bias": True, "mlp_bias": True},
    "mistral": {"family": "mistral", "sliding_window": 9},
    "qwen2": {"family": "qwen2"},
    "qwen3": {"family": "qwen3", "head_dim": 24, "hidden_size": 80, "intermediate_size": 112},
}
CASES = list(itertools.product(FAMILIES, QFORMATS))
QUICK = [("qwen2", "nvfp4"), ("llama", "fp8"), ("mistral", "w4a16_nvfp4"), ("qwen3", "nvfp4")]


@pytest.fixture
def pair(new_model, quantize, tmp_path):
    """Gives a dense model and its quantized copy."""

    def write(family, qformat):
        source, model = new_model(**FAMILIES[family]), tmp_path / "quantized"
        quantize(source, model, qformat=qformat).succeeded()
        return source, model

    return write


def assert_gradients(train, model, network, loss=training.cross_entropy, **options):
    """`network` holds the latents that pare should start from."""
    rows = train.rows(model, data=options.get("data"))[:3]
    trained, recording = train.recorded(model, keep_latents=True, **REVEALING | options)
    rounding = training.Rounding(network, model, options.get("learn_scales"))
    rounding.follow(recording, 0)
    weights = training.trainable(network)
    value, expected = training.gradients(network, rows, loss, weights | rounding.log_scales)
    assert rounding.drift < TOLERANCE
    assert trained.losses == pytest.approx([value], rel=TOLERANCE / 10)

    actual = revealed_gradients(weights, trained.tensors | trained.latents)
    actual |= {name: recording.gradients[0][rounding.places[name]] for name in rounding.log_scales}
    training.assert_close(actual, expected, TOLERANCE)


def assert_twenty_steps(train, source, model, loss=training.cross_entropy, **options):
    options = ADAMW | options
    trained, recording = train.recorded(model, keep_latents=True, **options)
    network = training.load(source)
    rounding = training.Rounding(network, model, options.get("learn_scales"))
    follow = functools.partial(rounding.follow, recording)
    expected = training.run(network, train.rows(source), options, loss, rounding.log_scales, follow)
    assert trained.losses == pytest.approx([record["loss"] for record in expected], rel=TOLERANCE)

    # The reference took its codes from pare, so its losses alone say little of the latents.
    start = checkpoint.read_tensors(source)
    for name, latent in rounding.latents.items():
        assert torch.dist(trained.latents[name], latent) < 1e-3 * torch.dist(start[name], latent)
    return trained, rounding


@pytest.mark.parametrize(("family", "qformat"), quick_and_slow(CASES, *QUICK))
def test_gradients(family, qformat, pair, train, chats):
    source, model = pair(family, qformat)
    assert_gradients(train, model, training.load(source), data=chats)


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("qformat", quick_and_slow(["nvfp4", "w4a16_nvfp4"], "nvfp4"))
def test_gradients_of_scales(qformat, level, dense, student, train, monkeypatch):
    monkeypatch.setenv("PARE_CPU", level)
    loss, options = training.distillation(models.load(dense)), {"teacher": dense, "trainable": "*"}
    assert_gradients(
        train, student(qformat), training.load(dense), loss, learn_scales=True, **options
    )


def test_scales_have_no_gradient_while_nothing_is_rounded(exported, train):
    """Latents made from codes lie on the grid, many of them on its last point."""
    model = exported("nvfp4")
    _, recording = train.recorded(model, learn_scales=True, **REVEALING)
    rounding = training.Rounding(training.load_codes(model), model, learn_scales=True)
    rounding.follow(recording, 0)
    for module in models.linears():
        places = (rounding.places[f"{module}.{part}"] for part in ("weight", "weight_scale"))
        of_weights, of_scales = (recording.gradients[0][place] for place in places)
        clipped = of_weights * decoder.weight(rounding.tensors, module)
        assert of_scales.abs().max() < TOLERANCE * clipped.abs().max(), module


@pytest.mark.parametrize(("family", "qformat"), quick_and_slow(CASES, QUICK[0]))
def test_twenty_steps(family, qformat, pair, train):
    trained, _ = assert_twenty_steps(train, *pair(family, qformat))
    assert trained.reply["method"] == "qat"


@pytest.mark.slow
@pytest.mark.parametrize("qformat", ["nvfp4", "w4a16_nvfp4"])
def test_twenty_steps_with_scales(qformat, dense, other, student, train):
    loss = training.distillation(models.load(other))
    options = {"teacher": other, "learn_scales": True, "scale_lr": 0.02, "trainable": "*"}
    trained, rounding = assert_twenty_steps(train, dense, student(qformat), loss, **options)
    for name, logs in rounding.log_scales.items():
        scales = trained.tensors[name].float()
        assert (scales != rounding.tensors[name].float()).float().mean() > 0.1
        assert (scales == decoder.round_e4m3(logs.detach().exp2())).float().mean() > 0.99


@pytest.mark.parametrize("qformat", QFORMATS)
def test_the_codes_are_the_latents_under_the_old_scales(qformat, dense, student, train):
    model = student(qformat)
    trained, rounding = (
        train(model, keep_latents=True),
        training.Rounding(models.load(dense), model),
    )
    for module in models.linears():
        expected = rounding.weight(module, trained.latents[f"{module}.weight"])
        assert torch.equal(decoder.weight(trained.tensors, module), expected)
        assert not torch.equal(decoder.weight(rounding.tensors, module), expected)
    scales = {name: tensor for name, tensor in rounding.tensors.items() if "_scale" in name}
    checkpoint.assert_same_bits({name: trained.tensors[name] for name in scales}, scales)


@pytest.fixture
def start(request, quantized, exported, train):
    """Gives a model whose latents lie in the place that the parameter names."""

    def folder(qformat):
        if request.param == "codes":
            return exported(qformat)
        if request.param == "source":
            return quantized(qformat)
        learn_scales = qformat != "fp8"
        return train(quantized(qformat), keep_latents=True, learn_scales=learn_scales).folder

    return folder


@pytest.mark.parametrize("start", ["source", "latents", "codes"], indirect=True)
@pytest.mark.parametrize("qformat", QFORMATS)
def test_zero_steps_give_the_input(qformat, start, train):
    model = start(qformat)
    for learn_scales in {False, qformat != "fp8"}:
        trained = train(model, steps=0, learn_scales=learn_scales)
        checkpoint.assert_same_bits(trained.tensors, checkpoint.read_tensors(model))
        assert trained.losses == []


def test_zero_steps_give_the_same_file(quantized, train):
    expected = (quantized("nvfp4") / checkpoint.WEIGHTS).read_bytes()
    assert train(quantized("nvfp4"), steps=0).contents[checkpoint.WEIGHTS] == expected


def test_zero_steps_keep_the_codes_of_dead_blocks(exported, train, tmp_path):
    """Other tools write scales of zero, and codes of minus zero."""
    model = checkpoint.copy(exported("nvfp4"), tmp_path)
    with checkpoint.editing_tensors(model) as tensors:
        up = "model.layers.0.mlp.up_proj"
        tensors[f"{up}.weight"][:2, :8] = torch.tensor([[0], [0x88]], dtype=torch.uint8)
        tensors[f"{up}.weight_scale"].view(torch.uint8)[0, 0] = 0
    for learn_scales in False, True:
        checkpoint.assert_same_bits(
            train(model, steps=0, learn_scales=learn_scales).tensors, tensors
        )
        weights = decoder.weight(train(model, learn_scales=learn_scales).tensors, up)
        assert weights.isfinite().all()


def latents_of(train, model):
    return train(model, steps=0, keep_latents=True).latents


def assert_starts_from_codes(train, model):
    """A code of minus zero needs a latent just below zero."""
    training.assert_close(
        latents_of(train, model), weights_of(checkpoint.read_tensors(model)), 1e-8
    )


def weights_of(tensors):
    return {f"{module}.weight": decoder.weight(tensors, module) for module in models.linears()}


def test_latents_come_from_the_source_then_from_training(dense, student, train):
    source = weights_of(checkpoint.read_tensors(dense))
    checkpoint.assert_same_bits(latents_of(train, student("nvfp4")), source)
    kept = train(student("nvfp4"), keep_latents=True)
    checkpoint.assert_same_bits(latents_of(train, kept.folder), kept.latents)


def test_a_frozen_layer_keeps_its_latents_further_back(dense, student, train):
    kept = train(student("nvfp4"), keep_latents=True, frozen="*.layers.0.*")
    expected = weights_of(checkpoint.read_tensors(dense)) | kept.latents
    assert len(kept.latents) < len(expected)
    checkpoint.assert_same_bits(latents_of(train, kept.folder), expected)


def test_scales_are_trained_only_with_their_weights(student, train):
    options = {"learn_scales": True, "scale_lr": 0.1, "trainable": ["*.1.*up_proj.weight"]}
    model = student("nvfp4")
    before, after = checkpoint.read_tensors(model), train(model, **options).tensors
    changed = {
        name for name in before if not torch.equal(before[name].float(), after[name].float())
    }
    assert changed == {f"model.layers.1.mlp.up_proj.{part}" for part in ("weight", "weight_scale")}


def test_latents_that_round_to_other_codes_are_not_used(dense, student, train):
    """Without --keep-latents, the manifests lead to a source that training has left behind."""
    dropped = train(student("nvfp4"), lr=0.03)
    assert_starts_from_codes(train, dropped.folder)


@pytest.mark.parametrize("fate", ["changed", "gone"])
def test_a_source_that_is_no_longer_there(fate, pair, train):
    source, model = pair("qwen2", "nvfp4")
    if fate == "gone":
        source.rename(source.with_name("moved"))
    else:
        with checkpoint.editing_tensors(source) as tensors:
            tensors |= {name: tensor * 1.5 for name, tensor in tensors.items()}
    assert_starts_from_codes(train, model)


def test_gradients_of_a_partly_quantized_file_of_model_optimizers(exported, train, tmp_path):
    model = checkpoint.copy(exported("nvfp4_mlp_only"), tmp_path)
    with checkpoint.editing_tensors(model) as tensors:
        tensors |= {name: t.float() for name, t in tensors.items() if t.dtype == torch.bfloat16}
    assert_gradients(train, model, training.load_codes(model))


@pytest.mark.parametrize("qformat", ["nvfp4", "fp8"])
def test_an_adapter_sees_the_unrounded_input(qformat, dense, student, train):
    model, options = student(qformat), REVEALING | {"lora_rank": 4}
    first, (second, recording) = (
        train(model, **options),
        train.recorded(model, **options | {"steps": 2}),
    )
    network = decoder.load_weights(model)
    rounding = training.Rounding(network, model)
    rounding.follow(recording, 1)
    network = training.adapted(network, first.folder)
    _, expected = training.gradients(
        network, train.rows(dense)[3:6], parameters=training.adapter_of(network)
    )
    assert rounding.drift < TOLERANCE
    training.assert_close(revealed_gradients(first.adapter, second.adapter), expected, TOLERANCE)


def test_distillation_spares_the_embedding_and_the_head_unless_asked(dense, student, train):
    model, names = student("nvfp4"), ["model.embed_tokens.weight", "lm_head.weight"]
    before = checkpoint.read_tensors(model)

    def moved(**options):
        after = train(model, **options).tensors
        return [not torch.equal(after[n], before[n]) for n in [*names, "model.norm.weight"]]

    assert moved(teacher=dense) == [False, False, True]
    assert moved(teacher=dense, trainable="lm_head") == [False, True, False]
    assert moved(teacher=dense, trainable="*") == moved() == [True, True, True]


def test_only_the_scales(dense, student, train):
    model = student("nvfp4")
    options = {"learn_scales": True, "scale_lr": 0.1, "keep_latents": True}
    trained = train(model, teacher=dense, frozen=["*.weight", "*.bias"], **options)
    before = checkpoint.read_tensors(model)
    scales = [f"{module}.weight_scale" for module in models.linears()]
    assert trained.reply["trainable_parameters"] == sum(before[name].numel() for name in scales)
    assert not any(torch.equal(trained.tensors[n].float(), before[n].float()) for n in scales)
    checkpoint.assert_same_bits(trained.latents, weights_of(checkpoint.read_tensors(dense)))
