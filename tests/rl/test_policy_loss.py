"""GRPO's steps against autograd, on the completions that pare drew."""

import copy

import pytest
import torch

from reference import checkpoint, model_optimizer, models, training
from reference import grpo as reference
from reference.cases import quick_and_slow
from reference.probes import LEVELS

# Each update is then the gradient over (its size + 1), which hides no error in it.
PLAIN_STEPS = {"lr": 1, "epsilon": 1, "beta1": 0, "beta2": 0, "clip": 0}
TWICE = {"steps": 2, "batch_size": 4, "updates": 2, "lr": 0.3}
NVFP4 = {"rollout": "nvfp4", "importance_min": 0.9, "importance_max": 1.1}
CASES = {
    "the defaults": {"steps": 2},
    "no penalty, and some groups alike": {"kl_penalty": 0, "group_size": 3, "batch_size": 12},
    "clipped, with k1": TWICE | {"kl_type": "k1", "kl_penalty": 0.5, "ratio_clip_min": 0.1},
    "the dual clip, with k2": TWICE | {"kl_type": "k2", "kl_penalty": 0.5, "ratio_clip_c": 1.05},
    "by sequence, with k3": TWICE | {"average": "sequence", "kl_penalty": 0.5, "temperature": 0.7},
    "plain advantages": {"no_leave_one_out": True, "no_normalize_rewards": True},
    "without the truncated": {"mask_truncated": True, "no_leave_one_out": True},
    "more episodes than lanes": {"batch_size": 5, "group_size": 11, "recompute": True},
    "small, padded packs": {"micro_batch_tokens": 100, "pad_multiple": 6, "batch_size": 4},
    "shuffled packs": {"micro_batch_tokens": 90, "packing": "first_fit_shuffle"},
    "truncated importance": NVFP4 | {"importance_sampling": "tis", "steps": 2},
    "plain importance": {"rollout": "nvfp4", "importance_sampling": "plain", "temperature": 1.3},
    "masked tokens": NVFP4 | {"importance_sampling": "icepop"},
    "masked sequences": NVFP4 | {"importance_sampling": "seq-mask-tis"},
}


def in_nvfp4(network):
    """Each layer under a scale of its own, by Model Optimizer's rounding."""
    sampler = copy.deepcopy(network)
    tensors = {name: p.detach() for name, p in sampler.named_parameters()}
    packed = model_optimizer.quantize_nvfp4(tensors, [[name] for name in models.linears()])
    for name in models.linears():
        parts = (packed[f"{name}.{part}"] for part in ("weight", "weight_scale", "weight_scale_2"))
        sampler.get_submodule(name).weight.data = model_optimizer.decode_nvfp4(*parts)
    return sampler


def replay(network, source, lines, options):
    """Trains in place, and returns the records."""
    optimizer = torch.optim.AdamW(
        training.trainable(network).values(), options["lr"], (0.0, 0.0), 1, 0
    )

    def update(loss):
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    episodes, records = reference.episodes_of(lines), []
    count = options["batch_size"] * options["group_size"]
    for first in range(0, len(episodes), count):
        sampler = in_nvfp4(network) if "rollout" in options else network
        now = episodes[first : first + count]
        records.append(reference.step(network, sampler, source, now, options, update))
    return records


def assert_records(trained, expected):
    for record, wanted in zip(trained.records("loss"), expected, strict=True):
        assert {key: record[key] for key in wanted} == pytest.approx(wanted, rel=2e-4, abs=1e-5)


def assert_steps(grpo, model, options):
    options = reference.DEFAULTS | PLAIN_STEPS | options
    trained, lines = grpo.watched(model, **options)
    assert len({len(line["completion_ids"]) for line in lines}) > 2
    network, before = training.load(model), checkpoint.read_tensors(model)
    for name, parameter in network.named_parameters():
        parameter.requires_grad_(not name.endswith(".gate.weight"))
    assert_records(trained, replay(network, models.load(model), lines, options))
    after = {name: p.detach() for name, p in network.named_parameters() if name in before}
    # The keys' bias shifts all scores alike, so its gradient is nearly all rounding.
    names = [
        name for name in after if "k_proj.bias" not in name and after[name].ne(before[name]).any()
    ]
    assert len(names) > 10
    moves = ({name: t[name] - before[name] for name in names} for t in (trained.tensors, after))
    training.assert_close(*moves, 1e-3)
    return trained


@pytest.mark.parametrize("case", CASES)
def test_steps(case, grpo, policy):
    records = assert_steps(grpo, policy, CASES[case]).records("loss")
    if "rollout" not in CASES[case]:
        assert max(record["token_mult_prob_error"] for record in records) < 1.0001
    if "updates" in CASES[case]:
        assert all(0 < record["clipped"] < 0.5 for record in records)
    if "no penalty" in case:
        assert records[0]["idle"] > 0


@pytest.mark.parametrize("case", quick_and_slow(["qwen3_5", "gemma3", "qwen3_moe"], "qwen3_5"))
def test_other_families(case, grpo, new_policy):
    assert_steps(grpo, new_policy(case), {"batch_size": 5, "group_size": 8})


def test_adapters_go_on_against_themselves(grpo, policy):
    first = grpo(policy, lora_rank=2, lr=0.05)
    options = reference.DEFAULTS | PLAIN_STEPS | {"steps": 2, "kl_penalty": 0.5}
    trained, lines = grpo.watched(first.folder, **options)
    network, source = (training.adapted(models.load(policy), first.folder) for _ in range(2))
    assert_records(trained, replay(network, source, lines, options))
    after = {name: p.detach() for name, p in training.adapter_of(network).items()}
    moves = (
        {name: t[name] - first.adapter[name] for name in after} for t in (trained.adapter, after)
    )
    training.assert_close(*moves, 1e-3)


FP8 = {
    "powers of two": {},
    "FP32 scales, alone": {"fp8_scales": "fp32", "fp8_param": True, "precision": "auto"},
    "adapters, and a layer in BF16": {
        "bf16_last_layers": 1,
        "lora_rank": 2,
        "fp8_param": True,
        "precision": "bf16",
    },
}


@pytest.mark.parametrize("level", quick_and_slow(LEVELS, *LEVELS[1:2], LEVELS[-1]))
@pytest.mark.parametrize("case", FP8)
def test_fp8_rollouts_are_the_trainers_policy_at_every_step(case, level, grpo, policy, monkeypatch):
    monkeypatch.setenv("PARE_CPU", level)
    options = {"steps": 3, "lr": 0.01, "fp8": "e4m3"} | FP8[case]
    both = grpo(policy, rollout="fp8", **options)
    assert max(both.reply["token_mult_prob_error"]) < 1.00001
    assert min(grpo(policy, **options).reply["token_mult_prob_error"]) > 1.01


def test_a_prompt_runs_once_for_its_group(grpo, policy):
    trained, lines = grpo.watched(policy, batch_size=2)
    episodes = reference.episodes_of(lines)
    trunks = sum(len(episode.prompt) - 1 for episode in episodes[::4])
    branches = sum(1 + len(episode.completion) for episode in episodes)
    assert trained.records("loss")[0]["packed_tokens"] == trunks + branches
    padded = grpo(policy, batch_size=2, pad_multiple=3, fp8="e4m3", fp8_recipe="mxfp8")
    assert padded.records("loss")[0]["packed_tokens"] % 96 == 0
