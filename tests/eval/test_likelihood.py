"""Shared prefixes change no likelihood: the tree against PyTorch on each sequence alone."""

import random

import pytest
import torch

from reference import checkpoint, corpus, models
from reference.command import Command


def branching_passages(count, most_words, seed=0):
    """Each goes on from somewhere in an earlier one, so some are prefixes and some are the same."""
    generator = random.Random(seed)
    words = corpus.texts(1)[0].split()[:6]
    passages = [words[:2]]
    while len(passages) < count:
        earlier = generator.choice(passages)
        more = generator.choices(words, k=generator.choice([0, 1, 2, 5, most_words]))
        passages.append((earlier[: generator.randint(2, len(earlier) + 3)] + more)[:300])
    return [" ".join(passage) for passage in passages]


def assert_likelihoods(reply, model, passages, every=1):
    network = models.load(model)
    for passage, answer in list(zip(passages, reply["questions"], strict=True))[::every]:
        ids, start = (
            corpus.encode(passage, True),
            len(corpus.encode(passage.rsplit(" ", 1)[0], True)),
        )
        logs = models.logits(network, [ids[:-1]]).log_softmax(-1)
        expected = sum(float(logs[i - 1, ids[i]]) for i in range(start, len(ids)))
        assert answer["log_likelihoods"] == pytest.approx([expected], abs=1e-4)


def write(questions, folder, passages):
    return questions.write(folder / "passages.jsonl", [{"text": text} for text in passages])


@pytest.mark.parametrize("window", [None, 9])
def test_a_tree_of_many_branches(window, ask, questions, tmp_path):
    model = models.write(tmp_path / "model", "mistral", sliding_window=window)
    passages = [*branching_passages(120, 40), corpus.text_of_length(700) + " mi"]
    reply = ask(model, "lambada", write(questions, tmp_path, passages))
    assert_likelihoods(reply, model, passages)
    inputs = [corpus.encode(passage, True)[:-1] for passage in passages]
    distinct = len({tuple(ids[: i + 1]) for ids in inputs for i in range(len(ids))})
    assert distinct <= reply["tokens"] <= distinct + 3 * len(passages) < sum(map(len, inputs))


def test_more_scores_on_one_token_than_a_chunk_holds(ask, tiny, questions, tmp_path):
    passages = [f"kalo mi {word}" for word in "dkmn"] * 700
    reply = ask(tiny, "lambada", write(questions, tmp_path, passages))
    assert_likelihoods(reply, tiny, passages, every=233)
    assert len({answer["log_likelihoods"][0] for answer in reply["questions"]}) == 4


@pytest.mark.heavy
def test_waves_that_spill(ask, questions, tmp_path):
    shape = {"hidden_size": 1024, "head_dim": 8, "intermediate_size": 16, "num_hidden_layers": 1}
    model = models.write(tmp_path / "model", **shape)
    passages = [f"{corpus.texts(1)[0]} {text}" for text in corpus.texts(450, seed=2)]
    reply = ask(model, "lambada", write(questions, tmp_path, passages))
    assert reply["tokens"] > 32768
    assert_likelihoods(reply, model, passages, every=20)


@pytest.mark.parametrize("task", ["mmlu", "gsm8k"])
def test_threads_and_devices_change_nothing(task, ask, build, quantized, questions, tmp_path):
    if task == "mmlu":
        questions.write_mmlu(tmp_path, questions.mmlu_splits())
    else:
        for split in "test", "train":
            questions.write(tmp_path / f"{split}.jsonl", questions.gsm8k(2))
    arguments = quantized("nvfp4"), task, tmp_path
    expected = ask(*arguments, shots=2, threads=1)
    actual = ask(*arguments, Command(build / "pare_guarded"), shots=2, threads=2, device="guard")
    assert actual | {"seconds": 0} == expected | {"seconds": 0}


@pytest.mark.parametrize("module", ["model.layers.1.mlp.down_proj", "lm_head"])
def test_a_model_that_gives_nan(module, pare, tiny, questions, tmp_path):
    model = checkpoint.copy(tiny, tmp_path)
    with checkpoint.editing_tensors(model) as tensors:
        tensors[f"{module}.weight"][3, 3] = torch.nan
    data = write(questions, tmp_path, ["kalo mi"])
    pare.run("eval", model, task="lambada", data=data).failed(module.removesuffix(".down_proj"))


def test_a_last_token_that_the_model_lacks(pare, questions, tmp_path):
    model = models.write(tmp_path / "model", vocab_size=corpus.encode(" k")[0])
    data = write(questions, tmp_path, ["1 k"])
    pare.run("eval", model, task="lambada", data=data).failed("no logit")
