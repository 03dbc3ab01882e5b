"""Progress that a release saved goes on in every later one. The fixtures never change."""

import shutil
from pathlib import Path

import pytest

from reference import checkpoint

VERSION_1 = Path(__file__).parent / "fixtures/training-state-v1"
VERSION_2 = Path(__file__).parent / "fixtures/training-state-v2"  # of two ranks under fsdp
MODEL = Path(__file__).parent.parent / "checkpoint/fixtures/manifest-v1"
JOB = {
    "data": VERSION_1 / "text.jsonl",
    "seq_length": 12,
    "no_eval": False,
    "eval_data": VERSION_1 / "held_out.jsonl",
    "no_shuffle": False,
    "steps": 12,
    "batch_size": 1,
    "eval_every": 3,
    "lr": 0.01,
    "frozen": "model.embed_tokens.weight",
    "learn_scales": True,
}


@pytest.fixture
def progress(tmp_path):
    """Of JOB, stopped after four steps."""
    return shutil.copytree(VERSION_1 / "out.partial", tmp_path / "out.partial")


@pytest.mark.parametrize("fixture", [VERSION_1, VERSION_2], ids=["version 1", "version 2"])
def test_it_resumes(fixture, train, tmp_path):
    progress = shutil.copytree(fixture / "out.partial", tmp_path / "out.partial")
    resumed = train.run(MODEL, progress.with_suffix(""), json=True, **JOB).json
    unbroken = train(MODEL, **JOB)
    assert resumed["resumed_from"] == 4
    assert resumed["losses"] == pytest.approx(unbroken.losses, rel=1e-4)
    assert resumed["kept_step"] == unbroken.reply["kept_step"]


def test_a_newer_state_is_refused_and_kept(progress, train):
    with checkpoint.editing_json(progress / "state-4/state.json") as state:
        state["version"] = 3
    train.run(MODEL, progress.with_suffix(""), **JOB).failed("state-4", "version")
    assert (progress / "state-4/state.json").exists()


@pytest.mark.parametrize(("damage", "cause"), [("lost", "shard-1"), ("swapped", "checksum")])
def test_every_shard_is_checked(damage, cause, train, tmp_path):
    state = shutil.copytree(VERSION_2 / "out.partial", tmp_path / "out.partial") / "state-4"
    shutil.rmtree(state / "shard-1")
    if damage == "swapped":
        shutil.copytree(state / "shard-0", state / "shard-1")
    train.run(MODEL, tmp_path / "out", **JOB).failed("state-4", cause)
