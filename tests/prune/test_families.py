"""Pruning experts, Mamba-2, Gated DeltaNet, gated attention and Gemma's blocks."""

import collections
import re

import pytest
import torch
from transformers import AutoModelForImageTextToText

from reference import checkpoint, corpus, families, minitron, models
from reference.cases import quick_and_slow
from reference.command import Command
from reference.metrics import relative_error

TOLERANCE = 1e-4
ROWS = corpus.random_rows(40, 7)
HEADS = {"num_key_value_heads": 1, "num_attention_heads": 2}
EXPERTS = {"num_experts": 3, "moe_intermediate_size": 11}
SHARED = {"shared_expert_intermediate_size": 20}
DELTA = {"linear_num_key_heads": 1, "linear_num_value_heads": 2}
MAMBA = {"mamba_num_heads": 4, "mamba_head_dim": 3}
NEMOTRON = {"moe_intermediate_size": 11, "moe_shared_expert_intermediate_size": 20}
NEMOTRON |= {"n_routed_experts": 4, "intermediate_size": 30}
CUTS = {
    "mixtral": HEADS | {"num_local_experts": 3, "intermediate_size": 30},
    "qwen3_moe": HEADS | EXPERTS | {"intermediate_size": 30, "dropped_layers": [0]},
    "qwen3_next": HEADS | EXPERTS | SHARED | DELTA,
    "qwen3_5": HEADS | DELTA | {"intermediate_size": 30},
    "qwen3_5_moe": HEADS | EXPERTS | SHARED | {"dropped_layers": [0]},
    "gemma3": HEADS | {"intermediate_size": 30, "dropped_layers": [0]},
    "nemotron_h": HEADS | MAMBA | NEMOTRON | {"dropped_layers": [0]},
    "nemotron_h with options": {"n_groups": 1, "moe_intermediate_size": 11},
}
NONE = {"no_op": True}
UNEVEN = {
    "mixtral": [{"moe": {"num_local_experts": 3}}, {"attention": NONE}],
    "qwen3_moe": [{"moe": NONE}, {"ffn": {"intermediate_size": 9}}, {"moe": EXPERTS}],
    "qwen3_next": [{"linear_attention": DELTA, "moe": SHARED}, {"attention": NONE}],
    "qwen3_5": [{"linear_attention": NONE}, {"attention": HEADS, "ffn": NONE}],
    "qwen3_5_moe": [{"moe": EXPERTS}, {}],
    "gemma3": [{"attention": NONE}, {"attention": HEADS, "ffn": NONE}],
    "nemotron_h": [{"linear_attention": MAMBA}, {"moe": {"n_routed_experts": 4}}, {}, {}, {}],
}


def cases(table):
    return quick_and_slow([*table], "qwen3_next", "gemma3", "nemotron_h")


def assert_agree(folder, probe, **options):
    network = models.load(folder, **options)
    assert relative_error(probe.logits(folder, ROWS), models.logits(network, ROWS)) < TOLERANCE
    return network


@pytest.mark.parametrize("case", quick_and_slow([*CUTS], "qwen3_next", "nemotron_h with options"))
@pytest.mark.parametrize("options", [{"no_refit": True}, {"effort": "fast"}], ids=str)
def test_sorting_alone_changes_no_logit(case, options, of_family, prune, probe, tmp_path):
    source, output = of_family(case), tmp_path / "out"
    config = checkpoint.read_json(source / "config.json")
    keys = {"hidden_size", *CUTS[case], *(CUTS["nemotron_h"] if "nemotron" in case else [])}
    whole = {key: config[key] for key in keys if key in config}
    prune(source, output, whole, **options).succeeded()
    kept = [t for name, t in minitron.importance(output).items() if name.endswith("kept")]
    assert sum(not torch.equal(places, places.sort().values) for places in kept) > len(kept) / 2
    assert relative_error(probe.logits(output, ROWS), probe.logits(source, ROWS)) < TOLERANCE


