"""Workers that score Puzzle's libraries into a cache, one for each width."""

import json
import subprocess

import pytest

from reference import checkpoint
from reference.cases import quick_and_slow
from reference.command import DEADLINE

WIDTHS = [56, 64]
JOB = {"method": "puzzle", "effort": "fast", "divisor": 32, "top_k": 2, "threads": 1, "json": True}


def without_output(arguments):
    return arguments[:2] + arguments[4:]


@pytest.mark.heavy
@pytest.mark.parametrize("distills", quick_and_slow([False, True], False))
def test_no_variant_is_scored_twice(distills, pare, prune, prune_arguments, source, tmp_path):
    job = JOB | {"distill_blocks": distills}
    worker = job | {"cache": tmp_path / "cache", "score_only": True}
    workers = [
        subprocess.Popen(
            pare.words(*without_output(prune_arguments(source, None, widths=width, **worker))),
            stdout=subprocess.PIPE,
        )
        for width in WIDTHS
    ]
    scored = [json.loads(w.communicate(timeout=DEADLINE)[0])["scored_variants"] for w in workers]
    assert [path.name for path in tmp_path.iterdir()] == ["cache"]
    assert not list(tmp_path.glob("cache/*/scratch"))

    after = prune(source, tmp_path / "after", widths=WIDTHS, cache=tmp_path / "cache", **job).json
    alone = prune(source, tmp_path / "alone", widths=WIDTHS, **job).json
    assert min(scored) > 0
    assert (after["scored_variants"], alone["scored_variants"]) == (0, sum(scored))
    assert checkpoint.contents(tmp_path / "after") == checkpoint.contents(tmp_path / "alone")


def test_a_worker_is_a_task_of_a_recipe(pare, source, documents, tmp_path):
    task = {"command": "prune", "model": str(source), "cache_dir": str(tmp_path / "cache")}
    task |= {"method": "puzzle", "no_refit": True, "score_only": True, "widths": [56]}
    task |= {"calib_data": str(documents), "calib_size": 2, "seq_length": 16, "score_size": 1}
    recipe = tmp_path / "recipe.yaml"
    recipe.write_text(json.dumps({"pipeline": {"worker": task | {"target_params": "1%"}}}))
    for overrides, state in ([], "done"), ([], "cached"), (["worker.divisor=48"], "done"):
        [stage] = pare.json("run", recipe, *overrides, output=tmp_path / "run")["stages"]
        assert stage["state"] == state
    [library] = json.loads((tmp_path / "run/worker/pare/search.json").read_text())["libraries"]
    assert library["hidden_size"] == 56
    assert not list(tmp_path.glob("run/worker/*.safetensors"))


def test_refusals(pare, source, tmp_path):
    worker = {"method": "puzzle", "score_only": True, "cache": tmp_path / "cache"}
    pare.run("prune", source, **worker | {"cache": None}).misused("score-only", "cache")
    pare.run("prune", source, **worker | {"method": None}).misused("score-only", "puzzle")
    pare.run("prune", source, **worker | {"score_only": None}).misused("-o OUT")
    pare.run("prune", source, widths=128, **worker).misused("widths", "64")
    assert not list(tmp_path.iterdir())
