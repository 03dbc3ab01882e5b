"""Costs, and the two searches."""

import itertools
import json
import re
import struct

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from reference import checkpoint, corpus, models

QWEN3_8B = {
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "num_hidden_layers": 36,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "vocab_size": 151936,
}


@pytest.fixture(scope="module")
def hollow(tiny, tmp_path_factory):
    """Qwen3-8B in a sparse file of zeros."""
    folder = checkpoint.copy(tiny, tmp_path_factory.mktemp("hollow"))
    checkpoint.write_json(folder / "config.json", {"model_type": "qwen3"} | QWEN3_8B)
    with torch.device("meta"):
        network = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder))
    header, end = {}, 0
    for name, tensor in network.named_parameters():
        offsets = [end, end := end + 2 * tensor.numel()]
        header[name] = {"dtype": "BF16", "shape": list(tensor.shape), "data_offsets": offsets}
    text = json.dumps(header).encode()
    with (folder / checkpoint.WEIGHTS).open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(8 + len(text) + end)
    yield folder
    (folder / checkpoint.WEIGHTS).unlink()


@pytest.mark.parametrize(
    ("sizes", "parameters", "memory"),
    [
        ((36, 4096, 12288), 8_190_735_360, 126_215),
        ((32, 3840, 12288), 6_955_265_792, 111_570),
        ((30, 3584, 11776), 5_988_774_912, None),
    ],
)
def test_the_published_costs_of_qwen3_8b(sizes, parameters, memory, prune, hollow, tmp_path):
    shape = dict(zip(["num_layers", "hidden_size", "ffn_hidden_size"], sizes, strict=True))
    options = {"inference_batch_size": 96, "seq_length": 8192, "dry_run": True, "json": True}
    reply = prune(hollow, tmp_path / "out", shape, **options).json
    assert reply["parameters"] == reply["active_parameters"] == parameters
    assert memory is None or round(reply["memory_mb"]) == memory


def test_the_cache_never_follows_the_calibration_batch(prune, source, tmp_path):
    def cached_values(**options):
        reply = prune(source, tmp_path / "out", {}, dry_run=True, json=True, **options).json
        return round(reply["memory_mb"] * 2**19) - reply["parameters"]

    assert cached_values() == cached_values(calib_batch_size=8) == 4 * 2 * 32 * 16
    assert cached_values(inference_batch_size=3, inference_seq_length=100) == 4 * 2 * 300 * 16


def workings(folder):
    return checkpoint.read_json(folder / "pare/search.json")


@pytest.mark.parametrize("method", ["minitron", "puzzle"])
def test_every_target_is_met_by_the_best_finalist(method, searched):
    targets = {"target_params": "80%", "target_active_params": "130K", "target_memory_mb": "60%"}
    folder, reply = searched(method=method, inference_batch_size=64, **targets)
    for finalist in reply["finalists"]:
        assert finalist["parameters"] <= min(0.8 * reply["source"]["parameters"], 130_000)
        assert finalist["memory_mb"] <= 0.6 * reply["source"]["memory_mb"]
    best = min(reply["finalists"], key=lambda finalist: finalist["kl"])
    assert reply["shape"] == best["shape"]
    assert reply["kl"] == pytest.approx(best["kl"], rel=1e-3)
    assert reply["parameters"] == sum(t.numel() for t in checkpoint.read_tensors(folder).values())


def test_minitrons_finalists_are_the_full_shapes_of_least_damage(searched):
    folder, reply = searched(target_params="75%", divisor=16, top_k=5)
    keys = ["hidden_size", "num_hidden_layers", "num_key_value_heads", "num_attention_heads"]
    ladders = [workings(folder)[key] for key in [*keys, "intermediate_size"]]

    def fits(steps):
        d, layers, groups, heads, f = (r[i]["size"] for r, i in zip(ladders, steps, strict=True))
        layer = d * 8 * groups * (2 * heads + 2) + 3 * d * f + 2 * d
        return layers * layer + d * (2 * corpus.VOCABULARY + 1) <= 0.75 * source_parameters

    def is_full(steps):
        larger = ((*steps[:i], step - 1, *steps[i + 1 :]) for i, step in enumerate(steps) if step)
        return fits(steps) and not any(map(fits, larger))

    source_parameters = reply["source"]["parameters"]
    shapes = filter(is_full, itertools.product(*(range(len(rungs)) for rungs in ladders)))
    damage = [sum(r[i]["kl"] for r, i in zip(ladders, steps, strict=True)) for steps in shapes]
    assert len(damage) > 5
    assert sorted(f["predicted_kl"] for f in reply["finalists"]) == pytest.approx(
        sorted(damage)[:5]
    )


