"""Progress on a terminal, and elsewhere."""

import contextlib
import os
import pty
import re
import subprocess
import tty

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from reference import checkpoint, corpus


@pytest.fixture
def watch(pare, quantize_arguments, tiny, tmp_path):
    """Starts a long run, and returns its stderr up to a point where the pattern has appeared."""

    def run(ends, pattern):
        reader, writer = ends
        long = quantize_arguments(tiny, tmp_path / "out", calib_data=None, calib_size=50_000)
        environment = os.environ | {"TERM": "xterm"}
        child = subprocess.Popen(pare.words(*long), stderr=writer, env=environment)
        os.close(writer)
        seen = b""
        try:
            while not re.search(pattern, seen):
                chunk = os.read(reader, 4096)
                assert chunk, seen
                seen += chunk
        finally:
            child.kill()
            child.wait()
            os.close(reader)
        return seen

    return run


def test_a_terminal_gets_a_bar_that_redraws(watch):
    seen = watch(pty.openpty(), rb"(\r[^\r\n]*%[^\r\n]*){3}\r")
    latest = seen.split(b"\r")[-2]
    assert re.search(rb"\d.*/s", latest)
    assert re.search(rb"\d.* left", latest)


def test_a_pipe_gets_plain_lines(watch):
    seen = watch(os.pipe(), rb"\d%.*\n")
    assert not re.search(rb"[\r\x1b\x08]", seen)


def test_quiet_leaves_the_result_and_warnings(quantize, tiny, tmp_path):
    outcome = quantize(tiny, tmp_path / "out", quiet=True, json=True)
    assert outcome.json["kl"] > 0
    assert outcome.stderr == ""
    assert quantize(tiny, tmp_path / "short", quiet=True, calib_size=5000).warnings


def check_streaming(pare, model, **options):
    options |= {"prompt": "Once", "max_tokens": 200, "temperature": 2}
    ours, theirs = pty.openpty()
    tty.setraw(theirs)
    with subprocess.Popen(pare.words("generate", model, **options), stdout=theirs):
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):  # how a terminal tells that its writer has gone
            while piece := os.read(ours, 4096):
                shown += piece
    os.close(ours)
    text = pare.json("generate", model, **options)["completions"][0]["text"]
    assert shown.decode() == f"Once{text}\n"


@pytest.mark.parametrize("seed", range(4))
def test_streamed_text_is_the_whole_text(seed, pare, tiny):
    """A random model often splits a character between tokens."""
    check_streaming(pare, tiny, seed=seed)


def test_streaming_keeps_the_spaces_that_a_decoder_drops_at_the_start(pare, tiny, tmp_path):
    """Also after special tokens, which leave no text."""
    words = [*"▁Once", *(f"▁w{i}" for i in range(corpus.VOCABULARY - 5))]
    tokenizer = Tokenizer(models.BPE({word: i for i, word in enumerate(words)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    spaces = decoders.Replace("▁", " ")
    tokenizer.decoder = decoders.Sequence([spaces, decoders.Fuse(), decoders.Strip(" ", 1)])
    tokenizer.add_special_tokens(words[5::3])
    folder = checkpoint.copy(tiny, tmp_path)
    tokenizer.save(str(folder / "tokenizer.json"))
    check_streaming(pare, folder, ignore_eos=True)
