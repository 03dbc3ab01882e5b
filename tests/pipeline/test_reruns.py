"""A rerun does what changed, and no more."""

import json
import os
import shutil
from pathlib import Path

import pytest

FIXTURE = Path(__file__).parent / "fixtures" / "run-v1"


@pytest.fixture
def chain(shop, tiny, documents, prose):
    shutil.copytree(tiny, shop.home / "model")
    shutil.copy(prose, shop.home / "prose.txt")
    return shop.write(f"""
        quantize:
          command: quantize
          model: model
          calib_data: {documents}
          calib_size: 4
          seq-length: 32
          exclude: ['*.q_proj', '*.k_proj', '*.v_proj']
          no_verify: yes
        dense: {{command: export, model: <<quantize.output>>, to: dense}}
        score: {{command: eval, model: runs/job/dense, data: prose.txt, samples: 2, seq_length: 32}}
    """)


def reasons(shop, *words):
    return {n: s["reason"] for n, s in shop.stages(*words).items() if s["state"] != "cached"}


def test_a_task_is_its_command(chain, pare, documents):
    stages = chain.stages("--precision", "fp32")
    alone = chain.home / "alone"
    layers = ["*.q_proj", "*.k_proj", "*.v_proj"]
    options = {"calib_data": documents, "calib_size": 4, "seq_length": 32, "exclude": layers}
    pare.json("quantize", chain.home / "model", output=alone, precision="fp32", **options)
    weights = "model.safetensors"
    assert (alone / weights).read_bytes() == (chain.folder / "quantize" / weights).read_bytes()
    assert "kl" not in stages["quantize"]["result"]
    score = pare.score(chain.folder / "dense", chain.home / "prose.txt", samples=2, seq_length=32)
    assert stages["score"]["result"]["perplexity"] == score["perplexity"]
    assert stages["score"]["needs"] == ["dense"]
    table = chain.run("--precision", "fp32").succeeded().stdout.splitlines()
    assert table[3].split()[:2] == ["score", "cached"]
    assert f"perplexity {score['perplexity']:.2f}" in table[3]


def test_options_and_inputs(chain):
    first = chain.stages()
    os.utime(chain.home / "prose.txt", (0, 0))
    again = chain.stages("--threads", "1")
    assert {stage["state"] for stage in again.values()} == {"cached"}
    assert again["score"]["result"] == first["score"]["result"]
    assert again["score"]["seconds"] == pytest.approx(first["score"]["seconds"])

    text = (chain.home / "prose.txt").read_text()
    (chain.home / "prose.txt").write_text(text.swapcase())
    os.utime(chain.home / "prose.txt", (0, 0))
    assert reasons(chain) == {"score": "data changed"}
    changed = reasons(chain, "dense.dtype=f32")
    assert list(changed) == ["dense", "score"]
    assert "dtype" in changed["dense"]
    (chain.home / "model/LICENSE").write_text("free")
    assert reasons(chain, "dense.dtype=f32") == dict.fromkeys(first, "model changed")


def test_a_damaged_output_is_made_again_and_nothing_after_it(chain):
    chain.stages()
    weights = chain.folder / "quantize/model.safetensors"
    original = weights.read_bytes()
    weights.write_bytes(original[:-1] + bytes([original[-1] ^ 1]))
    assert reasons(chain) == {"quantize": "its output was altered"}
    assert weights.read_bytes() == original
    shutil.rmtree(chain.folder / "dense")
    assert reasons(chain) == {"dense": "its output is gone"}
    (chain.folder / "stages/dense.json").write_text("{")
    assert list(reasons(chain)) == ["dense"]


def test_a_dry_run(chain):
    printed = chain.run("--dry-run").succeeded().stdout
    assert "quantize model" in printed
    assert "'--exclude=*.q_proj'" in printed
    assert not (chain.home / "runs").exists()
    chain.stages()
    before = {path: path.stat().st_mtime_ns for path in chain.folder.rglob("*")}
    assert chain.states("--dry-run", "dense.dtype=f16") == "cached pending pending"
    assert before == {path: path.stat().st_mtime_ns for path in chain.folder.rglob("*")}


def test_a_folder_may_move(chain):
    moved = "score.model=<<dense.output>>"
    chain.stages(moved)
    chain.folder.rename(chain.home / "moved")
    assert chain.states(moved, "-o", "moved") == "cached cached cached"


def test_a_hub_model_counts_by_its_commit(shop, tiny):
    cache = shop.home / "hub/models--org--name"
    (cache / "refs").mkdir(parents=True)
    shop.write("t: {command: inspect, model: org/name}")
    for commit, state in ("a", "done"), ("a", "cached"), ("b", "done"):
        shutil.copytree(tiny, cache / "snapshots" / (40 * commit), dirs_exist_ok=True)
        (cache / "refs/main").write_text(40 * commit)
        assert shop.states(environment={"HF_HUB_CACHE": str(cache.parent)}) == state


def test_scripts(shop):
    shop.script("a.sh", "mkdir -p shelf; echo $1 > shelf/a")
    shop.write("""
        task_0: {script: a.sh, args: [1], output: shelf/a, environment: {TOKEN: secret}}
        task_1: {inline: "true"}
        reader: {inline: "true", inputs: [shelf]}
        loner: {inline: "true"}
    """)
    assert shop.states() == "done done done done"
    assert "secret" not in (shop.folder / "stages/task_0.json").read_text()
    assert reasons(shop) == {}
    assert list(reasons(shop, "loner.cache=false")) == ["loner"]
    shop.script("a.sh", "echo $1 > shelf/a")
    assert reasons(shop) == {"task_0": "script changed", "task_1": "needs.task_0 changed"}
    assert list(reasons(shop, "task_0.environment.TOKEN=x")) == ["task_0", "task_1"]
    assert list(reasons(shop, "task_0.args=[2]")) == ["task_0", "task_1", "reader"]


def test_a_result_is_an_input(shop, tiny):
    shop.write(f"""
        pick: {{inline: 'echo "{{\\"n\\": $N}}"', environment: {{N: 2}}}}
        write:
          command: generate
          model: {tiny}
          prompt: --help
          max_tokens: <<pick.result.n>>
          ignore_eos: true
    """)
    assert shop.stages()["write"]["result"]["tokens"] == 2
    assert shop.states("pick.skip=true") == "skipped cached"
    assert shop.stages("pick.environment.N=3")["write"]["result"]["tokens"] == 3
    failed = shop.stages("write.max_tokens=<<pick.result.m>>", status=1)["write"]
    assert "no key 'm'; use n" in failed["reason"]


def test_a_folder_of_version_1(shop):
    shutil.copytree(FIXTURE, shop.home, dirs_exist_ok=True)
    stage = shop.stages()["count"]
    assert (stage["state"], stage["result"]) == ("cached", {"words": 3})
    written = json.loads((FIXTURE / "runs/job/run.json").read_text())
    assert written["stages"][0].keys() <= stage.keys()
    manifest = shop.folder / "stages/count.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 2}))
    shop.run().failed("newer pare")
