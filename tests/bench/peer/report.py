"""A benchmark's results, as a table and as JSON."""

import os
import platform
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median


@dataclass
class Row:
    """`ratio` is ours over the peer's; with no peer, the goal applies to our own figure."""

    measure: str
    unit: str
    ours: float
    peer: float | None = None
    at_least: float | None = None
    at_most: float | None = None
    details: dict = field(default_factory=dict)
    runs: list[tuple[float, float]] = field(default_factory=list)
    """Ours and the peer's, for each run. The ratio is then the median of their ratios."""

    @property
    def ratios(self):
        return [ours / peer for ours, peer in self.runs]

    @property
    def ratio(self):
        if self.runs:
            return median(self.ratios)
        return None if self.peer is None else self.ours / self.peer

    @property
    def met(self):
        value = self.ours if self.peer is None else self.ratio
        if self.at_least is None and self.at_most is None:
            return None
        return value >= self.at_least if self.at_most is None else value <= self.at_most


def compared(measure, unit, ours, peer, **rest):
    """A row from runs in which the sides took turns."""
    return Row(measure, unit, median(ours), median(peer), runs=list(zip(ours, peer, strict=True)), **rest)


def machine():
    lines = Path("/proc/cpuinfo").read_text().splitlines() if Path("/proc/cpuinfo").exists() else []
    model = next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), "")
    return {"cores": os.cpu_count(), "cpu": model or platform.machine(), "python": platform.python_version()}


def as_json(rows):
    return {"machine": machine(), "rows": [asdict(r) | {"ratio": r.ratio, "met": r.met} for r in rows]}


def as_table(rows):
    lines = ["| Measure | Ebbtide | Peer | Ratio | Goal | Met |", "|---|--:|--:|--:|--:|---|"]
    for row in rows:
        goal = (
            ""
            if row.met is None
            else f"≥ {row.at_least:.3g}"
            if row.at_most is None
            else f"≤ {row.at_most:.3g}"
        )
        met = {None: "", True: "yes", False: "**no**"}[row.met]
        figures = " | ".join(map(_figure, (row.ours, row.peer, row.ratio)))
        if row.runs:
            figures += f" ({_figure(min(row.ratios))} to {_figure(max(row.ratios))})"
        lines.append(f"| {row.measure}, {row.unit} | {figures} | {goal} | {met} |")
    return "\n".join(lines)


def _figure(value):
    return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
