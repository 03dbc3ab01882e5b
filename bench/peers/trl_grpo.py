"""GRPO steps in TRL's GRPOTrainer, which samples with transformers."""

import contextlib
import sys
import time
from pathlib import Path
from typing import Any

import torch
import transformers
import trl
from datasets import Dataset

from bench.peers.pytorch_training import load
from bench.race import Sample
from bench.sums import GROUP, PROMPTS, TOKENS

NAME = f"TRL {trl.__version__}"


class Stopwatch(transformers.TrainerCallback):  # type: ignore[misc]
    def __init__(self) -> None:
        self.marks: list[float] = []

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self.marks.append(time.perf_counter())

    on_step_end = on_train_begin


def by_checksum(completion_ids: list[list[int]], **_: Any) -> list[float]:
    return [float(sum(ids) % 3) for ids in completion_ids]


def steps(
    model: Path,
    questions: list[str],
    lr: float,
    bf16: bool,
    scratch: Path,
    *,
    dtype: str,
    micro_batch: int,
) -> Sample:
    """The fastest step's time. The result is the completions' mean length."""
    config = trl.GRPOConfig(
        output_dir=str(scratch / "trl"),
        use_cpu=True,
        bf16=bf16 and dtype == "float32",  # autocast
        gradient_checkpointing=False,
        per_device_train_batch_size=micro_batch,
        gradient_accumulation_steps=PROMPTS * GROUP // micro_batch,
        num_generations=GROUP,
        max_completion_length=TOKENS,
        max_steps=len(questions) // PROMPTS,
        learning_rate=lr,
        optim="adamw_torch_fused",
        beta=0,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    stopwatch = Stopwatch()
    trainer = trl.GRPOTrainer(
        load(model, getattr(torch, dtype)),
        by_checksum,
        config,
        Dataset.from_dict({"prompt": [[{"role": "user", "content": q}] for q in questions]}),
        processing_class=transformers.AutoTokenizer.from_pretrained(model, padding_side="left"),
        callbacks=[stopwatch],
    )
    with contextlib.redirect_stdout(sys.stderr):
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
    lengths = [x["completions/mean_length"] for x in trainer.state.log_history if "reward" in x]
    seconds = [b - a for a, b in zip(stopwatch.marks, stopwatch.marks[1:], strict=False)]
    return Sample(min(seconds), sum(lengths) / len(lengths))