def test_what_is_kept_and_how_far_cuts_go(searched):
    limits = {"max_width_pruning": 0.5, "max_depth_pruning": 0, "divisor": 20}
    folder, reply = searched(
        target_params="90%", keep=("hidden_size", "num_attention_heads"), **limits
    )
    assert [rung["size"] for rung in workings(folder)["intermediate_size"]] == [96, 80, 60]
    for finalist in reply["finalists"]:
        assert finalist["shape"].keys() == {"intermediate_size"}


@pytest.mark.parametrize("method", ["minitron", "puzzle"])
def test_an_infeasible_target_names_the_nearest(method, prune, searched, source, tmp_path):
    error = prune(source, tmp_path / "out", method=method, target_params=1000).failed("nearest")
    assert not list(tmp_path.iterdir())
    nearest = int(re.search(r"target is (\d+)", error)[1])
    prune(source, tmp_path / "out", method=method, target_params=nearest - 1).failed(nearest)
    assert searched(method=method, target_params=nearest)[1]["parameters"] == nearest


def test_a_target_that_the_source_meets(prune, source, tmp_path):
    assert "as it is" in prune(source, tmp_path / "out", target_params="1B").warnings
    checkpoint.assert_same_bits(*map(checkpoint.read_tensors, (tmp_path / "out", source)))


def test_a_task_chooses_among_the_finalists(pare, searched, tmp_path):
    words = " ".join(corpus.texts(12, seed=3)).split()
    questions = [
        {"goal": words[i], "sol1": words[i + 1], "sol2": words[i + 2], "label": i % 2}
        for i in range(0, 120, 3)
    ]
    data = tmp_path / "piqa.jsonl"
    data.write_text("".join(json.dumps(question) + "\n" for question in questions))
    folder, reply = searched(target_params="50%", top_k=3, score_task="piqa", score_data=data)
    best = max(reply["finalists"], key=lambda finalist: finalist["accuracy"])
    assert len({finalist["accuracy"] for finalist in reply["finalists"]}) > 1
    assert reply["shape"] == best["shape"]
    assert (
        pare.json("eval", folder, task="piqa", data=data, precision="fp32")["accuracy"]
        == best["accuracy"]
    )


def test_puzzle_beats_the_best_even_shape(searched):
    even, uneven = (
        searched(target_params="75%", keep=("hidden_size",))[1],
        searched(method="puzzle")[1],
    )
    assert 0.7 < uneven["parameters"] / uneven["source"]["parameters"] <= 0.75
    assert uneven["uneven"]
    assert uneven["kl"] < 0.8 * even["kl"]


def test_puzzles_solution_is_that_of_brute_force(searched):
    options = {"keep": ("num_attention_heads", "num_key_value_heads"), "divisor": 32}
    folder, reply = searched(method="puzzle", top_k=64, **options)
    [library] = workings(folder)["libraries"]
    budget = 0.75 * reply["source"]["parameters"] - library["ends"]["parameters"]
    least = min(
        sum(variant["kl"] for variant in choice)
        for choice in itertools.product(*library["blocks"].values())
        if sum(variant["costs"]["parameters"] for variant in choice) <= budget
        and sum(variant["sizes"]["no_op"] for variant in choice) <= library["most_drops"]
    )
    assert least in [pytest.approx(finalist["predicted_kl"]) for finalist in reply["finalists"]]
    assert len({json.dumps(f["shape"]) for f in reply["finalists"]}) == len(reply["finalists"]) >= 3


def test_a_score_from_cached_activations_is_that_of_the_whole_model(searched):
    """The second search judges its finalist whole, and on the first one's rows."""
    [library] = workings(searched(method="puzzle", score_size=4)[0])["libraries"]
    layers = [{}, {}, {"ffn": {"no_op": True}}, {}]
    reply = searched(shape=json.dumps({"block_configs": layers}), score_size=2)[1]
    assert library["blocks"]["model.layers.2.mlp"][-1]["kl"] == pytest.approx(reply["kl"], rel=1e-3)
    drops = {name: variants[-1]["kl"] for name, variants in library["blocks"].items()}
    assert library["descent"][0]["block"] == min(drops, key=drops.get)


