"""One run of the chosen parts, in an order that lets rows share their builds."""

import tempfile
from collections.abc import Iterator, Mapping, Set
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks import baseline, node, ours
from benchmarks.measuring import BenchmarkError, Pushed
from benchmarks.table import Figures, Side
from benchmarks.workload import Variant, Workload
from builder.model.oci import Layer
from tests.servers import running_registry

MB = 1e6
WITH_DOCKERFILE = {"cold", "based", "change", "loaded", "first-task"}
"""The parts that need the baseline's cold build, and so give the cold row too."""
WITH_RELEASE = {"release", "verify"}


@dataclass(frozen=True)
class Pusher:
    """One side, and a registry of its own that starts empty."""

    side: ours.Ours | baseline.Baseline
    registry: str
    storage: Path

    def push(self, variant: Variant, name: str = "ray") -> tuple[float, Pushed]:
        self.side.take(variant)
        repository = f"{self.registry}/{name}"
        return self.side.build_and_push(repository), Pushed.read(repository)


@dataclass(frozen=True)
class Benchmark:
    workload: Workload
    figures: Figures
    scratch: Path

    def builds(self, parts: Set[str]) -> None:
        """Each side builds from cold, and then with what that left in its caches."""
        compared = bool(parts & WITH_DOCKERFILE)
        with self._ours() as mine, self._pusher(mine) as to_mine:
            cold, whole = to_mine.push(self.workload.plain)
            base = mine.base()
            if compared:
                self._cold_then_changed("imagebuild", to_mine, cold, whole, parts)
            if "loaded" in parts:
                mine.forget_change()
                mine.take(self.workload.plain)
                self.figures.add("loaded", "imagebuild", cold + mine.build_and_load())
                self.figures.add("unchanged", "imagebuild", mine.build_and_load())
            if "app" in parts:
                self._edit_on_fresh_runner(to_mine)
            if parts & {"slim", "first-task"}:
                slim = to_mine.push(self.workload.slim, "slim")[1]
                self.figures.add("slim", "imagebuild", slim.size / MB)
            if "first-task" in parts:
                mine.take(self.workload.slim)
                mine.build_and_push(f"{to_mine.registry}/zstd", "--compression", "zstd")
            self.figures.add("memory", "imagebuild", mine.peaks.own / MB)
            self.figures.add("memory-total", "imagebuild", mine.peaks.total / MB)
            mine.leave_engine()
            if "based" in parts:
                with self._ours() as again, self._pusher(again) as to_again:
                    again.take_base(base)
                    self.figures.add("based", "imagebuild", to_again.push(self.workload.plain)[0])
            if not compared:
                return
            with self._baseline(base) as theirs, self._pusher(theirs) as to_theirs:
                cold, expert = to_theirs.push(self.workload.plain)
                self._cold_then_changed("baseline", to_theirs, cold, expert, parts)
                for row in {"based", "loaded"} & parts:
                    self.figures.add(row, "baseline", cold)
                if parts & {"slim", "first-task"}:
                    self.figures.add("slim", "baseline", expert.size / MB)
                if "first-task" in parts:
                    self._first_tasks(to_mine, to_theirs, whole, expert)

    def against_release(self, parts: Set[str], release: Path) -> None:
        """The same commands on the same spec and lock, with this code and then with the release's."""
        codes: dict[Side, Path | None] = {"imagebuild": None, "baseline": release}
        for name, code in codes.items():
            with self._ours(code) as side:
                side.take(self.workload.baked)
                self.figures.add("release", name, side.build())
                if "verify" in parts:
                    side.build_and_load()
                    self.figures.add("verify", name, side.verify())

    def baked_size(self) -> None:
        with self._ours() as mine, self._pusher(mine) as to_mine:
            self.figures.add("baked", "imagebuild", to_mine.push(self.workload.baked)[1].size / MB)
            with self._baseline(mine.base()) as theirs, self._pusher(theirs) as to_theirs:
                self.figures.add("baked", "baseline", to_theirs.push(self.workload.baked)[1].size / MB)

    def locks(self, limit: float) -> None:
        with self._folder() as folder:
            self.figures.add("lock", "imagebuild", ours.Ours(folder / "ours").lock(self.workload.plain))
            seconds, stopped = baseline.lock(self.workload.plain, folder / "baseline", limit)
            self.figures.add("lock", "baseline", seconds, at_least=stopped)

    def _cold_then_changed(
        self, name: Side, pusher: Pusher, cold: float, first: Pushed, parts: Set[str]
    ) -> None:
        self.figures.add("cold", name, cold)
        self.figures.add("size", name, first.size / MB)
        if "change" in parts:
            seconds, second = pusher.push(self.workload.changed)
            self.figures.add("change", name, seconds)
            self.figures.add("new", name, second.new_since(first) / MB)
            self.figures.add("pulled", name, second.pulled_over(first) / MB)

    def _edit_on_fresh_runner(self, pusher: Pusher) -> None:
        before = pusher.push(self.workload.with_app, "app")[1]
        with self._ours() as fresh:
            seconds = fresh.edit_and_push(self.workload.with_app, repository := f"{pusher.registry}/app")
        if Pushed.read(repository).layers == before.layers:
            raise BenchmarkError("the edit of the app changed no layer of the pushed image")
        self.figures.add("app", "imagebuild", seconds)

    def _first_tasks(self, mine: Pusher, theirs: Pusher, whole: Pushed, expert: Pushed) -> None:
        """The images named `ray` go by digest, because a small change may have moved their tags."""
        images = {
            "first-task": "slim:latest",
            "first-task-zstd": "zstd:latest",
            "first-task-whole": f"ray@{whole.digest}",
        }
        self._first_task("baseline", theirs, f"ray@{expert.digest}", *images)
        for row, image in images.items():
            self._first_task("imagebuild", mine, image, row)

    def _first_task(self, name: Side, pusher: Pusher, image: str, *rows: str) -> None:
        with self._folder() as folder:
            took = node.first_task(pusher.storage, image, folder)
        for row in rows:
            self.figures.add(row, name, took.pull + took.start)
        if "first-task" in rows:
            self.figures.add("first-pull", name, took.pull)

    @contextmanager
    def _pusher(self, side: ours.Ours | baseline.Baseline) -> Iterator[Pusher]:
        with self._folder() as folder, running_registry(folder) as registry:
            yield Pusher(side, registry, folder / "storage")

    @contextmanager
    def _ours(self, code: Path | None = None) -> Iterator[ours.Ours]:
        with self._folder() as folder, ours.cold(folder, code) as side:
            yield side

    @contextmanager
    def _baseline(self, base: Mapping[Layer, Path]) -> Iterator[baseline.Baseline]:
        with self._folder() as folder, baseline.cold(folder) as side:
            side.take_base(list(base.values()))
            yield side

    @contextmanager
    def _folder(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            yield Path(folder)
