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


def run_noting(command: Command, note: str) -> tuple[str, list[float]]:
    """Like `run`, with the time of each line of diagnostics that begins with the pattern."""
    words = [str(word) for word in command]
    lines, times = [], []
    with TemporaryFile("w+", errors="replace") as output:
        with subprocess.Popen(words, stdout=output, stderr=subprocess.PIPE, text=True) as child:
            for line in child.stderr or ():
                lines.append(line)
                if re.match(note, line):
                    times.append(time.perf_counter())
        _check(words, child.returncode, "".join(lines))
        output.seek(0)
        return output.read(), times


def peak_anonymous_bytes(command: Command, *, of_children: bool = False) -> int:
    """Run the command and return its highest RssAnon, which leaves out mapped files.

    With `of_children`, it is the highest of any one process that the command starts.

    Linux keeps no high-water mark for it, so it is sampled: do not time such a run.
    """
    words = [str(word) for word in command]
    peak_kib = 0
    with TemporaryFile("w+", errors="replace") as log:
        with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=log) as child:
            children = Path(f"/proc/{child.pid}/task/{child.pid}/children")
            while child.poll() is None:
                for pid in children.read_text().split() if of_children else [str(child.pid)]:
                    peak_kib = max(peak_kib, _anonymous_kib(pid))
                time.sleep(0.002)
        log.seek(0)
        _check(words, child.returncode, log.read())
    return peak_kib * 1024


def _anonymous_kib(pid: str) -> int:
    try:
        found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    except (FileNotFoundError, ProcessLookupError):  # it has just ended
        return 0
    return int(found[1]) if found else 0


def _check(words: list[str], status: int, diagnostics: str) -> None:
    if status != 0:
        summary = f"`{shlex.join(words)}` ended with status {status}"
        raise BenchError("\n  ".join([summary, *diagnostics.splitlines()[-10:]]))
