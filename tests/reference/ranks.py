"""Runs the command as the ranks of a job, under Open MPI's mpirun on this machine."""

import dataclasses
import os
from dataclasses import dataclass
from pathlib import Path

from reference.command import Command

# Whoever runs the tests, on however few cores, and over shared memory alone.
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
MPIRUN += ["--mca", "pml", "ob1", "--mca", "btl", "self,vader", "--mca", "mpi_yield_when_idle", "1"]
MPIRUN += ["--mca", "odls_base_sigkill_timeout", "0"]


@dataclass(frozen=True)
class Ranks(Command):
    count: int

    def words(self, *arguments, **options):
        return [*MPIRUN, "-n", str(self.count), *super().words(*arguments, **options)]


def on_ranks(train, count):
    """The same Trainer, on so many ranks."""
    return train if count == 1 else dataclasses.replace(train, pare=Ranks(train.pare.binary, count))


def signal_rank(launcher, rank, number):
    """`launcher` is the process of mpirun."""
    for task in Path(f"/proc/{launcher.pid}/task").iterdir():
        for child in (task / "children").read_text().split():
            variables = Path(f"/proc/{child}/environ").read_bytes().split(b"\0")
            if b"OMPI_COMM_WORLD_RANK=%d" % rank in variables:
                return os.kill(int(child), number)
    raise LookupError(f"no rank {rank}")
