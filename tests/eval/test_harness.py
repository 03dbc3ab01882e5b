"""`pare eval --task` against lm-evaluation-harness, with its own task configs on the same rows."""

import csv
import json
import random
import re
import subprocess
from pathlib import Path

import pytest
from tokenizers import Tokenizer

from reference import checkpoint, corpus, models

pytestmark = pytest.mark.heavy

CONFIGS = {
    "hellaswag": "hellaswag/hellaswag.yaml",
    "arc": "arc/arc_easy.yaml",
    "piqa": "piqa/piqa.yaml",
    "lambada": "lambada/lambada_openai.yaml",
    "gsm8k": "gsm8k/gsm8k.yaml",
}
FIGURES = {
    "accuracy": ["acc,none", "exact_match,strict-match"],
    "stderr": ["acc_stderr,none", "exact_match_stderr,strict-match"],
    "accuracy_norm": ["acc_norm,none"],
    "stderr_norm": ["acc_norm_stderr,none"],
    "accuracy_flexible": ["exact_match,flexible-extract"],
    "stderr_flexible": ["exact_match_stderr,flexible-extract"],
    "perplexity": ["perplexity,none"],
}


def harness_config(name):
    import lm_eval.tasks
    from lm_eval.tasks._yaml_loader import load_yaml

    path = CONFIGS.get(name, f"mmlu/default/{name}.yaml")
    return load_yaml(Path(lm_eval.tasks.__file__).parent / path)


def harness_task(name, splits, shots, seed):
    from datasets import Dataset, DatasetDict
    from lm_eval.api.task import ConfigurableTask
    from lm_eval.defaults import DEFAULT_OTHER_SEED

    tables = DatasetDict({split: Dataset.from_list(rows) for split, rows in splits.items()})
    config = {"num_fewshot": 0} | harness_config(name) | {"custom_dataset": lambda **_: tables}
    task = ConfigurableTask(config=config | ({} if shots is None else {"num_fewshot": shots}))
    task.set_fewshot_seed(seed or DEFAULT_OTHER_SEED)
    return task


def run_harness(model, name, splits, shots=None, limit=None, seed=None):
    """For mmlu, `splits` has them by subject. Gives the figures, and a record of each question."""
    from lm_eval import evaluate
    from lm_eval.api.group import Group
    from lm_eval.config.group import GroupConfig
    from lm_eval.models.huggingface import HFLM
    from lm_eval.tasks import TaskManager
    from transformers import PreTrainedTokenizerFast

    if name == "mmlu":
        metrics = harness_config("_mmlu")["aggregate_metric_list"]
        top = Group.from_config(GroupConfig(group=name, aggregate_metric_list=metrics))
        for subject, own in splits.items():
            top.add(harness_task(f"mmlu_{subject}", own, shots, seed))
    else:
        top = harness_task(name, splits, shots, seed)
    loaded = TaskManager(include_defaults=False).load([top])
    network = HFLM(models.load(model), tokenizer=PreTrainedTokenizerFast.from_pretrained(model))
    # Without a count of resamplings it gives no errors; with one, it resamples the perplexity.
    resamplings = int(name != "lambada")
    reply = evaluate(network, loaded, limit=limit, bootstrap_iters=resamplings)
    records = [record for task in sorted(loaded["tasks"]) for record in reply["samples"][task]]
    return reply["results"], records


def assert_same_figures(ours, theirs):
    expected = {key: theirs[n] for key, names in FIGURES.items() for n in names if n in theirs}
    assert expected.keys() == ours.keys() & FIGURES.keys()
    for key, value in expected.items():
        if value != "N/A":
            assert ours[key] == pytest.approx(value, rel=1e-4 if key == "perplexity" else 1e-9), key


def assert_agree(ours, results, records):
    assert_same_figures(ours, results.get("mmlu") or next(iter(results.values())))
    for subject, figures in ours.get("subjects", {}).items():
        assert_same_figures(figures, results[f"mmlu_{subject}"])
    for rule, key in ("strict-match", "correct"), ("flexible-extract", "correct_flexible"):
        if own := [record for record in records if record["filter"] == rule]:
            expected = [(record["resps"][0][0], record["exact_match"]) for record in own]
            assert [(answer["text"], answer[key]) for answer in ours["questions"]] == expected
    if ours["task"] == "gsm8k":
        assert 2 * ours["count"] == len(records)
        return
    assert ours["count"] == len(records)
    for answer, record in zip(ours["questions"], records, strict=True):
        expected = [log_likelihood for log_likelihood, _ in record["filtered_resps"]]
        assert answer["log_likelihoods"] == pytest.approx(expected, rel=1e-5, abs=1e-4)
        assert answer["correct"] == record["acc"]
        assert answer.get("correct_norm") == record.get("acc_norm")


