"""Killed runs, the cache, and what is refused."""

import shutil
import subprocess
import time
from pathlib import Path

import pytest

from reference import checkpoint
from reference.command import DEADLINE

SHAPE = {"intermediate_size": 48, "hidden_size": 56}
STAGES = {
    "minitron": ["depth-*/manifest.json", "cuts-*/manifest.json"],
    "puzzle": ["library-*/manifest.json", "depth-*/manifest.json"],
    "distilled": ["distilled/*", "library-*/manifest.json"],
}
JOBS = {
    "minitron": {"method": "minitron"},
    "puzzle": {"method": "puzzle"},
    "distilled": {"method": "puzzle", "distill_blocks": True, "effort": "best", "calib_size": 8},
}
VERSION_1 = Path(__file__).parent / "fixtures/cache-v1"


@pytest.mark.heavy
@pytest.mark.parametrize("method", STAGES)
def test_killed_at_every_stage(method, pare, prune, prune_arguments, source, tmp_path):
    job = {"target_params": "70%", "calib_size": 24, "threads": 1} | JOBS[method]
    output, kills = tmp_path / "out", 0
    prune(source, tmp_path / "unbroken", **job).succeeded()
    expected = checkpoint.contents(tmp_path / "unbroken")
    signs = ["sensitivity-*/*.new", "survey-*/findings-2", *STAGES[method], "finalists-*"]
    for sign in [*signs, "refit-*/block-*", "checks-*"]:
        words = pare.words(*prune_arguments(source, output, **job))
        with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
            while child.poll() is None and not any((tmp_path / "out.partial").glob(sign)):
                time.sleep(0.0005)
            child.kill()
            child.wait(DEADLINE)
        if output.exists():  # a busy machine may let the run end before we look
            assert checkpoint.contents(output) == expected
            shutil.rmtree(output)
        else:
            kills += 1
    assert kills >= 2
    prune(source, output, **job).succeeded()
    assert checkpoint.contents(output) == expected
    assert {path.name for path in tmp_path.iterdir()} == {"out", "unbroken"}


def stages(cache):
    """Each folder, and when its files were written."""
    files = [path for path in cache.glob("*/*") if path.name != "lock"]
    return {path.relative_to(cache): path.stat().st_mtime_ns for path in files}


@pytest.mark.slow
def test_the_cache_goes_by_content(prune, source, documents, tmp_path):
    cache = tmp_path / "cache"

    def run(model=source, **options):
        options = {"method": "puzzle", "effort": "fast", "overwrite": True} | options
        prune(model, tmp_path / "out", cache=cache, **options).succeeded()
        return stages(cache)

    first = run()
    moved = checkpoint.copy(source, tmp_path)
    assert run(moved, calib_data=shutil.copy(documents, tmp_path), calib_batch_size=3) == first
    changed = {
        path.parts[0].split("-")[0] for path, _ in run(target_params="60%").items() - first.items()
    }
    assert {"finalists"} <= changed <= {"finalists", "depth"}

    with checkpoint.editing_tensors(moved) as tensors:
        tensors["model.norm.weight"][0] += 1
    for count, options in enumerate([{"model": moved}, {"calib_size": 7}, {"seed": 1}], 2):
        run(**options)
        assert len(list(cache.glob("survey-*"))) == count


def test_runs_share_a_cache(pare, prune_arguments, source, tmp_path):
    commands = [
        prune_arguments(source, tmp_path / name, SHAPE, cache=tmp_path / "cache") for name in "ab"
    ]
    children = [
        subprocess.Popen(pare.words(*words, quiet=True), stdout=subprocess.DEVNULL)
        for words in commands
    ]
    assert [child.wait(DEADLINE) for child in children] == [0, 0]
    assert checkpoint.contents(tmp_path / "a") == checkpoint.contents(tmp_path / "b")


@pytest.mark.parametrize(
    "file", ["survey-*/gram-1-1", "survey-*/findings-0", "survey-*/manifest.json"]
)
def test_a_damaged_cache_is_named(file, prune, source, tmp_path):
    job = {"shape": SHAPE, "cache": tmp_path / "cache"}
    prune(source, tmp_path / "first", **job).succeeded()
    [path] = job["cache"].glob(file)
    path.write_bytes(b"\1" + path.read_bytes()[1:])
    prune(source, tmp_path / "out", **job).failed(path.parent, "damaged")
    shutil.rmtree(path.parent)
    prune(source, tmp_path / "out", **job).succeeded()
    assert checkpoint.contents(tmp_path / "out") == checkpoint.contents(tmp_path / "first")


