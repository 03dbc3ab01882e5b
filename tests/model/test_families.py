"""Experts, Mamba-2, Gated DeltaNet and Gemma's blocks, against transformers."""

import json

import pytest
import torch
from transformers import AutoModelForImageTextToText

from reference import checkpoint, corpus, families, models
from reference.command import Command
from reference.metrics import relative_error
from reference.probes import LEVELS

TOLERANCE = 1e-4
ROWS = corpus.random_rows(70, 1, 33, 3)


@pytest.mark.parametrize("case", families.AWKWARD_CASES)
def test_logits(case, of_family, probe, pare):
    """The rows pass packed together, and then decode side by side."""
    network = models.load(of_family(case))
    expected = models.logits(network, ROWS)
    for mode in "walk", "decode":
        assert relative_error(probe.logits(of_family(case), ROWS, mode), expected) < TOLERANCE
    stored = checkpoint.read_tensors(of_family(case)).values()
    assert pare.json("inspect", of_family(case))["parameters"] == sum(map(torch.numel, stored))


@pytest.mark.parametrize("level", LEVELS)
def test_more_tokens_than_an_expert_takes_at_once(level, of_family, probe):
    rows, model = corpus.random_rows(600, 200), of_family("nemotron_h")
    expected = models.logits(models.load(model), rows)
    assert relative_error(probe.logits(model, rows, level=level), expected) < TOLERANCE


@pytest.mark.parametrize("case", ["gemma3", "qwen3_5", "qwen3_5_moe"])
def test_multimodal_wrappers(case, probe, pare, tmp_path):
    folder = families.write_wrapped(tmp_path / "model", case)
    expected = models.logits(models.load(folder, AutoModelForImageTextToText), ROWS)
    assert relative_error(probe.logits(folder, ROWS), expected) < TOLERANCE
    pare.run("export", folder, "-o", tmp_path / "out", to="dense").succeeded()
    checkpoint.assert_same_bits(*map(checkpoint.read_tensors, [tmp_path / "out", folder]))


def test_stacked_experts_are_written_one_by_one(pare, tmp_path):
    folder = families.write_wrapped(tmp_path / "model", "qwen3_5_moe", save_original_format=False)
    assert any(name.endswith("gate_up_proj") for name in checkpoint.read_tensors(folder))
    pare.run("export", folder, "-o", tmp_path / "out", to="dense").succeeded()
    assert any(".experts.4.up_proj" in name for name in checkpoint.read_tensors(tmp_path / "out"))
    written, source = (
        models.load(path, AutoModelForImageTextToText).state_dict()
        for path in (tmp_path / "out", folder)
    )
    checkpoint.assert_same_bits(written, source)


@pytest.mark.parametrize("case", ["nemotron_h", "qwen3_next"])
def test_prompts_and_shared_prefixes_carry_their_state(case, of_family, build, tmp_path):
    """On the device whose memory faults, so that its rules are checked too."""
    guarded, network = Command(build / "pare_guarded"), models.load(of_family(case))
    prompts = [corpus.text_of_length(40), "da"]
    replies = guarded.generate(of_family(case), prompts, max_tokens=5, device="guard")
    for prompt, reply in zip(prompts, replies, strict=True):
        expected = models.greedy(network, corpus.encode(prompt, special_tokens=True), 5)
        assert reply["ids"] == expected[: len(reply["ids"])]

    choices = ["kalo mi da nu ro", "kalo mi da nu bi ta", "se"]
    (data := tmp_path / "a.jsonl").write_text(
        json.dumps({"query": prompts[0], "choices": choices, "gold": 0})
    )
    options = {"task": "arc", "per_question": True, "precision": "fp32", "device": "guard"}
    (answer,) = guarded.json("eval", of_family(case), data=data, **options)["questions"]
    context = corpus.encode(f"Question: {prompts[0]}\nAnswer:", special_tokens=True)
    for choice, actual in zip(choices, answer["log_likelihoods"], strict=True):
        ending = corpus.encode(f" {choice}")
        logs = models.logits(network, [context + ending]).log_softmax(-1)[len(context) - 1 : -1]
        assert actual == pytest.approx(float(logs[range(len(ending)), ending].sum()), rel=TOLERANCE)


@pytest.mark.parametrize(
    ("name", "billions", "active"),
    [
        ("NVIDIA-Nemotron-3-Nano-30B-A3B-BF16", 31.58, 3.58),
        ("Qwen3-30B-A3B", 30.53, 3.35),
        ("Qwen3-8B", 8.19, 8.19),
        ("Qwen3-0.6B", 0.60, 0.60),
        ("Meta-Llama-3.1-8B", 8.03, 8.03),
    ],
)
def test_published_parameter_counts(name, billions, active, pare, corpora, tmp_path):
    folder = corpora / "configs" / name
    reply = pare.json("inspect", folder)
    counts = [round(reply[key] / 1e9, 2) for key in ("parameters", "active_parameters")]
    assert (counts, reply["has_weights"]) == ([billions, active], False)
    pare.run("export", folder, "-o", tmp_path / "out", to="dense").failed("safetensors")


@pytest.mark.parametrize(
    ("case", "changes", "words"),
    [
        ("nemotron_h", {"hybrid_override_pattern": "MEX"}, ["layer 2"]),
        ("nemotron_h", {"n_groups": 4}, ["n_groups", "divide"]),
        ("nemotron_h", {"n_group": 4}, ["n_group"]),
        ("nemotron_h", {"num_experts_per_tok": 7}, ["num_experts_per_tok"]),
        ("nemotron_h", {"conv_kernel": 9}, ["conv_kernel"]),
        ("nemotron_h", {"n_routed_experts": 7}, ["experts.6.up_proj", "missing"]),
        ("qwen3_5", {"layer_types": ["sliding_attention"] * 2}, ["sliding_attention"]),
        ("gemma3", {"final_logit_softcapping": 30.0}, ["final_logit_softcapping"]),
        ("mixtral", {"block_configs": [{}, {"ffn": {"intermediate_size": 9}}]}, ["[1]", "ffn"]),
    ],
)
def test_bad_configs(case, changes, words, of_family, pare, tmp_path):
    folder = checkpoint.copy(of_family(case), tmp_path)
    with checkpoint.editing_json(folder / "config.json") as config:
        config |= changes
    pare.run("generate", folder, prompt="a").failed(*words)


def test_what_cannot_run_is_still_quantized_by_its_tensors(of_family, pare, tmp_path):
    folder = checkpoint.copy(of_family("even nemotron_h"), tmp_path)
    with checkpoint.editing_json(folder / "config.json") as config:
        config["moe_latent_size"] = 32
    outcome = pare.run("quantize", folder, "-o", tmp_path / "out", qformat="w4a16_nvfp4")
    assert "moe_latent_size" in outcome.warnings


def test_a_bound_of_infinity_is_read_and_written(of_family, quantize, tmp_path):
    folder = checkpoint.copy(of_family("even nemotron_h"), tmp_path)
    with checkpoint.editing_json(folder / "config.json") as config:
        config["time_step_limit"] = [0.0, float("inf")]
    quantize(folder, tmp_path / "out").succeeded()
    assert checkpoint.read_json(tmp_path / "out/config.json")["time_step_limit"][1] == float("inf")
