"""What is measured, in what order, and against which targets."""

import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks import baseline, ours
from benchmarks.measuring import Pushed
from benchmarks.table import Figures, Row, Side
from benchmarks.workload import Variant, Workload
from tests.servers import running_registry

MB = 1e6


@dataclass(frozen=True)
class Suite:
    image: str
    parts: tuple[str, ...]
    """What `--only` picks from. Each gives one or more rows."""
    rows: Mapping[str, Row]


_BASED = Row("cold build and push, Debian base ready on both sides", "s", 0.7)
_COLD = Row("cold build and push, imagebuild also assembling the base", "s", 0.7)
_LOADED = Row("that, and loading the image into Docker", "s")
_CHANGE = "one small package changed: build and push"
_NEW, _PULLED = "the same change: new blobs", "the same change: what Docker pulls"
_MEMORY = Row("imagebuild's peak memory", "MB", under=400)

SUITES = {
    "serve": Suite(
        "ray-serve",
        ("cold", "based", "change", "loaded", "baked", "lock"),
        {
            "based": _BASED,
            "cold": _COLD,
            "loaded": _LOADED,
            "change": Row(_CHANGE, "s", 0.25),
            "new": Row(_NEW, "MB", 0.05),
            "pulled": Row(_PULLED, "MB", 0.25),
            "size": Row("compressed size", "MB"),
            "baked": Row("compressed size with one baked env", "MB", 0.8),
            "unchanged": Row("`build` with nothing changed", "s", under=1),
            "lock": Row("`lock`, against pip-compile and conda-lock", "s", 0.05),
            "memory": _MEMORY,
        },
    ),
    "torch": Suite(
        "ray-torch-cuda",
        ("cold", "based", "change", "loaded"),
        {
            "based": _BASED,
            "cold": _COLD,
            "loaded": _LOADED,
            "change": Row(_CHANGE, "s", 0.1),
            "new": Row(_NEW, "MB"),
            "pulled": Row(_PULLED, "MB"),
            "size": Row("compressed size", "MB"),
            "unchanged": Row("`build` with nothing changed", "s", under=1),
            "memory": _MEMORY,
        },
    ),
}


@dataclass(frozen=True)
class Benchmark:
    workload: Workload
    figures: Figures
    scratch: Path

    def builds(self, parts: Collection[str]) -> None:
        """One run of each side: from cold, and then with what that left in its caches."""
        plain, changed = self.workload.plain, self.workload.changed if "change" in parts else None
        with self._sides() as (mine, theirs):
            cold = self._cold_then_changed("imagebuild", mine, plain, changed)
            if "loaded" in parts:
                mine.forget_change()
                mine.take(plain)
                self.figures.add("loaded", "imagebuild", cold + mine.build_and_load())
                self.figures.add("unchanged", "imagebuild", mine.build_and_load())
            self.figures.add("memory", "imagebuild", mine.peak_bytes / MB)
            mine.leave_engine()
            if "based" in parts:
                with self._folder() as folder, ours.cold(folder) as again, self._pushing(again) as push:
                    again.take_base(mine.base())
                    self.figures.add("based", "imagebuild", push(plain)[0])
            theirs.take_base(list(mine.base().values()))
            cold = self._cold_then_changed("baseline", theirs, plain, changed)
            for row in {"based", "loaded"} & set(parts):
                self.figures.add(row, "baseline", cold)

    def baked_size(self) -> None:
        with self._sides() as (mine, theirs):
            with self._pushing(mine) as push:
                self.figures.add("baked", "imagebuild", push(self.workload.baked)[1].size / MB)
            theirs.take_base(list(mine.base().values()))
            with self._pushing(theirs) as push:
                self.figures.add("baked", "baseline", push(self.workload.baked)[1].size / MB)

    def locks(self, limit: float) -> None:
        with self._folder() as folder:
            self.figures.add("lock", "imagebuild", ours.Ours(folder / "ours").lock(self.workload.plain))
            seconds, stopped = baseline.lock(self.workload.plain, folder / "baseline", limit)
            self.figures.add("lock", "baseline", seconds, at_least=stopped)

    def _cold_then_changed(
        self, name: Side, side: ours.Ours | baseline.Baseline, plain: Variant, changed: Variant | None
    ) -> float:
        with self._pushing(side) as push:
            cold, first = push(plain)
            self.figures.add("cold", name, cold)
            self.figures.add("size", name, first.size / MB)
            if changed:
                seconds, second = push(changed)
                self.figures.add("change", name, seconds)
                self.figures.add("new", name, second.new_since(first) / MB)
                self.figures.add("pulled", name, second.pulled_over(first) / MB)
        return cold

    @contextmanager
    def _pushing(
        self, side: ours.Ours | baseline.Baseline
    ) -> Iterator[Callable[[Variant], tuple[float, Pushed]]]:
        """Builds and pushes go to one registry, which starts empty."""
        with self._folder() as folder, running_registry(folder) as registry:

            def push(variant: Variant) -> tuple[float, Pushed]:
                side.take(variant)
                return side.build_and_push(f"{registry}/ray"), Pushed.read(f"{registry}/ray")

            yield push

    @contextmanager
    def _sides(self) -> Iterator[tuple[ours.Ours, baseline.Baseline]]:
        with (
            self._folder() as folder,
            ours.cold(folder / "ours") as mine,
            baseline.cold(folder / "baseline") as theirs,
        ):
            yield mine, theirs

    @contextmanager
    def _folder(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            yield Path(folder)
