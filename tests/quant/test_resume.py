"""A run that is stopped and repeated gives the bytes of one that never was."""

import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
import torch

from reference import checkpoint, corpus, fisher, models
from reference.cases import quick_and_slow
from reference.command import DEADLINE
from reference.metrics import relative_error
from reference.probes import LEVELS

LAYERS = 2
BLOCKS = 2 * LAYERS  # an attention and an MLP
JOBS = {
    "max": {"kv_cache_qformat": "fp8"},
    "default": {"algorithm": None, "keep_latents": True, "head_qformat": "nvfp4"},
    "best": {"algorithm": None, "effort": "best", "qformat": "w4a16_nvfp4"},
    "target": {"algorithm": "awq+gptq", "target_bits": 6},
}
VERSION_1 = Path(__file__).parent / "fixtures/progress-v1"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Its output is larger than any file of its progress."""
    folder = tmp_path_factory.mktemp("models") / "source"
    shape = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": LAYERS}
    models.write(folder, **shape)
    return folder


@pytest.fixture
def stopped(pare, quantize_arguments, source, tmp_path):
    """Gives the progress of a job that could not write its output."""

    def progress(source=source, **options):
        blocker = source / "merges.txt"
        blocker.write_bytes(b" " * 2**21)

        def limit_files():
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))

        arguments = quantize_arguments(source, tmp_path / "out", **options)
        pare.run(*arguments, prepare=limit_files).failed("too large")
        assert not (tmp_path / "out").exists()
        return tmp_path / "out.partial"

    return progress


@pytest.mark.parametrize("job", quick_and_slow(list(JOBS), "max", "best", "target"))
def test_from_the_middle(job, stopped, quantize, source, tmp_path):
    progress = stopped(**JOBS[job])
    (progress / "blocks-2").rename(progress / "blocks-2.new")
    for later in range(3, BLOCKS + 1):
        shutil.rmtree(progress / f"blocks-{later}")
    assert quantize(source, tmp_path / "out", json=True, **JOBS[job]).json["resumed_blocks"] == 2
    assert not progress.exists()
    quantize(source, tmp_path / "unbroken", **JOBS[job]).succeeded()
    assert checkpoint.contents(tmp_path / "out") == checkpoint.contents(tmp_path / "unbroken")


def test_written_text_is_kept(stopped, quantize, source, tmp_path):
    progress = stopped(calib_data=None)
    texts = sorted(progress.glob("text-*/documents"))
    assert len(texts) == 2  # to calibrate on, and to hold out
    whole = texts[0].read_bytes()
    texts[0].write_bytes(whole[:-1] + b"\1")
    quantize(source, tmp_path / "out", calib_data=None).failed(texts[0], "damaged")
    texts[0].write_bytes(whole)
    resumed = quantize(source, tmp_path / "out", calib_data=None).succeeded()
    unbroken = quantize(source, tmp_path / "unbroken", calib_data=None).succeeded()
    assert "writing calibration text" in unbroken.stderr
    assert "writing calibration text" not in resumed.stderr
    assert checkpoint.contents(tmp_path / "out") == checkpoint.contents(tmp_path / "unbroken")


def test_written_text_outlasts_its_job(stopped, quantize, prune, source, tmp_path):
    """It is saved before job.json, and another job may replace that."""
    progress = stopped(calib_data=None)
    texts = {path: path.stat().st_mtime_ns for path in progress.glob("text-*/documents")}
    prune(source, tmp_path / "out", {}, calib_data=None, seed=1).failed("another command")
    (progress / "job.json").unlink()
    for algorithm in "max", "mse":
        stopped(calib_data=None, algorithm=algorithm)
        assert {p: p.stat().st_mtime_ns for p in progress.glob("text-*/documents")} == texts


def test_failing_to_write_text_leaves_nothing(quantize, source, tmp_path):
    broken = checkpoint.copy(source, tmp_path)
    with checkpoint.editing_tensors(broken) as tensors:
        tensors["model.norm.weight"][0] = torch.nan
    quantize(broken, tmp_path / "deep/out", calib_data=None).failed()
    assert not (tmp_path / "deep").exists()


def test_warnings_about_finished_blocks_are_repeated(stopped, quantize, source, tmp_path):
    silenced = checkpoint.copy(source, tmp_path)
    with checkpoint.editing_tensors(silenced) as tensors:
        tensors["model.layers.0.mlp.up_proj.weight"].zero_()
    stopped(silenced, algorithm="gptq")
    outcome = quantize(silenced, tmp_path / "out", algorithm="gptq", json=True)
    assert outcome.json["resumed_blocks"] == BLOCKS
    assert "1 group got no GPTQ, such as model.layers.0.mlp.down_proj" in outcome.warnings


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_a_signal(ending, pare, quantize_arguments, quantize, source, tmp_path):
    job = {"algorithm": None, "calib_size": 40, "threads": 1}
    for attempt in range(10):  # a busy machine may let the run end before we look
        output = tmp_path / str(attempt)
        words = pare.words(*quantize_arguments(source, output, **job))
        with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as child:
            while child.poll() is None and not (tmp_path / f"{attempt}.partial/blocks-0").exists():
                time.sleep(0.0005)
            child.send_signal(ending)
            _, said = child.communicate(timeout=DEADLINE)
        if not output.exists():
            break
    assert (b"the same command goes on" in said) == (ending == signal.SIGINT)
    assert quantize(source, output, json=True, **job).json["resumed_blocks"] >= 1
    quantize(source, tmp_path / "unbroken", **job).succeeded()
    assert checkpoint.contents(output) == checkpoint.contents(tmp_path / "unbroken")


@pytest.mark.parametrize(
    ("change", "named"), [({"algorithm": "mse"}, "algorithm"), ({"calib_size": 9}, "calibration")]
)
def test_other_options_start_afresh(change, named, stopped, quantize, source, tmp_path):
    stopped()
    outcome = quantize(source, tmp_path / "out", json=True, **change)
    assert f"another job: {named}" in outcome.stderr
    assert outcome.json["resumed_blocks"] == 0


@pytest.mark.skipif("avx2" not in LEVELS, reason="this processor lacks AVX2")
def test_progress_in_integers_is_not_taken_for_fp32(
    stopped, quantize, source, tmp_path, monkeypatch
):
    monkeypatch.setenv("PARE_CPU", "avx2")
    stopped(algorithm="gptq", precision="auto")
    outcome = quantize(source, tmp_path / "out", algorithm="gptq", precision="fp32", json=True)
    assert "another job: precision" in outcome.stderr
    assert outcome.json["resumed_blocks"] == 0


def test_the_progress_of_training_is_spared(quantize, source, tmp_path):
    progress = Path(__file__).parent.parent / "train/fixtures/training-state-v1/out.partial"
    shutil.copytree(progress, tmp_path / "out.partial")
    quantize(source, tmp_path / "out").failed("another command", "--overwrite")
    assert (tmp_path / "out.partial/state-4").is_dir()


@pytest.mark.parametrize("file", ["blocks-1/model.safetensors", "fisher.bin", "formats.json"])
def test_damaged_progress_is_named(file, stopped, quantize, source, tmp_path):
    path = stopped(**JOBS["target"]) / file
    path.write_bytes(path.read_bytes()[:-9])
    quantize(source, tmp_path / "out", **JOBS["target"]).failed(Path(file).parts[0])


def test_saved_formats_that_miss_the_target(stopped, quantize, source, tmp_path):
    with checkpoint.editing_json(stopped(**JOBS["target"]) / "formats.json") as saved:
        saved["chosen"] = [2] * len(saved["chosen"])
    quantize(source, tmp_path / "out", **JOBS["target"]).failed("formats.json")


def test_a_broken_model_leaves_the_progress_of_another_job(stopped, quantize, source, tmp_path):
    progress = stopped()
    broken = checkpoint.copy(source, tmp_path)
    with checkpoint.editing_tensors(broken) as tensors:
        tensors["model.norm.weight"][3] = float("nan")
    quantize(broken, tmp_path / "out", calib_data=None).failed("NaN")
    assert (progress / "blocks-0").is_dir()


@pytest.mark.parametrize("file", ["blocks-1/model.safetensors", "fisher.bin"])
def test_a_flipped_bit_is_found_and_its_work_redone(file, stopped, quantize, source, tmp_path):
    progress = stopped(**JOBS["default"])
    data = bytearray((progress / file).read_bytes())
    data[-100] ^= 1
    (progress / file).write_bytes(data)
    damaged = progress / Path(file).parts[0]
    quantize(source, tmp_path / "out", **JOBS["default"]).failed(damaged, "checksum")
    (shutil.rmtree if damaged.is_dir() else Path.unlink)(damaged)
    quantize(source, tmp_path / "out", **JOBS["default"]).succeeded()
    quantize(source, tmp_path / "unbroken", **JOBS["default"]).succeeded()
    assert checkpoint.contents(tmp_path / "out") == checkpoint.contents(tmp_path / "unbroken")


def test_the_saved_sensitivities_agree_with_pytorch(stopped, source, tmp_path):
    """Both sides draw at random, which leaves a few percent between them."""
    count, length = 512, 8
    text = corpus.text_of_length(count * length)
    data = corpus.write_jsonl(tmp_path / "data.jsonl", [text])
    progress = stopped(
        algorithm="fisher+gptq", calib_data=data, calib_size=count, seq_length=length
    )
    saved = fisher.parts(bytearray((progress / "fisher.bin").read_bytes()), source, count * length)
    expected = fisher.measure(source, torch.tensor(corpus.encode(text)).view(count, length))
    assert saved.keys() == expected.keys()
    for key, values in expected.items():
        assert relative_error(saved[key], values) < 0.15, key


def test_version_1_resumes(quantize, tmp_path):
    """The fixture is of this job, stopped after one of four blocks. It never changes."""
    job = {"qformat": "w4a16_nvfp4", "algorithm": "awq+local_hessian+gptq+fisher", "json": True}
    job |= {"calib_data": VERSION_1 / "text.jsonl", "calib_size": 4, "seq_length": 16}
    job |= {"target_bits": 6}
    shutil.copytree(VERSION_1 / "out.partial", tmp_path / "out.partial")
    resumed = quantize(VERSION_1 / "model", tmp_path / "out", **job).json
    unbroken = quantize(VERSION_1 / "model", tmp_path / "unbroken", **job).json
    assert resumed["resumed_blocks"] == 1
    assert resumed["kl"] == pytest.approx(unbroken["kl"], rel=0.2)
