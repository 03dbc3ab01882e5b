"""Runs the programs under measurement."""

import re
import shlex
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryFile

from bench.errors import BenchError

Command = Sequence[str | int | Path]


def run(command: Command) -> str:
    """Return what the command printed. Its diagnostics show only if it fails."""
    words = [str(word) for word in command]
    try:
        done = subprocess.run(words, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise BenchError(f"cannot run {words[0]}: {error.strerror}") from error
    _check(words, done.returncode, done.stderr)
    return done.stdout


def peak_anonymous_bytes(command: Command) -> int:
    """Run the command and return its highest RssAnon, which leaves out mapped files.

    Linux keeps no high-water mark for it, so it is sampled: do not time such a run.
    """
    words = [str(word) for word in command]
    peak_kib = 0
    with TemporaryFile("w+", errors="replace") as log:
        with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=log) as child:
            status = Path(f"/proc/{child.pid}/status")
            while child.poll() is None:
                if found := re.search(r"RssAnon:\s*(\d+)", status.read_text()):
                    peak_kib = max(peak_kib, int(found[1]))
                time.sleep(0.002)
        log.seek(0)
        _check(words, child.returncode, log.read())
    return peak_kib * 1024


def _check(words: list[str], status: int, diagnostics: str) -> None:
    if status != 0:
        summary = f"`{shlex.join(words)}` ended with status {status}"
        raise BenchError("\n  ".join([summary, *diagnostics.splitlines()[-10:]]))