@pytest.mark.parametrize("case", cases(CUTS))
def test_what_was_judged_is_what_transformers_loads(
    case, of_family, prune_arguments, build, probe, tmp_path
):
    """On the device whose memory faults, so that its rules are checked too."""
    shape, output = CUTS[case] | {"hidden_size": 36}, tmp_path / "out"
    arguments = prune_arguments(of_family(case), output, shape, calib_size=24, json=True)
    outcome = Command(build / "pare_guarded").run(*arguments, device="guard")
    assert outcome.json["kl"] < outcome.json["plain_kl"]
    last_step = "tuned" if "dropped_layers" in shape else "fitted"
    judged = min(map(float, re.findall(rf"([\d.]+) {last_step}", outcome.stderr)))
    assert outcome.json["kl"] == pytest.approx(judged, abs=2e-4)
    config = assert_agree(output, probe).config
    assert all(getattr(config, key) == shape[key] for key in shape if key != "dropped_layers")
    stored = checkpoint.read_tensors(output).values()
    assert outcome.json["parameters"] == sum(map(torch.numel, stored))


@pytest.mark.parametrize("case", cases(CUTS))
def test_each_step_of_the_refit_helps(case, of_family, prune, tmp_path):
    shape = {key: size for key, size in CUTS[case].items() if key != "dropped_layers"}
    notes = prune(of_family(case), tmp_path / "out", shape, calib_size=24, score_size=12).stderr
    plain, solved, *fitted = map(float, re.findall(r"(\d\.\d+) (?:plain|solved|fitted)", notes))
    assert min(fitted) < solved < plain


@pytest.mark.parametrize("case", quick_and_slow(["gemma3", "qwen3_next", "nemotron_h"]))
def test_tuning(case, of_family, prune, probe, tmp_path):
    reply = prune(of_family(case), tmp_path / "out", CUTS[case], effort="best", json=True).json
    assert reply["kl"] < reply["plain_kl"]
    assert_agree(tmp_path / "out", probe)


def test_cutting_equals_masking(of_family, prune, probe, tmp_path):
    source, output = of_family("qwen3_next"), tmp_path / "out"
    prune(source, output, CUTS["qwen3_next"], no_refit=True).succeeded()
    network, kept = models.load(source), minitron.importance(output)
    for name, block in network.named_modules():
        if (places := kept.get(f"{name}.kept")) is None:
            continue
        mask = torch.zeros(len(kept[f"{name}.scores"])).index_fill(0, places.long(), 1)
        if not name.endswith("mlp"):
            (getattr(block, "o_proj", None) or block.out_proj).weight *= mask
            continue
        routed = mask[: 5 * 19].view(5, 1, 19)
        block.experts.down_proj *= routed
        block.shared_expert.down_proj.weight *= mask[5 * 19 :]

        def route(_, __, outputs, routed=routed):
            weights, picks = outputs[0].masked_fill(routed.sum((1, 2)) == 0, -torch.inf).topk(2)
            return outputs[0], weights.softmax(-1), picks

        block.gate.register_forward_hook(route)
    assert relative_error(probe.logits(output, ROWS), models.logits(network, ROWS)) < TOLERANCE


def test_scores_are_pytorchs(of_family, prune, known_rows, tmp_path):
    (options, rows), source = known_rows, of_family("nemotron_h")
    prune(source, tmp_path / "out", MAMBA | NEMOTRON, no_refit=True, **options).succeeded()
    network, seen = models.load(source), collections.defaultdict(list)
    mamba, moe = (layer.mixer for layer in network.model.layers[:2])
    mamba.in_proj.register_forward_hook(lambda _, __, y: seen["x"].append(y[0, :, 30:60]))
    moe.experts.register_forward_pre_hook(lambda _, inputs: seen["routed"].append(inputs))
    moe.shared_experts.down_proj.register_forward_pre_hook(lambda _, x: seen["all"].append(x[0][0]))
    models.logits(network, rows)
    channels, experts = [], []
    for expert, (up, down) in enumerate(
        zip(moe.experts.up_proj, moe.experts.down_proj, strict=True)
    ):
        hidden = [
            ((x @ up.T).relu().square() * (weights * (picks == expert)).sum(-1, True))[is_own]
            for x, picks, weights in seen["routed"]
            if (is_own := (picks == expert).any(-1)).any()
        ]
        channels.append(minitron.statistic(hidden))
        experts.append((torch.cat(hidden) @ down.T).norm(dim=-1).mean())
    expected = {
        "0.mixer.scores": (values := minitron.statistic(seen["x"])),
        "1.mixer.scores": torch.cat([*channels, minitron.statistic(seen["all"])]),
        "1.mixer.expert_scores": torch.stack(experts),
    }
    actual = {
        k.partition("layers.")[2]: t for k, t in minitron.importance(tmp_path / "out").items()
    }
    for key, scores in expected.items():
        torch.testing.assert_close(actual[key], scores.float(), rtol=1e-4, atol=0, msg=key)
    heads = values.view(2, 3, 5).norm(dim=-1).topk(2).indices + torch.tensor([[0], [3]])
    places = heads.view(-1, 1) * 5 + values.view(6, 5).norm(dim=0).topk(3).indices
    assert actual["0.mixer.kept"].tolist() == places.flatten().tolist()
    kept = actual["1.mixer.kept"][: 4 * 11 : 11] // 19
    assert kept.tolist() == torch.stack(experts).topk(4).indices.tolist()


