"""The raw figures, which are saved as they come, and the table of their medians."""

import json
import sys
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median
from typing import Literal

from builder.adapters.files import write_file

Side = Literal["imagebuild", "baseline"]


@dataclass(frozen=True)
class Row:
    title: str
    unit: Literal["s", "MB"]
    ratio: float | None = None
    """The most that imagebuild's figure may be, over the baseline's."""
    under: float | None = None
    """Or a bound on the figure itself."""


@dataclass(frozen=True)
class Figure:
    row: str
    side: Side
    value: float
    at_least: bool = False
    """A time limit stopped it."""


class Figures:
    """A row's first new figure replaces those that an earlier command saved; other rows keep theirs."""

    def __init__(self, path: Path, rows: Mapping[str, Row]) -> None:
        self._path, self._rows = path, rows
        self._figures = [Figure(**each) for each in json.loads(path.read_text())] if path.exists() else []
        self._begun: set[str] = set()

    def add(self, row: str, side: Side, value: float, *, at_least: bool = False) -> None:
        if row not in self._rows:
            return
        if row not in self._begun:
            self._begun.add(row)
            self._figures = [figure for figure in self._figures if figure.row != row]
        self._figures.append(Figure(row, side, value, at_least))
        write_file(self._path, json.dumps([asdict(figure) for figure in self._figures], indent=1))
        print(f"{row}, {side}: {_amount(value, self._rows[row].unit, at_least)}", file=sys.stderr)

    def table(self) -> str:
        lines = [["", "imagebuild", "baseline", "ratio", "target", "runs"], ["---"] * 6]
        for name, row in self._rows.items():
            figures = [figure for figure in self._figures if figure.row == name]
            if ours := [figure for figure in figures if figure.side == "imagebuild"]:
                lines.append(_cells(row, ours, [figure for figure in figures if figure.side == "baseline"]))
        return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _cells(row: Row, ours: list[Figure], theirs: list[Figure]) -> list[str]:
    mine = median(figure.value for figure in ours)
    baseline = ratio_text = target = ""
    if row.under:
        target = f"under {row.under:g} {row.unit}: {'met' if mine < row.under else 'missed'}"
    if theirs:
        other, at_least = median(figure.value for figure in theirs), any(each.at_least for each in theirs)
        baseline = _amount(other, row.unit, at_least)
        ratio_text = f"{'at most ' * at_least}{mine / other:.3f} ×"
        if row.ratio:
            verdict = "met" if mine / other <= row.ratio else "not shown" if at_least else "missed"
            target = f"{row.ratio:g} ×: {verdict}"
    runs = min(len(ours), len(theirs or ours))
    return [row.title, _amount(mine, row.unit), baseline, ratio_text, target, str(runs)]


def _amount(value: float, unit: str, at_least: bool = False) -> str:
    return f"{'at least ' * at_least}{value:.{2 if value < 10 else 1 if value < 100 else 0}f} {unit}"
