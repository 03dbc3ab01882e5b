"""What --slurm writes and refuses. None of this needs Slurm."""

import re

import pytest

CAMPAIGN = """
    slurm_config: {partition: main, account: lab, nodes: 2, ntasks_per_node: 4, gpus_per_node: 4}
    optional: {inline: a, allow_to_fail: true}
    wide:
      inline: b
      slurm_config: {qos: high, time: 1-12, mem: 64G, gpus_per_node: null, requeue: true,
                     array: "0-2,7%2", segment: 2, _factory_: slurm_factory}
    look: {command: inspect, model: MODEL, needs: [optional, wide]}
"""


def directives(stage):
    found = re.findall(r"^#SBATCH --([\w-]+)=?(.*)$", stage["script"], re.MULTILINE)
    return {key: value for key, value in found if key != "job-name"}


def test_a_dry_run_prints_the_scripts(shop, tiny):
    stages = shop.write(CAMPAIGN.replace("MODEL", str(tiny))).stages("--slurm", "--dry-run")
    shared = {"partition": "main", "account": "lab"}
    assert directives(stages["wide.0"]) == shared | {
        "qos": "high",
        "segment": "2",
        "nodes": "2",
        "ntasks-per-node": "4",
        "time": "1-12",
        "mem": "64G",
        "requeue": "",
        "array": "0-2,7%2",
    }
    assert directives(stages["wide"])["dependency"] == "afterany:<wide.parts>"
    assert "dependency" not in directives(stages["optional"])
    assert directives(stages["look"]) == shared | {
        "nodes": "1",  # inspect cannot use more
        "ntasks-per-node": "1",
        "gpus-per-node": "4",
        "no-requeue": "",
        "dependency": "afterany:<optional>,afterok:<wide>",
        "kill-on-invalid-dep": "yes",
    }
    assert "HF_HUB_OFFLINE" in stages["look"]["script"]
    assert "HF_HUB_OFFLINE" not in stages["optional"]["script"]
    assert stages["look"]["script"] in shop.run("--slurm", "--dry-run").succeeded().stdout
    assert not (shop.home / "runs").exists()


@pytest.mark.parametrize(
    ("config", "mention"),
    [
        ("{node: 2}", "did you mean nodes"),
        ("{nodes: 0}", "whole number"),
        ("{time: 4h}", "time reads"),
        ("{time: '1:2:3:4'}", "time reads"),
        ("{mem: lots}", "mem reads"),
        ('{partition: "a\\n#SBATCH --exclusive"}', "cannot name a partition"),
        ("{account: $USER}", "cannot name"),
        ("{array: 3-1}", "array reads"),
        ("{array: '2,1'}", "must rise"),
        ("{array: 0-1000}", "1000 numbers"),
        ("{time: 1, save_seconds: 60}", "leaves none"),
        ("{host: login}", "run it on login"),
        ("{ntasks_per_node: 2}, ranks: 3", "do not fit"),
        ("{array: 1}, for_each: [1]", "keep one"),
        ("[a]", "must be a map"),
    ],
)
def test_a_wrong_config_is_refused(config, mention, shop):
    shop.write(f"a: {{inline: x, slurm_config: {config}}}")
    shop.run("--slurm", "--dry-run").misused("job.yaml:2", mention)


def test_on_this_machine_it_is_only_warned_of(shop, tiny, prose):
    shop.write(f"""
        slurm_config: {{nodes: 2, ntasks_per_node: 2}}
        score: {{command: eval, model: {tiny}, data: {prose}, seq_length: 32, samples: 1}}
        fan: {{inline: echo x >>once, output: once, slurm_config: {{array: 0-3}}}}
        wrong: {{inline: 'true', slurm_config: {{gres: x, nodes: <<nothing>>}}}}
    """)
    assert "slurm_config has no effect" in shop.run().warnings
    assert "mpirun" not in (shop.folder / "logs/score.log").read_text()
    assert (shop.home / "once").read_text() == "x\n"


def test_without_slurm(shop):
    shop.write("a: {inline: 'true'}")
    shop.run("--slurm", environment={"PATH": str(shop.home)}).failed("no sbatch on the PATH")
    shop.run("--slurm", "-o", "a\\b").misused("backslash")
    shop.run("--status").failed("not on Slurm")
    shop.run("--wait").misused("--slurm")
    shop.run("--cancel", "--dry-run").misused("--dry-run")
    shop.run("--task", "a").misused("--logs")
    assert shop.states() == "done"
