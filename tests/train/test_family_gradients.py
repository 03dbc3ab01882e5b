"""Training through experts, recurrent layers and Gemma's norms, against autograd."""

import dataclasses

import pytest
import torch

from reference import checkpoint, families, models, training
from reference.cases import quick_and_slow
from reference.command import Command
from reference.trainer import REVEALING, revealed_gradients

TOLERANCE = 1e-4
LENGTH = 100  # several chats to a row, and more than a chunk of the scan in some


def revealed(model, trained):
    before = {n: t for n, t in checkpoint.read_tensors(model).items() if "correction" not in n}
    return revealed_gradients(before, trained.tensors)


@pytest.mark.parametrize("case", families.AWKWARD_CASES)
def test_gradients_of_packed_chats(case, of_family, train, chats, build):
    model, data = of_family(case), {"data": chats, "seq_length": LENGTH}
    rows, network = train.rows(model, **data)[:3], training.load(model)
    assert min(map(len, rows)) > 1
    loss, gradients = training.gradients(network, rows)
    expected = families.as_stored(network, gradients)
    guarded = dataclasses.replace(train, pare=Command(build / "pare_guarded"))
    for options in {"micro_batch_size": 3}, {"micro_batch_size": 1, "recompute": True}:
        trained = guarded(model, trainable="*", device="guard", **REVEALING | data | options)
        assert trained.losses == pytest.approx([loss], rel=TOLERANCE / 10)
        training.assert_close(revealed(model, trained), expected, TOLERANCE)


@pytest.mark.parametrize("case", ["qwen3_moe", "nemotron_h"])
def test_the_balancing_loss(case, of_family, train):
    model, weight = of_family(case), 0.5
    rows, network, terms = train.rows(model)[:3], training.load(model), []

    def add_term(_, __, outputs):
        logits, _, picks = outputs
        scores = logits.sigmoid() if case == "nemotron_h" else logits.exp()
        loads = picks.flatten().bincount(minlength=logits.shape[1]) / picks.numel()
        terms.append((scores / scores.sum(-1, keepdim=True) * loads).sum() * logits.shape[1])

    def loss(logits, rows):
        return training.cross_entropy(logits, rows) + weight * sum(terms) / len(logits)

    for name, module in network.named_modules():
        if name.endswith(".gate"):
            module.register_forward_hook(add_term)
    expected = families.as_stored(network, training.gradients(network, rows, loss)[1])
    trained = train(model, balance_weight=weight, **REVEALING)
    training.assert_close(revealed(model, trained), expected, TOLERANCE)


def test_routers_are_frozen_unasked(of_family, train, dense):
    model = of_family("nemotron_h")
    before, after = checkpoint.read_tensors(model), train(model, **REVEALING).tensors
    unchanged = {name for name, tensor in before.items() if torch.equal(tensor, after[name])}
    assert unchanged == {name for name in before if ".gate." in name}
    train.run(dense, train.fresh(), balance_weight=0.1).misused("experts")


@pytest.mark.parametrize("case", ["qwen3_5_moe", "nemotron_h"])
def test_peft_loads_the_adapter(case, of_family, train, probe):
    model, rows = of_family(case), [list(range(2, 40))]
    trained = train(model, lora_rank=2, steps=2, lr=0.05)
    expected = models.logits(training.adapted(models.load(model), trained.folder), rows).detach()
    assert not torch.allclose(expected, models.logits(models.load(model), rows), atol=0.01)
    assert torch.allclose(probe.logits(trained.folder, rows), expected, atol=TOLERANCE)


@pytest.mark.parametrize("case", quick_and_slow(families.EVEN_CASES, "even qwen3_next"))
def test_distillation_wins_back_what_quantizing_lost(case, of_family, quantize, train, tmp_path):
    quantize(of_family(case), tmp_path / "nvfp4", keep_latents=True).succeeded()
    options = {"teacher": of_family(case), "samples": 2, "batch_size": 2, "steps": 12, "lr": 3e-4}
    losses = train(tmp_path / "nvfp4", **options).losses
    assert losses[-1] < 0.7 * losses[0]
