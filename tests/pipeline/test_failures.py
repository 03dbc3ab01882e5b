"""Failures, signals, and two runs at once."""

import os
import select
import signal
from pathlib import Path

import pytest

from reference.command import DEADLINE

PATIENT = """
    [ -e go ] && exit 0
    trap 'echo saved >> saves; exit 0' INT TERM HUP
    echo "at work" >&2
    echo $$ > pid.new && mv pid.new pid
    while [ ! -e go ]; do sleep 0.01; done
"""


@pytest.fixture
def patient(shop):
    """A run whose first task waits for the file `go`."""
    shop.script("patient.sh", PATIENT)
    process = shop.write("wait: {script: patient.sh}\nnext: {inline: touch next}").start()
    shop.wait_for("pid", process)
    yield process
    (shop.home / "go").touch()
    process.communicate()


def test_a_failure_stops_only_what_depends_on_it(shop):
    shop.write("""
        bad: {inline: "echo out; test -e go || { echo no luck >&2; exit 3; }; touch f", output: f}
        child: {inline: cp <<bad.output>> g, output: g}
        grandchild: {inline: "true", needs: child}
        other: {inline: "true"}
    """)
    outcome = shop.run()
    log = shop.folder / "logs/bad.log"
    assert outcome.status == 1
    assert outcome.stderr.splitlines()[-1] == (
        f"pare: error: bad failed: it exited with status 3: no luck (its log is {log})"
    )
    assert {"out", "no luck"} <= set(log.read_text().splitlines())
    assert shop.states(status=1) == "failed blocked blocked cached"
    (shop.home / "go").touch()
    assert shop.states() == "done done done cached"


def test_numbered_scripts_form_a_chain(shop):
    shop.write("""
        task_0: {inline: "false"}
        task_1: {inline: "true", skip: true}
        task_2: {inline: "true"}
        task_3: {inline: "true", needs: []}
    """)
    assert shop.states(status=1) == "failed skipped blocked done"
    assert shop.states("pipeline.allow_to_fail=true") == "failed skipped done cached"


def test_a_command_fails_in_its_own_words(shop):
    shop.write("t: {command: inspect, model: .}")
    stage = shop.stages(status=1)["t"]
    assert "config.json" in stage["reason"]
    assert "config.json" in Path(stage["log"]).read_text()


@pytest.mark.parametrize(
    ("task", "reason"),
    [
        ("inline: 'true', output: f", "without writing"),
        ("inline: kill -KILL $$", "signal 9"),
        ("inline: 'false; true'", "status 1"),
        ("script: odd", "#! line"),
    ],
)
def test_ways_to_fail(task, reason, shop):
    shop.script("odd", "").write_text("#!/no/such/shell\n")
    assert reason in shop.write(f"t: {{{task}}}").stages(status=1)["t"]["reason"]


def test_a_script_may_skip_itself(shop):
    shop.write("""
        t: {inline: "test -e go || { echo no GPU; exit 77; }; touch f", output: f}
        u: {inline: cat <<t.output>>}
    """)
    stages = shop.stages()
    assert (stages["t"]["reason"], stages["u"]["state"]) == ("no GPU", "skipped")
    (shop.home / "go").touch()
    assert shop.states() == "done done"


def test_any_output_reaches_the_log(shop):
    shop.write(r"""
        t:
          inline: |
            head -c 300000 /dev/zero; printf '\377\033[2J\n{\n  "a": 1\n}'
            while [ ! -e go ]; do sleep 0.01; done &
    """)
    outcome = shop.run("--json")
    (shop.home / "go").touch()
    assert outcome.json["stages"][0]["result"] == {"a": 1}
    assert "\033" not in outcome.stderr
    assert bytes(300000) + b"\xff\033[2J\n" in (shop.folder / "logs/t.log").read_bytes()


def test_a_commands_progress_is_passed_on(shop, tiny, prose):
    shop.write(f"t: {{command: eval, model: {tiny}, data: {prose}, seq_length: 32}}")
    assert "[t] scoring: 100%" in shop.run().succeeded().stderr
    assert "scoring: " in (shop.folder / "logs/t.log").read_text()
    assert shop.run("t.cache=false", "--quiet").succeeded().stderr == ""


def test_output_is_live_and_a_second_run_is_kept_out(shop, patient):
    assert [patient.stderr.readline() for _ in "12"] == ["[wait] starts\n", "[wait] at work\n"]
    shop.run().failed("another run", shop.folder)
    assert shop.states("--dry-run") == "pending pending"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_signal_reaches_the_task(number, shop, patient):
    patient.send_signal(number)
    assert patient.wait() == -number
    assert (shop.home / "saves").read_text() == "saved\n"
    assert not (shop.home / "next").exists()
    (shop.home / "go").touch()
    assert shop.stages()["wait"]["reason"] == "it was interrupted"


def test_what_a_script_started_may_save_until_a_second_signal(shop):
    shop.script(
        "slow.sh",
        """
        trap 'sleep 0.3; echo saving >&2; touch saving' TERM
        echo $$ > pid.new && mv pid.new pid
        while true; do sleep 0.01 || true; done
        """,
    )
    process = shop.write("t: {inline: ./slow.sh; echo}").start()
    shop.wait_for("pid", process)
    child = os.pidfd_open(int((shop.home / "pid").read_text()))
    process.terminate()
    shop.wait_for("saving", process)
    assert process.poll() is None
    process.terminate()
    assert select.select([child], [], [], DEADLINE)[0]
    os.close(child)
    assert "[t] saving" in process.communicate()[1]


def test_nobody_needs_to_listen(shop, patient):
    patient.stderr.close()
    (shop.home / "go").touch()
    assert patient.wait() == 0
    patient.stderr = None


def test_the_task_dies_with_the_run(shop, patient):
    child = os.pidfd_open(int((shop.home / "pid").read_text()))
    patient.kill()
    assert select.select([child], [], [], DEADLINE)[0]
    os.close(child)
    patient.wait()
    (shop.home / "go").touch()
    assert shop.stages()["wait"]["reason"] == "it was interrupted"
