"""What a run keeps, what it writes, and what it says."""

import re

import pytest
import torch
from safetensors import safe_open

from reference import checkpoint, decoder, models, training
from reference.command import Command
from reference.decoder import QFORMATS
from reference.trainer import SEQ_LENGTH, Trainer


@pytest.fixture
def held_out(prose):
    return {"no_eval": False, "eval_data": prose, "eval_samples": 3}


def layout(tensors):
    return {name: (tensor.dtype, tensor.shape) for name, tensor in tensors.items()}


@pytest.mark.parametrize("temperature", [1, 3])
def test_held_out_scores(temperature, dense, other, train, held_out, prose):
    options = {"teacher": other, "temperature": temperature, "ce_weight": 0.5, "steps": 5}
    trained = train(dense, eval_every=2, keep="last", **options | held_out)
    scores = trained.reply["held_out"]
    assert [score["step"] for score in scores] == [0, 2, 4, 5]
    assert trained.reply["kept_step"] == 5
    assert trained.losses == train(dense, **options).losses

    rows = train.corpora(dense, f"eval_data={prose}", "eval_samples=3")["held_out"]
    for score, folder in (scores[0], dense), (scores[-1], trained.folder):
        logits = training.target_logits(models.load(folder), rows)
        kl = training.distillation(models.load(other), temperature)(logits, rows) / temperature**2
        assert score["loss"] == pytest.approx(training.cross_entropy(logits, rows).item(), rel=1e-5)
        assert score["kl"] == pytest.approx(kl.item(), rel=1e-5)
    logged = [list(record.values()) for record in trained.records("held_out_loss")]
    assert logged == [pytest.approx([s["step"], s["loss"], s["kl"]], rel=1e-6) for s in scores]


@pytest.mark.parametrize("method", ["sft", "qat", "qad"])
def test_training_that_harms_keeps_the_start(method, dense, student, train, held_out):
    model, output = dense if method == "sft" else student("nvfp4"), train.fresh()
    teacher = dense if method == "qad" else None
    outcome = train.run(model, output, teacher=teacher, lr=1, json=True, **held_out)
    start, *later = outcome.json["held_out"]
    trained_on = "kl" if teacher else "loss"
    assert all(score[trained_on] > start[trained_on] for score in later)
    assert (outcome.json["method"], outcome.json["kept_step"]) == (method, 0)
    assert outcome.warnings
    checkpoint.assert_same_bits(checkpoint.read_tensors(output), checkpoint.read_tensors(model))


@pytest.mark.parametrize("options", [{}, {"lora_rank": 16}], ids=["all", "adapter"])
def test_the_best_step_is_kept(options, dense, train, held_out):
    """Two rows are soon learnt by heart."""
    options = options | held_out | {"samples": 2, "schedule": "constant", "warmup_steps": 0}
    best = train(dense, steps=30, eval_every=1, **options)
    step = min(best.reply["held_out"], key=lambda score: score["loss"])["step"]
    assert 0 < step < 30
    assert best.reply["kept_step"] == step
    stopped = train(dense, steps=step, keep="last", **options)
    (weights,) = (path.name for path in best.folder.glob("*.safetensors"))
    assert best.contents[weights] == stopped.contents[weights]


def test_the_metrics(dense, train):
    trained = train(dense, steps=4)
    records = trained.records("loss")
    assert [record["step"] for record in records] == [1, 2, 3, 4]
    assert [record["loss"] for record in records] == pytest.approx(trained.losses, rel=1e-7)
    assert (
        sum(record["tokens"] for record in records) == trained.reply["tokens"] == 4 * 2 * SEQ_LENGTH
    )
    assert len(list(trained.folder.glob("pare/events.out.tfevents*"))) == 1
    assert trained.reply["tokens_per_second"] * trained.reply["seconds"] > trained.reply["tokens"]
    assert trained.reply["output"] == str(trained.folder)


