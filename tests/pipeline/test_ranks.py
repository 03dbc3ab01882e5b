"""A task's count of ranks, on this machine."""

import json
import os
import re
import signal
import time

import pytest

# Over shared memory alone, and without spinning on cores that the ranks share.
MPI = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,vader", "OMPI_MCA_mpi_yield_when_idle": "1"}


@pytest.fixture
def training(shop, tiny, documents):
    return shop.write(f"""
        train: {{command: train, model: {tiny}, data: {documents}, seq_length: 16, batch_size: 2,
                 steps: 2, threads: 1, ranks: 2}}
        look: {{command: inspect, model: <<train.output>>}}
        once: {{inline: echo x >>once}}
    """)


@pytest.mark.heavy
def test_only_the_task_that_asks_gets_ranks(training):
    stages = training.stages(environment=MPI)
    assert stages["train"]["result"]["ranks"] == 2
    assert "mpirun" not in (training.folder / "logs/look.log").read_text()
    assert (training.home / "once").read_text() == "x\n"
    assert training.states("train.ranks=1") == "cached cached cached"


def test_without_mpirun_one_process_does_it(training):
    outcome = training.run("--json", environment={"PATH": str(training.home)})
    assert "no mpirun" in outcome.warnings
    assert outcome.json["stages"][0]["result"].get("ranks", 1) == 1


@pytest.mark.heavy
def test_ranks_save_when_the_terminal_interrupts(training):
    metrics = training.folder / "train.partial/metrics.jsonl"
    process = training.start("train.steps=1000000", environment=MPI, start_new_session=True)
    while not (metrics.exists() and "grad_norm" in metrics.read_text()):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)
    os.killpg(process.pid, signal.SIGINT)
    process.communicate()
    stage = json.loads((training.folder / "run.json").read_text())["stages"][0]
    assert stage["state"] == "interrupted"
    assert re.search(r"step \d+ saved", stage["reason"])


@pytest.mark.heavy
def test_a_script_with_ranks_gets_its_words(shop):
    shop.script("note", 'printf "%s|" "$@" >"rank$OMPI_COMM_WORLD_RANK"')
    shop.write("""a: {script: note, ranks: 2, args: [":", --mca, "a 'b' $c"]}""").stages()
    assert [(shop.home / f"rank{i}").read_text() for i in (0, 1)] == [":|--mca|a 'b' $c|"] * 2


@pytest.mark.heavy
def test_the_failed_rank_is_the_reason(shop):
    line = "test $OMPI_COMM_WORLD_RANK = 1 || sleep 500; echo boom >&2; exit 3"
    stage = shop.write(f"a: {{inline: '{line}', ranks: 2}}").stages(status=1)["a"]
    assert stage["reason"] == "it exited with status 3: boom"
