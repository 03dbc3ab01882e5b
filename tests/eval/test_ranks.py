"""Several ranks score as one process does."""

import pytest

from reference import corpus
from reference.cases import quick_and_slow

pytestmark = pytest.mark.heavy  # Open MPI leaks


def untimed(reply):
    return {key: value for key, value in reply.items() if key != "seconds"}


WINDOWS = [("dense", 29, 3), ("dense", 1, 2), ("experts", 300, 2)]


@pytest.mark.parametrize(("kind", "samples", "count"), quick_and_slow(WINDOWS, WINDOWS[0]))
def test_perplexity(kind, samples, count, ranks, tiny, quantized, of_family, many_documents):
    model, reference = (
        (quantized("nvfp4"), tiny) if kind == "dense" else (of_family("mixtral"), None)
    )
    alone, shared = (
        ranks(n).score(model, many_documents, samples=samples, against=reference, threads=1)
        for n in (1, count)
    )
    assert alone["tokens"] == samples * 63
    assert untimed(shared) == untimed(alone)


@pytest.mark.slow
def test_waves_are_dealt_out_whole(ranks, tiny, quantized, tmp_path):
    """A wave has 3,072 of these windows, so two ranks take one each, and then share the third."""
    data = corpus.write_jsonl(tmp_path / "long.jsonl", corpus.texts(600) * 8)
    alone, shared = (
        ranks(n).score(quantized("fp8"), data, samples=6200, against=tiny, threads=1)
        for n in (1, 2)
    )
    assert alone["windows"] == 6200
    assert untimed(shared) == untimed(alone)


TASKS = [("mmlu", None), ("hellaswag", 7), ("arc", 1), ("lambada", 8), ("gsm8k", 4), ("gsm8k", 1)]


@pytest.mark.parametrize(("task", "size"), quick_and_slow(TASKS, TASKS[0], TASKS[4]))
def test_tasks(task, size, ask, ranks, tiny, questions, tmp_path):
    if task == "mmlu":
        data = questions.write_mmlu(tmp_path, questions.mmlu_splits())
    elif task == "lambada":
        data = questions.write(tmp_path / "a.jsonl", [{"text": t} for t in corpus.texts(size)])
    else:
        data = questions.write(tmp_path / "a.jsonl", getattr(questions, task)(size))
    options = {"shots": 2 if task == "mmlu" else 0, "threads": 1}
    alone, shared = (ask(tiny, task, data, ranks(n), **options) for n in (1, 3))
    for answer, expected in zip(shared["questions"], alone["questions"], strict=True):
        logs = answer.pop("log_likelihoods", [])
        assert logs == pytest.approx(expected.pop("log_likelihoods", []), rel=1e-4)
        assert answer == expected
    assert shared["accuracy"] == alone["accuracy"]
    # Only a prefix that two ranks' questions share is run again.
    assert alone["tokens"] <= shared["tokens"] < (3 if size == 1 else 1.5) * alone["tokens"]


@pytest.mark.slow
def test_the_lower_bound(ranks, tiny, questions, tmp_path):
    data = questions.write(tmp_path / "a.jsonl", questions.arc(9))
    outcome = ranks(2).run("eval", tiny, task="arc", data=data, lower_bound=1, json=True, threads=1)
    assert outcome.status == 1
    assert outcome.stdout.count('"accuracy"') == outcome.stderr.count("lower bound") == 1