@pytest.mark.parametrize("case", cases(UNEVEN))
def test_uneven_shapes(case, of_family, prune, probe, pare, tmp_path):
    output = tmp_path / "out"
    assert prune(of_family(case), output, {"block_configs": UNEVEN[case]}, json=True).json["uneven"]
    network = assert_agree(output, probe, trust_remote_code=True)
    prompt = corpus.encode("kalo mi du", special_tokens=True)
    cached = network.generate(torch.tensor([prompt]), max_new_tokens=6, eos_token_id=None)
    [own] = pare.generate(output, ["kalo mi du"], max_tokens=6, temperature=0)
    assert own["ids"] == cached[0, len(prompt) :].tolist()[: len(own["ids"])]


@pytest.mark.parametrize("method", ["minitron", "puzzle"])
def test_a_search_for_active_parameters(method, of_family, prune, probe, pare, tmp_path):
    source, output = of_family("nemotron_h"), tmp_path / "out"
    options = {"method": method, "target_active_params": "80%", "effort": "fast", "json": True}
    reply = prune(source, output, **options).json
    before, after = (pare.json("inspect", m)["active_parameters"] for m in (source, output))
    assert 0.75 * before < reply["active_parameters"] == after <= 0.8 * before
    assert_agree(output, probe, trust_remote_code=reply["uneven"])


@pytest.mark.slow
def test_a_latency_target(of_family, prune, tmp_path):
    options = {"method": "puzzle", "target_latency_ms": "90%", "no_refit": True, "json": True}
    reply = prune(of_family("nemotron_h"), tmp_path / "out", **options).json
    assert 0 < reply["latency_ms"] <= 0.9 * reply["source"]["latency_ms"]


def test_memory_counts_mambas_state(of_family, prune, tmp_path):
    options = {"inference_batch_size": 3, "inference_seq_length": 50, "dry_run": True, "json": True}
    reply = prune(of_family("nemotron_h"), tmp_path / "out", MAMBA, **options).json
    inner, cached = 4 * 3, 2 * 50 * 2 * 24
    states = 2 * (3 * (inner + 2 * 2 * 11) + inner * 11)
    assert reply["memory_mb"] * 2**19 == pytest.approx(reply["parameters"] + 3 * (cached + states))


def test_losing_all_attention_earns_a_warning(of_family, prune, tmp_path):
    outcome = prune(
        of_family("nemotron_h"), tmp_path / "out", {"dropped_layers": [2]}, dry_run=True
    )
    assert "use_cache=False" in outcome.warnings


def test_a_wrapper_keeps_its_tower(prune, probe, tmp_path):
    source = families.write_wrapped(tmp_path / "source", "qwen3_5_moe", save_original_format=False)
    with checkpoint.editing_tensors(source) as tensors:
        tensors["mtp.fc.weight"] = torch.ones(2, 2)
    assert "1 unknown tensor" in prune(source, tmp_path / "out", EXPERTS | DELTA).warnings
    assert_agree(tmp_path / "out", probe, kind=AutoModelForImageTextToText)


@pytest.mark.parametrize(
    ("case", "shape", "words"),
    [
        ("nemotron_h", {"n_routed_experts": 2}, ["needs 3"]),
        ("nemotron_h with options", {"n_routed_experts": 4}, ["groups of 3"]),
        ("nemotron_h", {"mamba_num_heads": 3}, ["n_groups of 2"]),
        ("qwen3_5", {"linear_value_head_dim": 4}, ["no size"]),
    ],
)
def test_bad_shapes(case, shape, words, of_family, prune, tmp_path):
    prune(of_family(case), tmp_path / "out", shape).misused(*words)
