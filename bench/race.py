"""Times pare and a peer in turns, and finds the peer's fastest setting."""

import itertools
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Setting = Mapping[str, Any]

# Noise can reorder settings that are this close to the leader, so the best few stay in the race.
MARGIN = 1.2
CONTENDERS = 3


@dataclass(frozen=True)
class Sample:
    seconds: float
    result: Any = None  # what the run computed, to check that both sides did the same work


@dataclass(frozen=True)
class Outcome:
    ours: dict[str, Sample]  # the best run of each of pare's entries
    peer: Sample  # the best run of the peer's best setting
    setting: str
    seconds: dict[str, list[float]]  # every run of both sides


def grid(**axes: Sequence[Any]) -> list[Setting]:
    """Every combination of the given values."""
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def shortlist(peer: Callable[..., Sample], settings: Sequence[Setting]) -> list[Setting]:
    """Try each setting once on a small job, for a peer too slow to run them all at full size."""
    seconds = {_label(s): _take(f"heat: {_label(s)}", peer, s).seconds for s in settings}
    return _contenders(settings, seconds)


def race(
    ours: Mapping[str, Callable[[], Sample]],
    peer: Callable[..., Sample],
    settings: Sequence[Setting],
    repeats: int,
) -> Outcome:
    """Alternate the sides, so that a noisy minute hits both. A setting is the peer's keywords."""
    our_runs: dict[str, list[Sample]] = {name: [] for name in ours}
    peer_runs: dict[str, list[Sample]] = {_label(setting): [] for setting in settings}
    for _ in range(repeats):
        for name, trial in ours.items():
            our_runs[name].append(_take(f"pare: {name}", trial, {}))
        for setting in settings:
            peer_runs[_label(setting)].append(_take(f"peer: {_label(setting)}", peer, setting))
        settings = _contenders(settings, {k: _best(v).seconds for k, v in peer_runs.items()})

    winner = _label(settings[0])
    return Outcome(
        ours={name: _best(runs) for name, runs in our_runs.items()},
        peer=_best(peer_runs[winner]),
        setting=winner,
        seconds={k: [run.seconds for run in runs] for k, runs in (our_runs | peer_runs).items()},
    )


def _take(name: str, trial: Callable[..., Sample], setting: Setting) -> Sample:
    time.sleep(0.2)  # the last trial's idle threads spin for a while before they sleep
    sample = trial(**setting)
    print(f"  {name}: {sample.seconds:.4g} s", file=sys.stderr)
    return sample


def _contenders(settings: Sequence[Setting], seconds: Mapping[str, float]) -> list[Setting]:
    """The settings that may yet prove fastest, the leader first."""
    ranked = sorted(settings, key=lambda setting: seconds[_label(setting)])
    limit = MARGIN * seconds[_label(ranked[0])]
    return [setting for setting in ranked[:CONTENDERS] if seconds[_label(setting)] <= limit]


def _best(runs: Sequence[Sample]) -> Sample:
    return min(runs, key=lambda run: run.seconds)


def _label(setting: Setting) -> str:
    return " ".join(f"{key}={value}" for key, value in setting.items())
