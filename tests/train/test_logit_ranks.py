"""A logit cache is the same from any number of ranks."""

import pytest

from reference import checkpoint
from reference.cases import quick_and_slow
from reference.ranks import on_ranks

pytestmark = pytest.mark.heavy  # Open MPI leaks

JOB = {"seq_length": 64, "precision": "fp32", "threads": 1, "json": True}
CASES = {
    "four waves": {"samples": 400, "top_k": 4},
    "one row": {"samples": 1, "no_eval": True},
    "draws": {"samples": 300, "draws": 8, "seed": 3},
    "written text": {"data": None, "samples": 140, "top_p": 0.5},
}


@pytest.mark.parametrize("case", quick_and_slow(list(CASES), "four waves"))
def test_the_same_bytes(case, ranks, dense, many_documents, tmp_path):
    options = JOB | {"data": many_documents} | CASES[case]
    alone, shared = (
        ranks(n).run("logits", dense, "-o", tmp_path / str(n), **options).json for n in (1, 3)
    )
    assert shared["rows"] == alone["rows"] >= options["samples"]
    assert checkpoint.contents(tmp_path / "3") == checkpoint.contents(tmp_path / "1")
    assert {path.name for path in tmp_path.iterdir()} == {"1", "3"}


@pytest.mark.slow
def test_it_trains_under_another_layout(ranks, dense, other, train, many_documents, tmp_path):
    cache, options = tmp_path / "cache", JOB | {"data": many_documents, "samples": 300}
    made = ranks(3).run("logits", other, "-o", cache, **options).json
    again = ranks(2).run("logits", other, "-o", cache, **options)
    assert "nothing to do" in again.stderr
    assert again.json["positions"] == made["positions"]
    job = {"logits": cache, "data": None, "seq_length": None, "steps": 3, "batch_size": 4}
    losses = on_ranks(train, 2)(dense, threads=1, **job).losses
    assert losses == pytest.approx(train(dense, **job).losses, rel=1e-4)