def test_version_1_is_used(prune, tmp_path):
    """The fixture is the cache of this job. It never changes."""
    inputs = VERSION_1.parents[2] / "quant/fixtures/progress-v1"
    job = {"calib_data": inputs / "text.jsonl", "calib_size": 8, "seq_length": 16, "score_size": 2}
    job |= {"method": "puzzle", "effort": "fast", "divisor": 8, "top_k": 2, "json": True}
    job |= {"max_depth_pruning": 0.25}
    cache = shutil.copytree(VERSION_1, tmp_path / "cache")
    before = stages(cache)
    cached = prune(inputs / "model", tmp_path / "out", cache=cache, **job).json
    assert stages(cache) == before
    fresh = prune(inputs / "model", tmp_path / "fresh", **job).json
    assert cached["refit"] == "solved"
    assert cached["kl"] == pytest.approx(fresh["kl"], rel=1e-3)


def test_text_of_version_1_is_used(prune, tmp_path):
    """The fixture holds what the model wrote for this job. It never changes."""
    model = VERSION_1.parents[2] / "quant/fixtures/progress-v1/model"
    job = {"calib_data": None, "calib_size": 4, "seq_length": 16, "no_refit": True, "json": True}
    cache = shutil.copytree(VERSION_1.with_name("text-v1"), tmp_path / "cache")
    before = stages(cache)
    reply = prune(model, tmp_path / "out", {"intermediate_size": 8}, cache=cache, **job).json
    assert reply["calibration"]["tokens"] == 64
    assert {k: v for k, v in stages(cache).items() if k.match("text-*/*")} == before


def test_the_cache_may_not_lie_where_it_would_be_deleted(prune, source, tmp_path):
    for inside in "out/cache", "out.partial/cache":
        prune(source, tmp_path / "out", SHAPE, cache=tmp_path / inside, overwrite=True).refused(
            "cache"
        )


@pytest.mark.parametrize(
    ("options", "mentions"),
    [
        ({}, ["shape", "target"]),
        ({"shape": "1024"}, ["JSON object"]),
        ({"shape": '{"num_layers": 2, "num_layers": 3}'}, ["duplicate"]),
        ({"shape": {"ffn": 8}}, ["'ffn'", "intermediate_size"]),
        ({"shape": {"hidden_size": 65}}, ["hidden_size", "64"]),
        ({"shape": {"intermediate_size": 0}}, ["intermediate_size"]),
        ({"shape": {"intermediate_size": "8"}}, ["whole number"]),
        ({"shape": {"intermediate_size": 8, "ffn_hidden_size": 8}}, ["only one"]),
        ({"shape": {"num_attention_heads": 5}}, ["multiple"]),
        ({"shape": {"num_attention_heads": 8, "num_query_groups": 1}}, ["up to 4"]),
        ({"shape": {"dropped_layers": [4]}}, ["0 to 3"]),
        ({"shape": {"dropped_layers": [0, 1, 2, 3]}}, ["no block"]),
        ({"shape": {"dropped_layers": [0, 1], "num_layers": 3}}, ["only 2"]),
        ({"shape": {"block_configs": [{}]}}, ["4 layers"]),
        ({"shape": {"block_configs": [{"moe": {}}, {}, {}, {}]}}, ["[0].moe"]),
        ({"shape": {"block_configs": [{"ffn": {"size": 4}}, {}, {}, {}]}}, ["[0].ffn", "size"]),
        ({"shape": {}, "target_params": "50%"}, ["a target", "shape"]),
        ({"target_params": "120%"}, ["120%"]),
        ({"target_params": "6 billion"}, ["135M"]),
        ({"target_params": "50%", "keep": "width"}, ["keep", "'width'"]),
        ({"target_params": "50%", "max_depth_pruning": 1}, ["max-depth-pruning"]),
        ({"target_params": "50%", "no_refit": True, "effort": "best"}, ["no-refit"]),
        ({"target_params": "50%", "score_task": "piqa"}, ["score-data"]),
        ({"target_latency_ms": 5}, ["puzzle"]),
        ({"method": "puzzle", "widths": 128}, ["widths", "64"]),
        (
            {"method": "puzzle", "target_params": 0.5, "target_memory_mb": 1, "sweep": "9%"},
            ["one target"],
        ),
        ({"method": "puzzle", "widths": 0.75, "keep": "hidden_size"}, ["widths has 48", "kept"]),
        ({"prune_target_params": 5}, ["--target-params"]),
    ],
    ids=str,
)
def test_bad_usage(options, mentions, prune, source, tmp_path):
    prune(source, tmp_path / "out", **options).misused(*mentions)
    assert not list(tmp_path.iterdir())


def test_a_quantized_source_is_refused(prune, quantized, tmp_path):
    prune(quantized("fp8"), tmp_path / "out", SHAPE).failed("quantized", "dense")


def test_the_source_is_never_the_output(prune, source):
    prune(source, source, SHAPE, overwrite=True).refused(source)
