"""An output appears whole or not at all, and inputs are never touched."""

import resource
import signal
import subprocess
import time

import pytest

from reference import checkpoint
from reference.command import DEADLINE


@pytest.fixture(params=["quantize", "export"])
def write(request, pare, quantize_arguments):
    def run(model, output, **options):
        arguments = ["export", model, "-o", output, "--to", "dense"]
        if request.param == "quantize":
            arguments = quantize_arguments(model, output)
        return pare.run(*arguments, **options)

    return run


@pytest.fixture
def earlier(quantized, tmp_path):
    """The output of an earlier run."""
    return checkpoint.copy(quantized("fp8"), tmp_path, "out")


@pytest.mark.parametrize("way", ["itself", "a detour", "a link", "its parent"])
def test_an_output_that_is_the_input(way, write, tiny, tmp_path):
    source = checkpoint.copy(tiny, tmp_path / "models")
    (tmp_path / "link").symlink_to(source)
    output = {
        "itself": source,
        "a detour": f"{source}/../{source.name}/",
        "a link": tmp_path / "link",
        "its parent": source.parent,
    }[way]
    write(source, output, overwrite=True).refused()
    assert checkpoint.contents(source) == checkpoint.contents(tiny)


def test_an_output_that_the_input_links_into(write, earlier, tmp_path):
    before, source = checkpoint.contents(earlier), tmp_path / "links"
    source.mkdir()
    for path in earlier.iterdir():
        (source / path.name).symlink_to(path)
    write(source, earlier, overwrite=True).refused()
    assert checkpoint.contents(earlier) == before


def test_an_output_that_holds_the_data(quantize, tiny, documents, earlier):
    data = earlier / "data.jsonl"
    data.write_bytes(documents.read_bytes())
    quantize(tiny, earlier, calib_data=data, overwrite=True).refused()
    assert data.exists()


def test_replacing_needs_permission(write, tiny, earlier):
    before = checkpoint.contents(earlier)
    write(tiny, earlier).refused("--overwrite")
    assert checkpoint.contents(earlier) == before


def test_replacing_leaves_no_stale_shards(write, tiny, earlier, tmp_path):
    checkpoint.shard(earlier, [f"model-0000{i}-of-00002.safetensors" for i in (1, 2)])
    write(tiny, earlier, overwrite=True).succeeded()
    write(tiny, tmp_path / "fresh").succeeded()
    assert checkpoint.contents(earlier) == checkpoint.contents(tmp_path / "fresh")
    assert {path.name for path in tmp_path.iterdir()} == {"out", "fresh"}


def test_a_write_that_fails(write, tiny, earlier, tmp_path):
    def fill_the_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))

    before = checkpoint.contents(earlier)
    write(tiny, earlier, overwrite=True, prepare=fill_the_disk).failed()
    assert checkpoint.contents(earlier) == before
    assert {path.name for path in tmp_path.iterdir()} <= {"out", "out.partial"}


def test_names_stay_text(write, pare, tiny, tmp_path):
    source = checkpoint.copy(tiny, tmp_path, 'my "model" $HOME %s é')
    write(source, tmp_path / "a b; %n*").succeeded()
    assert pare.json("inspect", tmp_path / "a b; %n*")["layers"] == 2


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=repr)
def test_a_run_that_is_stopped(ending, pare, quantize, quantize_arguments, tiny, earlier, tmp_path):
    before = checkpoint.contents(earlier)
    endless = quantize_arguments(tiny, earlier, calib_data=None, calib_size=50_000, overwrite=True)
    with subprocess.Popen(pare.words(*endless), stdout=subprocess.PIPE) as child:
        try:
            while child.poll() is None and list(tmp_path.iterdir()) == [earlier]:
                time.sleep(0.01)  # until it has begun its output
            child.send_signal(ending)
            assert child.wait(DEADLINE) in (1, -ending, 128 + ending)
            assert child.stdout.read() == b""
        finally:
            child.kill()

    assert checkpoint.contents(earlier) == before
    if ending == signal.SIGKILL:
        quantize(tiny, earlier, overwrite=True).succeeded()
    assert list(tmp_path.iterdir()) == [earlier]
