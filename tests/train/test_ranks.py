"""Several ranks train as one process does, which the other tests hold to PyTorch."""

import itertools
import math

import pytest

from reference import checkpoint, training
from reference.cases import quick_and_slow
from reference.ranks import on_ranks
from reference.trainer import REVEALING, revealed_gradients

pytestmark = pytest.mark.heavy  # Open MPI leaks

TOLERANCE = 1e-4
BACKENDS = ["ddp", "zero1", "fsdp"]
# Rows of chats have unequal numbers of targets, and five do not divide among the ranks.
JOB = {"steps": 10, "batch_size": 5, "micro_batch_size": 2, "threads": 1, "lr": 1e-3}
JOB |= {"no_eval": False, "eval_samples": 3, "eval_every": 4}


@pytest.fixture
def jobs(dense, other, student, of_family, train):
    def job(kind):
        model, options = {
            "dense": lambda: (dense, {}),
            "hybrid": lambda: (of_family("nemotron_h"), {"balance_weight": 0.1}),
            "experts": lambda: (of_family("qwen3_moe"), {"recompute": True}),
            "teacher": lambda: (dense, {"teacher": other}),
            "offline": lambda: (
                dense,
                {"logits": train.cache(other, no_eval=False, eval_samples=3)},
            ),
            "frozen": lambda: (dense, {"frozen": ["*embed_tokens*", "*.0.*"]}),
            "qlora": lambda: (student("nvfp4"), {"lora_rank": 4}),
            "merge": lambda: (dense, {"lora_rank": 4, "merge": True}),
            "8 bits": lambda: (dense, {"optimizer": "adamw8bit", "offload_optimizer": True}),
            "qat": lambda: (student("w4a16_nvfp4"), {"keep_latents": True}),
            "qad": lambda: (student("nvfp4"), {"teacher": dense, "learn_scales": True}),
            "blockwise": lambda: (dense, {"fp8": "e4m3"}),
            "delayed": lambda: (dense, {"fp8": "hybrid", "fp8_recipe": "delayed"}),
        }[kind]()
        return model, JOB | options

    return job


SMOOTH = ["dense", "hybrid", "experts", "teacher", "offline", "frozen", "qlora", "merge", "8 bits"]
ROUNDED = ["qat", "qad", "blockwise", "delayed"]


def held_out(trained):
    return [score["loss"] for score in trained.reply["held_out"]]


def cases(kinds, *quick):
    return quick_and_slow(list(itertools.product(kinds, BACKENDS)), *quick)


@pytest.mark.parametrize(
    ("kind", "backend"), cases(SMOOTH, ("dense", "ddp"), ("hybrid", "fsdp"), ("qlora", "fsdp"))
)
def test_losses(kind, backend, jobs, train):
    model, options = jobs(kind)
    alone, shared = train(model, **options), on_ranks(train, 3)(model, backend=backend, **options)
    assert shared.reply["ranks"] == 3
    assert shared.losses == pytest.approx(alone.losses, rel=TOLERANCE)
    assert held_out(shared) == pytest.approx(held_out(alone), rel=TOLERANCE)
    assert shared.reply["tokens"] == alone.reply["tokens"]
    assert shared.contents.keys() == alone.contents.keys()


@pytest.mark.parametrize(("kind", "backend"), cases(ROUNDED, ("qad", "zero1"), ("delayed", "fsdp")))
def test_losses_with_rounding(kind, backend, jobs, train):
    """The order of a sum may flip a code, and then runs drift apart by the format's own noise."""
    model, options = jobs(kind)
    alone, shared = train(model, **options), on_ranks(train, 3)(model, backend=backend, **options)
    assert shared.losses[:2] == pytest.approx(alone.losses[:2], rel=TOLERANCE)
    assert shared.losses == pytest.approx(alone.losses, rel=1e-2)
    assert shared.latents.keys() == alone.latents.keys()


@pytest.mark.parametrize(
    ("backend", "count"), quick_and_slow(list(itertools.product(BACKENDS, [2, 4])), ("fsdp", 4))
)
def test_the_output_holds_pytorchs_update(backend, count, dense, train, chats):
    """Of four ranks, one has no row."""
    rows = train.rows(dense, data=chats)[: REVEALING["batch_size"]]
    _, expected = training.gradients(training.load(dense), rows)
    trained = on_ranks(train, count)(dense, data=chats, backend=backend, threads=1, **REVEALING)
    revealed = revealed_gradients(checkpoint.read_tensors(dense), trained.tensors)
    training.assert_close(revealed, expected, TOLERANCE)


def test_weights_that_travel_in_bf16_give_the_same_result(dense, train):
    """With a row for each of two ranks, every scheme adds the same two gradients."""
    two, options = on_ranks(train, 2), {"precision": "bf16", "clip": 0, "threads": 1}
    whole, sharded = (two(dense, backend=backend, **options) for backend in ("ddp", "fsdp"))
    checkpoint.assert_same_bits(sharded.tensors, whole.tensors)
    wide = two(dense, backend="fsdp", **options | {"precision": "fp32"})
    assert sharded.reply["sent_bytes"] < 0.9 * wide.reply["sent_bytes"]


@pytest.mark.parametrize("backend", quick_and_slow(BACKENDS, "fsdp"))
def test_bytes_sent_are_as_documented(backend, dense, train):
    ranks, passes, steps = 2, 3, 2
    trained = on_ranks(train, ranks)(
        dense,
        backend=backend,
        steps=steps,
        batch_size=ranks * passes,
        micro_batch_size=1,
        threads=1,
    )
    rounds = 0
    for name, tensor in checkpoint.read_tensors(dense).items():
        if tensor.dim() == 1 or backend == "ddp":
            rounds += 2 * tensor.numel()
            continue
        padded = math.ceil(tensor.numel() / (256 * ranks)) * 256 * ranks
        rounds += padded * (3 * passes if backend == "fsdp" and ".layers." in name else 2)
    assert trained.reply["sent_bytes"] == steps * 4 * rounds * (ranks - 1) // ranks


def test_one_process_ignores_the_backend(dense, train):
    assert train(dense, backend="fsdp").contents == train(dense).contents
    train.run(dense, backend="zero3").misused("backend", "fsdp")
