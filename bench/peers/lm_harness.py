"""MMLU in lm-evaluation-harness, by its own task config, on local files."""

import csv
import io
import logging
import time
from contextlib import redirect_stderr
from importlib.metadata import version
from pathlib import Path

import lm_eval.tasks
import torch
import transformers
from datasets import Dataset, DatasetDict
from lm_eval.api.task import ConfigurableTask
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks._yaml_loader import load_yaml

from bench.race import Sample

NAME = f"lm-evaluation-harness {version('lm_eval')}"

logging.getLogger("lm_eval").setLevel(logging.ERROR)
transformers.logging.disable_progress_bar()


def mmlu(
    model: Path,
    test_file: Path,
    shots: int,
    limit: int | None,
    *,
    dtype: str,
    attention: str,
    batch: int,
) -> Sample:
    """Time prompting and scoring, with the weights loaded. The result is each choice's score."""
    subject = test_file.stem.removesuffix("_test")
    dev_file = test_file.parent.parent / "dev" / f"{subject}_dev.csv"
    splits = DatasetDict({"test": _read(test_file), "dev": _read(dev_file)})
    config = load_yaml(Path(lm_eval.tasks.__file__).parent / f"mmlu/default/mmlu_{subject}.yaml")
    config |= {"custom_dataset": lambda **_: splits, "num_fewshot": shots}
    tasks = lm_eval.tasks.TaskManager(include_defaults=False).load(ConfigurableTask(config=config))

    network = transformers.AutoModelForCausalLM.from_pretrained(
        model, dtype=getattr(torch, dtype), attn_implementation=attention, use_cache=False
    )
    with torch.inference_mode():
        network(torch.arange(64)[None])  # pages the weights in
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(model)
    scorer = HFLM(network, tokenizer=tokenizer, batch_size=batch)

    start = time.perf_counter()
    with redirect_stderr(io.StringIO()):  # its progress bars have no switch
        reply = lm_eval.evaluate(scorer, tasks, limit=limit)
    seconds = time.perf_counter() - start
    records = reply["samples"][f"mmlu_{subject}"]
    return Sample(seconds, [[score for score, _ in r["filtered_resps"]] for r in records])


def _read(path: Path) -> Dataset:
    with path.open(newline="", encoding="utf-8") as file:
        rows = [
            {"question": question, "choices": choices, "answer": "ABCD".index(letter)}
            for question, *choices, letter in csv.reader(file)
        ]
    return Dataset.from_list(rows)
