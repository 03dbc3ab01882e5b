"""When one rank of `quantize`, `prune`, `logits` or `eval` fails, all end, and say why."""

import signal
import subprocess
import time

import pytest

from reference import checkpoint, corpus
from reference.cases import quick_and_slow
from reference.command import DEADLINE, Command, Outcome, flags
from reference.ranks import MPIRUN, signal_rank

pytestmark = pytest.mark.heavy  # Open MPI leaks

PROMPTLY = 30  # seconds
# What each command has saved when it is interrupted.
SIGNS = {"quantize": "blocks-0", "prune": "survey-*/findings-0", "logits": "shard-00000.bin"}


@pytest.fixture
def arguments(tiny, many_documents):
    def words(command, output, model=tiny, **changes):
        options = {
            "quantize": {"calib_data": many_documents, "calib_size": 200, "effort": "fast"},
            "prune": {"calib_data": many_documents, "calib_size": 40, "method": "puzzle"},
            "logits": {"data": many_documents},
            "eval": {"data": many_documents, "samples": 16},
        }[command]
        options |= {"seq_length": 64, "precision": "fp32", "threads": 1, "json": True}
        return [command, model, *flags(options | {"output": output} | changes)]

    return words


def interrupt(words, output, sign, ending):
    """Signals rank 1. Gives how the job ended, or None if it finished first."""
    partial = output.with_name(output.name + ".partial")
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as job:
        while job.poll() is None and not any(partial.glob(sign)):
            time.sleep(0.001)
        if not output.exists():
            signal_rank(job, 1, ending)
        start = time.monotonic()
        said = job.communicate(timeout=DEADLINE)
    assert time.monotonic() - start < PROMPTLY
    return None if output.exists() else Outcome(job.returncode, *said)


ENDINGS = [(command, ending) for command in SIGNS for ending in ("SIGKILL", "SIGTERM")]


@pytest.mark.parametrize(("command", "ending"), quick_and_slow(ENDINGS, ENDINGS[0]))
def test_the_same_command_finishes_the_job(command, ending, arguments, ranks, tmp_path):
    for attempt in range(10):  # a busy machine may let the run end before we look
        output = tmp_path / str(attempt)
        words = ranks(2).words(*arguments(command, output))
        if outcome := interrupt(words, output, SIGNS[command], signal.Signals[ending]):
            break
    assert outcome.status != 0
    assert ("rank 1" if ending == "SIGKILL" else "stopped") in outcome.stderr + outcome.stdout
    ranks(2).run(*arguments(command, output)).succeeded()
    ranks(2).run(*arguments(command, tmp_path / "unbroken")).succeeded()
    assert checkpoint.contents(output) == checkpoint.contents(tmp_path / "unbroken")
    assert not list(tmp_path.glob("*.partial"))


@pytest.mark.slow
def test_one_process_finishes_what_ranks_began(arguments, pare, ranks, tmp_path):
    output = tmp_path / "out"
    interrupt(ranks(2).words(*arguments("logits", output)), output, SIGNS["logits"], signal.SIGTERM)
    pare.run(*arguments("logits", output)).succeeded()
    pare.run(*arguments("logits", tmp_path / "unbroken")).succeeded()
    assert checkpoint.contents(output) == checkpoint.contents(tmp_path / "unbroken")


@pytest.mark.slow
def test_a_failure_in_one_ranks_rows(arguments, ranks, tiny, tmp_path):
    data = tmp_path / "text.txt"
    data.write_text(corpus.text_of_length(900) + "\x01" + corpus.text_of_length(200))
    model = checkpoint.copy(tiny, tmp_path)
    [token] = corpus.encode("\x01")
    with checkpoint.editing_tensors(model) as tensors:
        tensors["model.embed_tokens.weight"][token] = float("nan")
    ranks(2).run(*arguments("eval", None, model, data=data)).failed("rank 1", "NaN")


@pytest.mark.slow
@pytest.mark.parametrize("command", [*SIGNS, "eval"])
def test_a_failure_of_the_leader_is_told_once(command, arguments, ranks, tmp_path):
    data, output = tmp_path / "bad.jsonl", None if command == "eval" else tmp_path / "out"
    data.write_text("{\n")
    changes = {"data" if command in ("eval", "logits") else "calib_data": data}
    ranks(2).run(*arguments(command, output, **changes)).failed(data)
    assert list(tmp_path.iterdir()) == [data]


CHANGES = [
    ("quantize", {"qformat": "fp8"}, "options"),
    ("quantize", {"precision": "bf16"}, "precision"),
    ("prune", {"no_refit": True}, "options"),
    ("prune", {"divisor": 48}, "shapes"),
    ("logits", {"top_k": 3}, "options"),
    ("eval", {"model": "fp8"}, "model"),
]


@pytest.mark.slow
@pytest.mark.parametrize(("command", "change", "cause"), CHANGES, ids=str)
def test_ranks_that_were_given_other_jobs(
    command, change, cause, arguments, pare, quantized, tmp_path
):
    output = None if command == "eval" else tmp_path / "out"
    change = {"model": quantized(change["model"])} if "model" in change else change
    first, second = (pare.words(*arguments(command, output, **o)) for o in ({}, change))
    outcome = Command(MPIRUN[0]).run(*MPIRUN[1:], "-n", 1, *first, ":", "-n", 1, *second)
    outcome.failed("rank 1 has other", cause)
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_the_output_stays_until_a_slow_rank_has_opened_it(arguments, pare, tmp_path):
    words = pare.words(*arguments("quantize", tmp_path / "out", calib_size=2, no_verify=True))
    config = tmp_path / ".out.pare-partial/new/config.json"
    slowly = [
        "strace",
        "-o",
        tmp_path / "trace",
        "-P",
        config,
        "-e",
        "inject=all:delay_enter=300ms",
    ]
    Command(MPIRUN[0]).run(*MPIRUN[1:], "-n", 1, *words, ":", "-n", 1, *slowly, *words).succeeded()
    assert "DELAYED" in (tmp_path / "trace").read_text()
