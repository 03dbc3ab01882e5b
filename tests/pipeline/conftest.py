import json
import os
import subprocess
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from reference.command import DEADLINE, Command, Outcome


@dataclass(frozen=True)
class Workshop:
    """A working folder with the recipe job.yaml, which runs in runs/job."""

    pare: Command
    home: Path

    @property
    def folder(self):
        return self.home / "runs" / "job"

    def write(self, tasks):
        """`tasks` goes under the key pipeline, so its first line is the file's second."""
        body = textwrap.indent(textwrap.dedent(tasks).strip("\n"), "  ")
        (self.home / "job.yaml").write_text(f"pipeline:\n{body}\n")
        return self

    def script(self, name, body):
        path = self.home / name
        path.parent.mkdir(exist_ok=True)
        path.write_text("#!/bin/sh\n" + textwrap.dedent(body))
        path.chmod(0o755)
        return path

    def start(self, *words, recipe="job.yaml", environment=None, **pipes):
        return subprocess.Popen(
            self.pare.words("run", recipe, *words),
            cwd=self.home,
            env=os.environ | {"HF_HUB_OFFLINE": "1"} | (environment or {}),
            encoding="utf-8",
            errors="replace",
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | pipes,
        )

    def run(self, *words, **keywords):
        process = self.start(*words, **keywords)
        stdout, stderr = process.communicate(timeout=DEADLINE)
        return Outcome(process.returncode, stdout, stderr)

    def stages(self, *words, status=0, **keywords):
        outcome = self.run(*words, "--json", **keywords)
        assert outcome.status == status, outcome.stderr
        return {stage["name"]: stage for stage in json.loads(outcome.stdout)["stages"]}

    def states(self, *words, **keywords):
        return " ".join(stage["state"] for stage in self.stages(*words, **keywords).values())

    def wait_for(self, pattern, process):
        while not any(self.home.glob(pattern)):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.002)


@pytest.fixture
def shop(pare, tmp_path):
    return Workshop(pare, tmp_path.resolve())
