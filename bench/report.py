"""The results, as a table and as JSON."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from bench import machine
from bench.context import MODEL


@dataclass(frozen=True)
class Row:
    """pare's figure beside the one it is judged against. The target bounds their ratio."""

    name: str
    unit: str
    pare: float
    peer: float
    against: str  # the peer, its version and its setting
    at_least: float | None = None
    at_most: float | None = None
    details: Mapping[str, Any] = field(default_factory=dict)  # for the JSON only

    @property
    def ratio(self) -> float:
        return self.pare / self.peer

    @property
    def met(self) -> bool | None:
        """None for a row that has no target."""
        if self.at_least is not None:
            return self.ratio >= self.at_least
        if self.at_most is not None:
            return self.ratio <= self.at_most
        return None


def conditions(isa: str, threads: int, repeats: int) -> dict[str, Any]:
    return {
        "model": MODEL,
        "processor": machine.processor(),
        "isa": isa,
        "bf16": machine.has_bf16(isa),
        "threads": threads,
        "repeats": repeats,
        "torch": version("torch"),
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
    }


def write_json(path: Path, conditions: Mapping[str, Any], rows: Sequence[Row]) -> None:
    records = [asdict(row) | {"ratio": row.ratio, "met": row.met} for row in rows]
    path.write_text(json.dumps({**conditions, "rows": records}, indent=2) + "\n")


def table(conditions: Mapping[str, Any], rows: Sequence[Row]) -> str:
    header = ["", "pare", "peer", "unit", "ratio", "target", "met", "against"]
    alignments = "<>><>><<"
    grid = [header, *map(_cells, rows)]
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    layout = "  ".join(f"{{:{a}{w}}}" for a, w in zip(alignments, widths, strict=True))
    preamble = [f"{key:<10} {value}" for key, value in conditions.items()]
    return "\n".join([*preamble, "", *(layout.format(*cells).rstrip() for cells in grid)])


def _cells(row: Row) -> list[str]:
    target = ""
    if row.at_least is not None:
        target = f">= {row.at_least:g}x"
    elif row.at_most is not None:
        target = f"<= {row.at_most:g}x"
    verdict = {True: "yes", False: "NO", None: ""}[row.met]
    figures = [f"{x:,.0f}" if x >= 100 else f"{x:.3g}" for x in (row.pare, row.peer)]
    return [row.name, *figures, row.unit, f"{row.ratio:.2f}x", target, verdict, row.against]