def test_the_summary_for_people(dense, student, train, held_out):
    options = held_out | {"teacher": dense, "lr": 1e-3}
    scores = train(student("nvfp4"), **options).reply["held_out"]
    outcome = train.run(student("nvfp4"), **options).succeeded()
    printed = [float(number) for number in re.findall(r"\d+\.\d+", outcome.stdout)]
    for figure in (score[key] for score in (scores[0], scores[-1]) for key in ("loss", "kl")):
        assert pytest.approx(figure, rel=0.01) in printed
    assert "memory" in outcome.stderr


@pytest.mark.parametrize("qformat", QFORMATS)
def test_the_output_is_laid_out_as_model_optimizers(qformat, quantized, exported, tiny, train):
    source = checkpoint.contents(quantized(qformat))
    trained = train(quantized(qformat), teacher=tiny, lr=0.03)
    assert layout(trained.tensors) == layout(checkpoint.read_tensors(exported(qformat)))
    with safe_open(trained.folder / checkpoint.WEIGHTS, "pt") as file:
        assert file.metadata()["format"] == "pt"
    assert trained.contents[checkpoint.WEIGHTS] != source[checkpoint.WEIGHTS]
    for name in source.keys() - {checkpoint.WEIGHTS, "pare/manifest.json"}:
        assert trained.contents[name] == source[name], name
    assert not trained.latents
    assert checkpoint.contents(quantized(qformat)) == source
    assert list(train.scratch.iterdir()) == [trained.folder]


@pytest.mark.parametrize("learn_scales", [False, True])
def test_what_was_measured_is_what_ships(learn_scales, quantized, tiny, train, held_out, prose):
    """The model's other tensors are BF16, so they too are rounded as it is written."""
    options = {"teacher": tiny, "keep": "last", "learn_scales": learn_scales}
    options["scale_lr"] = 0.1 if learn_scales else None
    trained = train(quantized("w4a16_nvfp4"), **options | held_out)
    rows = train.corpora(tiny, f"eval_data={prose}", "eval_samples=3")["held_out"]
    logits = training.target_logits(decoder.load(trained.folder), rows)
    kl = training.distillation(models.load(tiny))(logits, rows)
    assert trained.reply["held_out"][-1]["kl"] == pytest.approx(kl.item(), rel=1e-4)


def test_shards_and_tied_embeddings(new_model, train):
    model = new_model(tie_word_embeddings=True)
    with checkpoint.editing_tensors(model) as tensors:
        tensors["mtp.fc.weight"] = torch.ones(16, 32)
    whole, sharded = train(model), train(model, max_shard_size="100KB")
    assert len(list(sharded.folder.glob("*.safetensors"))) > 2
    checkpoint.assert_same_bits(sharded.tensors, whole.tensors)
    assert layout(whole.tensors) == layout(tensors)


def test_export_leaves_the_training_files_behind(student, pare, train):
    trained, output = train(student("nvfp4"), keep_latents=True), train.fresh()
    pare.run("export", trained.folder, "-o", output, to="modelopt").succeeded()
    checkpoint.assert_same_bits(checkpoint.read_tensors(output), trained.tensors)
    assert [path.name for path in (output / "pare").iterdir()] == ["manifest.json"]


@pytest.mark.parametrize("kind", ["dense", "online", "offline", "fp8", "qlora"])
def test_the_guard_device(kind, build, dense, other, student, train, held_out, chats, tmp_path):
    guarded = Trainer(Command(build / "pare_guarded"), tmp_path / "guarded", train.data)
    model, options = {
        "dense": (dense, {"data": chats, "optimizer": "adamw8bit", "precision": "bf16"}),
        "online": (student("nvfp4"), {"teacher": other, "learn_scales": True, "recompute": True}),
        "offline": (student("w4a16_nvfp4"), {"ce_weight": 0.2, "keep_latents": True}),
        "fp8": (student("fp8"), {"offload_optimizer": True}),
        "qlora": (student("nvfp4"), {"lora_rank": 3, "merge": True}),
    }[kind]
    options |= held_out | {"save_every": 2, "keep": "last"}
    if kind == "offline":
        options["logits"] = train.cache(dense, **held_out)
    expected, actual = train(model, **options), guarded(model, device="guard", **options)
    for name, content in expected.contents.items():
        assert name == "pare/manifest.json" or actual.contents[name] == content, name


