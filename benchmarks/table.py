"""The raw figures, which are saved as they come, and the table of their medians."""

import json
import sys
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median
from typing import Literal

from builder.adapters.files import write_file

Side = Literal["imagebuild", "baseline"]


@dataclass(frozen=True)
class Machine:
    cores: int
    docker: str
    driver: str


@dataclass(frozen=True)
class Row:
    title: str
    unit: Literal["s", "MB"]
    ratio: float | None = None
    """The most that imagebuild's figure may be, over the baseline's."""
    under: float | None = None
    """A bound on the figure itself."""
    ratio_on: Mapping[str, float] = field(default_factory=dict)
    """What replaces `ratio` on some storage drivers."""


@dataclass(frozen=True)
class Figure:
    row: str
    side: Side
    value: float
    at_least: bool = False
    """A time limit stopped it."""


class Figures:
    """A row's first new figure replaces those that an earlier command saved for the same storage driver."""

    def __init__(self, folder: Path, suite: str, machine: Machine, rows: Mapping[str, Row]) -> None:
        self._path = folder / f"benchmark-{suite}-{machine.driver}.json"
        self._machine, self._rows = machine, rows
        saved = json.loads(self._path.read_text())["figures"] if self._path.exists() else []
        self._figures = [Figure(**each) for each in saved]
        self._begun: set[str] = set()

    def add(self, row: str, side: Side, value: float, *, at_least: bool = False) -> None:
        unit = self._rows[row].unit
        if row not in self._begun:
            self._begun.add(row)
            self._figures = [figure for figure in self._figures if figure.row != row]
        self._figures.append(Figure(row, side, value, at_least))
        saved = {"machine": asdict(self._machine), "figures": [asdict(figure) for figure in self._figures]}
        write_file(self._path, json.dumps(saved, indent=1))
        print(f"{row}, {side}: {_amount(value, unit, at_least)}", file=sys.stderr)

    def table(self) -> str:
        machine = self._machine
        lines = [["", "imagebuild", "baseline", "ratio", "target", "runs"], ["---"] * 6]
        for name, row in self._rows.items():
            figures = [figure for figure in self._figures if figure.row == name]
            if ours := [figure for figure in figures if figure.side == "imagebuild"]:
                theirs = [figure for figure in figures if figure.side == "baseline"]
                lines.append(_cells(row, machine.driver, ours, theirs))
        title = f"{machine.cores} cores, Docker {machine.docker} on {machine.driver}:"
        return "\n".join([title, "", *(f"| {' | '.join(cells)} |" for cells in lines)])


def saved_tables(folder: Path, suite: str, rows: Mapping[str, Row]) -> str:
    """One table for each storage driver."""
    paths = sorted(folder.glob(f"benchmark-{suite}-*.json"))
    machines = [Machine(**json.loads(path.read_text())["machine"]) for path in paths]
    return "\n\n".join(Figures(folder, suite, machine, rows).table() for machine in machines)


def _cells(row: Row, driver: str, ours: list[Figure], theirs: list[Figure]) -> list[str]:
    mine = median(figure.value for figure in ours)
    baseline = ratio_text = ""
    targets = []
    if theirs:
        other, at_least = median(figure.value for figure in theirs), any(each.at_least for each in theirs)
        baseline = _amount(other, row.unit, at_least)
        ratio_text = f"{'at most ' * at_least}{mine / other:.3f} ×"
        if ratio := row.ratio_on.get(driver, row.ratio):
            verdict = "met" if mine / other <= ratio else "not shown" if at_least else "missed"
            targets.append(f"{ratio:g} ×: {verdict}")
    if row.under:
        targets.append(f"under {row.under:g} {row.unit}: {'met' if mine < row.under else 'missed'}")
    runs = min(len(ours), len(theirs or ours))
    return [row.title, _amount(mine, row.unit), baseline, ratio_text, "; ".join(targets), str(runs)]


def _amount(value: float, unit: str, at_least: bool = False) -> str:
    # Sizes do not vary between runs, so their last digit means something.
    decimals = 2 if value < 10 else 1 if value < 100 or unit == "MB" else 0
    return f"{'at least ' * at_least}{value:.{decimals}f} {unit}"