def with_few_words(folder, words, special=()):
    """A model that nearly only writes `words`. Those that are no token of its own become one."""
    models.write(folder, vocab_size=corpus.VOCABULARY + 8)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens(list(special))
    tokenizer.add_tokens([word for word in words if len(corpus.encode(word)) > 1])
    tokenizer.save(str(folder / "tokenizer.json"))
    ids = [tokenizer.encode(word, add_special_tokens=False).ids[0] for word in [*words, *special]]
    with checkpoint.editing_tensors(folder) as tensors:
        tensors["lm_head.weight"] /= 16
        tensors["lm_head.weight"][ids] *= 32
    return folder


@pytest.mark.parametrize(("shots", "fraction"), [(0, None), (5, None), (2, 0.3)])
def test_mmlu(shots, fraction, ask, tiny, questions, tmp_path):
    subjects = questions.mmlu_splits()
    ours = ask(
        tiny, "mmlu", questions.write_mmlu(tmp_path, subjects), shots=shots, fraction=fraction
    )
    assert list(ours["subjects"]) == list(subjects)
    assert_agree(ours, *run_harness(tiny, "mmlu", subjects, shots, fraction))


@pytest.mark.parametrize(("shots", "seed"), [(0, None), (3, None), (6, 77)])
@pytest.mark.parametrize(
    ("task", "split"), [("hellaswag", "validation"), ("arc", "test"), ("piqa", "validation")]
)
def test_choices(task, split, shots, seed, ask, tiny, questions, tmp_path):
    splits = {name: getattr(questions, task)(24) for name in (split, "train", "validation")}
    if task == "piqa":  # a question is not its own shot
        splits["train"][:12] = splits[split][:12]
    for name, rows in splits.items():
        questions.write(tmp_path / f"{name}.jsonl", rows)
    ours = ask(tiny, task, tmp_path, shots=shots, samples=12, seed=seed)
    assert_agree(ours, *run_harness(tiny, task, splits, shots, 12, seed))


def test_prompts_that_pass_the_context(pare, ask, questions, tmp_path):
    model = models.write(tmp_path / "model", max_position_embeddings=64)
    splits = {"test": questions.arc(8), "train": questions.arc(8), "validation": questions.arc(1)}
    data, _, _ = (questions.write(tmp_path / f"{k}.jsonl", rows) for k, rows in splits.items())
    assert_agree(ask(model, "arc", data, shots=2), *run_harness(model, "arc", splits, 2))
    assert "lose their start" in pare.run("eval", model, task="arc", data=data, shots=2).warnings


def test_lambada(ask, questions, tmp_path):
    model = with_few_words(tmp_path / "model", [" k", " m", "a"])
    openings, ends = ["", "<s>", "\n"], [" k", " m", " k", " m", " k\n", "  m", "\n k", " m\u00e9"]
    rows = [{"text": openings[i % 3] + questions.text() + ends[i % 8]} for i in range(40)]
    ours = ask(model, "lambada", questions.write(tmp_path / "lambada_test.jsonl", rows))
    assert 0 < ours["accuracy"] < 1
    assert_agree(ours, *run_harness(model, "lambada", {"test": rows}))


@pytest.mark.parametrize(("context", "shots"), [(1024, None), (300, 2)])
def test_gsm8k(context, shots, ask, questions, tmp_path):
    words = [*"0123456789,.$- x", "#### ", "#### 7", "Quest", "ion: ", "Question:"]
    model = with_few_words(tmp_path / "model", words, special=["</s>", "<|im_end|>", "<pad>"])
    with checkpoint.editing_json(model / "config.json") as config:
        config["max_position_embeddings"] = context
    splits = {"test": questions.gsm8k(36 if shots else 8), "train": questions.gsm8k(30)}
    questions.write(tmp_path / "train.jsonl", splits["train"])
    data = questions.write(tmp_path / "test.jsonl", splits["test"])
    # Answers play no part in their own prompts, so some can be made the ones that the model gives.
    drafts = ask(model, "gsm8k", data, shots=shots)["questions"]
    for i, (row, draft) in enumerate(zip(splits["test"], drafts, strict=True)):
        found = re.findall(r"(?<=#### )\d+" if i % 2 else r"\d+(?=\D*$)", draft["text"])
        row["answer"] += f"\n#### {found[0]}" if found else ""
    ours = ask(model, "gsm8k", questions.write(data, splits["test"]), shots=shots)
    assert 0 < ours["accuracy"] < 1 and 0 < ours["accuracy_flexible"] < 1
    assert_agree(ours, *run_harness(model, "gsm8k", splits, shots))