def test_a_loss_that_is_not_finite_stops_the_run(dense, train):
    output = train.fresh()
    train.run(dense, output, steps=9, lr=1e6, weight_decay=1e6).failed("step")
    assert not output.exists()


def test_a_run_that_breaks_down_gives_its_best_step(dense, train, held_out):
    """Once the rate times the decay passes 2, the weights grow without bound."""
    options = {"lr": 0.05, "warmup_steps": 50, "weight_decay": 100, "schedule": "constant"}
    outcome = train.run(dense, steps=300, eval_every=1, json=True, **options, **held_out)
    assert "broke down" in outcome.warnings
    best = min(outcome.json["held_out"], key=lambda score: score["loss"])
    assert 0 < best["step"] == outcome.json["kept_step"] < outcome.json["steps"] < 300


def test_mistakes_of_those_who_know_other_tools(dense, train):
    train.run(dense, learning_rate=1).misused("--lr")
    train.run(dense, data=[train.data, train.data]).misused("twice")
    assert "warm-up" in train.run(dense, warmup_steps=100).warnings


def test_the_source_of_the_latents_is_an_input(new_model, quantize, train, tmp_path):
    source = new_model()
    quantize(source, tmp_path / "quantized").succeeded()
    train.run(tmp_path / "quantized", source, overwrite=True).refused(source)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"data": None}, "data"),
        ({"lr": -1}, "lr"),
        ({"lr": "nan"}, "lr"),
        ({"min_lr": 1}, "min-lr"),
        ({"schedule": "cosin"}, "cosin"),
        ({"optimizer": "sgd"}, "sgd"),
        ({"beta2": 1}, "beta2"),
        ({"keep": "first"}, "first"),
        ({"micro_batch_size": 0}, "micro-batch-size"),
        ({"teacher": "any", "logits": "any"}, "logits"),
        ({"teacher": "any", "temperature": 0}, "temperature"),
        ({"teacher": "any", "ce_weight": 1.5}, "ce-weight"),
        ({"temperature": 2}, "temperature"),
        ({"merge": True}, "merge"),
        ({"lora_alpha": 16}, "lora-"),
        ({"learn_scales": True}, "learn-scales"),
    ],
    ids=str,
)
def test_bad_options(options, named, dense, train):
    train.run(dense, **options).refused(named)
    assert list(train.scratch.iterdir()) == []


def test_the_output_is_never_an_input(dense, other, train, tmp_path):
    model, teacher = checkpoint.copy(dense, tmp_path), checkpoint.copy(other, tmp_path, "teacher")
    before = checkpoint.contents(tmp_path)
    for output in model, teacher:
        train.run(model, output, teacher=teacher, overwrite=True).refused(output)
        train.run(model, output, teacher=teacher, overwrite=True, dry_run=True).refused(output)
    assert checkpoint.contents(tmp_path) == before


@pytest.mark.parametrize("writes_text", [False, True])
def test_a_dry_run_foretells_the_run_and_writes_nothing(writes_text, dense, other, train):
    options = {"teacher": other, "steps": None, "lr": None, "samples": 5}
    options |= {"data": None} if writes_text else {}
    output = train.fresh()
    before = set(output.parent.iterdir())
    plan = train.run(dense, output, dry_run=True, json=True, **options).json
    assert set(output.parent.iterdir()) == before
    assert plan.pop("expected_seconds") > 0
    assert plan.items() <= train.run(dense, output, json=True, **options).json.items()