def test_widths_and_a_sweep(searched):
    options = {"method": "puzzle", "widths": (64, "75%"), "sweep": (0.9, "50%", "1%")}
    folder, reply = searched(**options)
    libraries = workings(folder)["libraries"]
    assert [library["hidden_size"] for library in libraries] == [64, 48]
    assert libraries[0]["kl"] == 0 < libraries[1]["kl"]
    mild, deep, impossible = reply["sweep"]
    for entry in mild, deep:
        assert all(f["parameters"] <= entry["target"] for f in entry["finalists"])
    assert mild["finalists"][0]["kl"] < reply["kl"] < deep["finalists"][0]["kl"]
    assert impossible["finalists"] == []
    assert impossible["target"] < impossible["nearest_feasible"] < deep["target"]
    listed = deep["finalists"][0]
    assert searched(shape=json.dumps(listed["shape"]))[1]["kl"] == pytest.approx(
        listed["kl"], rel=1e-3
    )


def test_the_summary_shows_the_layers_and_the_sweep(prune, source, tmp_path):
    job = {"method": "puzzle", "sweep": ["50%", 60], "no_refit": True}
    dry = prune(source, tmp_path / "out", dry_run=True, **job).succeeded()
    assert "sweep: no shape meets target-params 60;" in dry.warnings
    assert "can be met" in dry.stdout
    summary = prune(source, tmp_path / "out", **job).succeeded().stdout
    search = workings(tmp_path / "out")
    kls = [finalist["kl"] for finalist in search["sweep"][0]["finalists"]]
    assert kls == sorted(kls)
    assert f"KL {kls[0]:.4f} before fitting" in summary
    assert "no shape meets 60" in summary
    ffns = [layer["ffn"] for layer in search["finalists"][0]["shape"]["block_configs"]]
    assert f"ffn in {sum(not ffn['no_op'] for ffn in ffns)} of 4 layers" in summary


def test_a_latency_target(searched):
    folder, reply = searched(method="puzzle", target_latency_ms="90%")
    assert 0 < reply["latency_ms"] <= 0.9 * reply["source"]["latency_ms"]
    variants = workings(folder)["libraries"][0]["blocks"]["model.layers.0.mlp"]
    assert min(variant["costs"]["latency_ms"] for variant in variants[:-1]) > 0


@pytest.mark.heavy
def test_distilled_variants_score_better(searched):
    def total(**options):
        folder, reply = searched(method="puzzle", calib_size=96, effort=None, **options)
        blocks = workings(folder)["libraries"][0]["blocks"].values()
        return sum(variant["kl"] for variants in blocks for variant in variants[:-1]), reply[
            "refit"
        ]

    (distilled, refit), (solved, _) = total(distill_blocks=True), total()
    assert distilled < solved
    assert refit == "tuned"


def test_a_small_divisor_on_a_large_model(prune, hollow, tmp_path):
    options = {"target_params": "6B", "divisor": 32, "dry_run": True, "json": True}
    assert prune(hollow, tmp_path / "out", **options).json["least"]["parameters"] < 6e9


def test_a_layer_without_blocks_is_no_layer_to_drop(prune, source, tmp_path):
    emptied = checkpoint.copy(source, tmp_path)
    with checkpoint.editing_json(emptied / "config.json") as config:
        config["block_configs"] = [
            {},
            {"attention": {"no_op": True}, "ffn": {"no_op": True}},
            {},
            {},
        ]
    assert prune(emptied, tmp_path / "out", target_params="1B", json=True).json["kl"] < 1e-6


def test_an_uneven_model_is_pruned_again(prune, searched, tmp_path):
    uneven, first = searched(method="puzzle")
    for method in "minitron", "puzzle":
        reply = prune(uneven, tmp_path / method, method=method, target_params="90%", json=True).json
        assert reply["parameters"] <= 0.9 * first["parameters"]
        network = models.load(tmp_path / method, trust_remote_code=True)
        assert network.num_parameters() == reply["parameters"]