def test_rules_on_random_texts(build):
    from lm_eval.api.metrics import exact_match_hf_evaluate
    from lm_eval.filters.extraction import RegexFilter
    from lm_eval.tasks.hellaswag.utils import preprocess

    generator = random.Random(0)
    pieces = [*"111.,$-- []\néÉǆ\u2003\x1f", "11", "#", "#### ", " [title]"]
    texts = ["".join(generator.choices(pieces, k=generator.randint(0, 12))) for _ in range(2000)]
    config = harness_config("gsm8k")
    filters = [entry["filter"][0] for entry in config["filter_list"]]
    filters = [RegexFilter(f["regex_pattern"], f.get("group_select", 0), "") for f in filters]
    ignored = config["metric_list"][0]["regexes_to_ignore"]
    lines = subprocess.check_output([build / "probe_marking", "texts", *texts]).splitlines()
    for text, line in zip(texts, lines, strict=True):
        marked, last = (rule.apply([[text]], [])[0][0] for rule in filters)
        same = exact_match_hf_evaluate([last], ["1,1"], ignored)["exact_match"]
        assert json.loads(line) == [marked, last, same, preprocess(text), text.capitalize()], text


def read_jsonl(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def real_splits(task, corpora):
    """The corpora in the shapes of Hugging Face's datasets."""
    if task == "mmlu":

        def rows(split):
            with (corpora / f"mmlu/{split}/college_mathematics_{split}.csv").open(newline="") as f:
                table = list(csv.reader(f))
            return [{"question": r[0], "choices": r[1:5], "answer": ord(r[5]) - 65} for r in table]

        return {"college_mathematics": {"test": rows("test"), "dev": rows("dev")}}
    if task == "gsm8k":
        return {split: read_jsonl(corpora / f"gsm8k/{split}.jsonl") for split in ("test", "train")}
    if task == "lambada":
        rows = read_jsonl(corpora / "lambada/lambada_openai.jsonl")
        return {"test": [{"text": f"{r['context']} {r['continuation']}"} for r in rows]}
    if task == "arc":
        rows = [
            {
                "question": r["query"].removeprefix("Question: "),
                "choices": {"text": r["choices"], "label": list("ABCDE"[: len(r["choices"])])},
                "answerKey": "ABCDE"[r["gold"]],
            }
            for r in read_jsonl(corpora / "arc_easy/arc_easy.jsonl")
        ]
    elif task == "piqa":
        labels = (corpora / "piqa/valid-labels.lst").read_text().split()
        rows = read_jsonl(corpora / "piqa/valid.jsonl")
        rows = [row | {"label": int(label)} for row, label in zip(rows, labels, strict=True)]
    else:
        lines = (corpora / "hellaswag/hellaswag_val_every8th.txt").read_text().splitlines()
        rows = [
            dict(zip(["activity_label", "ctx_a"], lines[i].split(": ", 1), strict=True))
            | {"ctx_b": "", "label": lines[i + 1], "endings": lines[i + 2 : i + 6]}
            for i in range(0, len(lines), 6)
        ]
    return dict.fromkeys(["train", "validation", "test"], rows)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "data", "shots", "count"),
    [
        ("mmlu", "mmlu/test/college_mathematics_test.csv", 5, 4),
        ("hellaswag", "hellaswag", 0, 6),
        ("arc", "arc_easy", 0, 8),
        ("piqa", "piqa", 0, 8),
        ("lambada", "lambada", 0, 12),
        ("gsm8k", "gsm8k", 2, 2),
    ],
)
def test_the_real_model(task, data, shots, count, ask, smollm, corpora):
    ours = ask(smollm, task, corpora / data, shots=shots, samples=count)
    assert_agree(ours, *run_harness(smollm, task, real_splits(task, corpora), shots, count))
