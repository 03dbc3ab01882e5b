"""GRPO on several ranks follows one process, which the other tests hold to PyTorch."""

import pytest

from reference.cases import quick_and_slow
from reference.meshes import under

pytestmark = pytest.mark.heavy  # Open MPI leaks

JOB = {"steps": 3, "batch_size": 3, "threads": 1, "lr": 1e-4}
JOB |= {"no_eval": False, "eval_samples": 3, "eval_every": 2}
KINDS = {
    "plain": {},
    "penalty": {"kl_penalty": 0.1, "updates": 2, "importance_sampling": "seq-mask-tis"},
    "merge": {"lora_rank": 4, "merge": True},
    "nvfp4": {"rollout": "nvfp4", "steps": 1},
    "fp8": {"fp8": "e4m3", "rollout": "fp8", "steps": 1},
}
CASES = [
    ("dense", "penalty", "4: tp2 pp2 rollout_tp4"),
    ("dense", "plain", "2: ddp"),
    ("dense", "plain", "4: zero1"),
    ("dense", "penalty", "2: fsdp"),
    ("dense", "merge", "4: cp2 rollout_tp2"),
    ("dense", "nvfp4", "2: zero1"),
    ("dense", "nvfp4", "2: rollout_tp2"),
    ("dense", "fp8", "2: fsdp"),
    ("gemma", "plain", "2: rollout_tp2"),
    ("hybrid", "penalty", "4: cp2 ep4 rollout_tp2 fsdp"),
    ("delta", "plain", "4: tp2 pp2 ep2 rollout_tp2"),
]
KEYS = ["reward", "length", "loss", "grad_norm", "entropy", "token_mult_prob_error"]


def figures(trained):
    steps = [record[key] for record in trained.records("grad_norm") for key in KEYS]
    return steps + [score["reward"] for score in trained.reply["held_out"]]


@pytest.mark.parametrize(("model", "kind", "layout"), quick_and_slow(CASES, CASES[0]))
def test_steps(model, kind, layout, divisible, grpo):
    ranks, flags = under(layout, grpo)
    options = JOB | KINDS[kind]
    alone, shared = grpo(divisible(model), **options), ranks(divisible(model), **options | flags)
    assert all(record["grad_norm"] > 0 for record in alone.records("grad_norm"))
    # FP8 casts gradients in blocks of tokens, and those are packed otherwise.
    tolerance = 1e-2 if kind == "fp8" else 1e-4
    assert figures(shared) == pytest.approx(figures(alone), rel=tolerance, abs=1e-6)
    assert shared.contents.keys() == alone.contents.keys()


@pytest.mark.slow
def test_a_reward_that_fails_ends_all_ranks(divisible, grpo):
    ranks, _ = under("2:", grpo)
    ranks.run(divisible("dense"), reward="echo no luck >&2; exit 3").failed("no luck")


def test_a_rollout_layout_is_checked(policy, grpo):
    grpo.run(policy, rollout_tp=2).misused("rollout-tp is 2", "--rollout-tp 1 works")
