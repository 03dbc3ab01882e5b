"""Forward passes and training steps of a random hybrid and mixture, against transformers."""

import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers

from bench.context import ROW_TOKENS, Context
from bench.groups import perplexity
from bench.peers import hf_tokenizers, hf_transformers, pytorch_training
from bench.race import grid, race, shortlist
from bench.report import Row
from bench.steps import BATCH, LR, Steps, check_agreement, tokens_per_second

WINDOWS = 8
STEPS = 2
TARGET = 2
EXPERTS = ["grouped_mm", "eager"]

# Each has about 200M parameters, in the proportions of its 30B model, and SmolLM2's vocabulary.
COMMON = {"hidden_size": 768, "vocab_size": 49152, "tie_word_embeddings": False}
COMMON |= {"num_attention_heads": 12, "num_key_value_heads": 2, "head_dim": 64}
MODELS: dict[str, dict[str, Any]] = {
    "nemotron_h": {
        "hybrid_override_pattern": "MEMEM*EMEM",
        "mamba_num_heads": 24,
        "mamba_head_dim": 64,
        "ssm_state_size": 128,
        "n_groups": 4,
        "chunk_size": 128,
        "n_routed_experts": 32,
        "num_experts_per_tok": 4,
        "moe_intermediate_size": 512,
        "moe_shared_expert_intermediate_size": 1024,
    },
    "qwen3_moe": {
        "num_hidden_layers": 6,
        "num_experts": 32,
        "num_experts_per_tok": 4,
        "moe_intermediate_size": 256,
        "norm_topk_prob": True,
    },
}


def measure(context: Context) -> Iterator[Row]:
    for family in MODELS:
        model = write_model(context, family)
        yield forward(context, model)
        yield training(context, model)


def write_model(context: Context, family: str) -> Path:
    folder = context.scratch / family
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **COMMON | MODELS[family])
    network: Any = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    network.save_pretrained(folder)
    for name in "tokenizer.json", "tokenizer_config.json":
        shutil.copy(context.model / name, folder)
    return folder


def forward(context: Context, model: Path) -> Row:
    windows = hf_tokenizers.cut_rows(
        model, context.wikitext.read_bytes().decode(), WINDOWS, ROW_TOKENS
    )
    peer = partial(hf_transformers.score, model)
    settings = grid(dtype=context.dtypes, attention=["sdpa"], batch=[1, 4], experts=EXPERTS)
    settings = shortlist(partial(peer, windows[:4]), settings)
    ours = {"forward": partial(perplexity.score, context, model, WINDOWS)}
    outcome = race(ours, partial(peer, windows), settings, context.repeats)
    mine, theirs = outcome.ours["forward"], outcome.peer
    perplexity.check_agreement("dense", mine, theirs)
    return Row(
        f"{model.name}, forward",
        "tokens/s",
        pare=mine.result["tokens"] / mine.seconds,
        peer=theirs.result["tokens"] / theirs.seconds,
        against=f"{hf_transformers.NAME}, {outcome.setting}",
        at_least=TARGET,
        details={"pare": mine.result, "peer": theirs.result, "seconds": outcome.seconds},
    )


def training(context: Context, model: Path) -> Row:
    steps = Steps.prepare(context, STEPS)
    settings = grid(attention=["sdpa"], micro_batch=[1, BATCH], experts=EXPERTS)
    peer = pytorch_training.Trainer(model, steps.rows, BATCH, LR, context.has_bf16)
    peer.step(**settings[0])  # makes the optimizer's state, and has oneDNN compile its kernels
    ours = {"train": partial(steps.run, model, "--trainable", "*")}  # the routers too
    outcome = race(ours, peer.step, settings, context.repeats)
    mine = outcome.ours["train"]
    check_agreement(mine.result["losses"], peer.losses, 0.02 if context.has_bf16 else 0.001)
    precision = "BF16 autocast" if context.has_bf16 else "FP32"
    return Row(
        f"{model.name}, a training step",
        "tokens/s",
        pare=tokens_per_second(mine),
        peer=tokens_per_second(outcome.peer),
        against=f"{pytorch_training.NAME}, {precision}, {outcome.setting}",
        at_least=TARGET,
        details={"pare": mine.result, "peer": peer.losses, "seconds": outcome.seconds},
    )
