"""What a step runs in. No step knows whether that is an engine's container or a folder on this machine."""

from collections.abc import Sequence
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, ExitStack, closing
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Protocol

from builder.adapters.rootfs.container import Route
from builder.adapters.routes import choose_route, engine_of
from builder.model.oci import Layer
from builder.model.platform import Platform
from builder.once import Once
from builder.project import Project
from builder.stages.build.container import BuildContainer
from builder.stages.build.engine_runner import EngineRunner
from builder.stages.build.local_runner import LocalRunner

if TYPE_CHECKING:
    from builder.adapters.engine import Engine


class Runner(Protocol):
    def open(
        self, layers: Sequence[Layer], *volumes: str, network: bool = False, keep: bool = False
    ) -> AbstractContextManager[BuildContainer]:
        """Start a container of the layers. The `volumes` and `keep` only make an engine quicker."""

    def close(self) -> None:
        """End every container, and with them the threads that wait on one."""


class Runners:
    """One build's runners. Each is chosen when a step first needs it, so many builds need none."""

    def __init__(self, project: Project, platform: Platform, scratch: Path, *, will_load: bool) -> None:
        self._project, self._platform, self._scratch, self._will_load = project, platform, scratch, will_load
        self._once, self._lock = Once(), Lock()
        self._started: dict[object, Runner] | None = {}

    def quickest(self) -> Runner:
        return self._runner(self._once("route", lambda: choose_route(self._project.settings, self._platform)))

    def for_whole_image(self) -> Runner:
        """An engine that gets the image unpacks its layers anyway, and still has them at the next build."""
        engine = self._loading_engine()
        if engine and self._once("emulation", lambda: engine.can_run(self._platform)):
            return self._runner(engine)
        return self.quickest()

    def send_ahead(self, layers: Sequence[Layer]) -> None:
        """An engine unpacks on one core, so it can start on the lowest layers while the rest are built."""
        if (engine := self._loading_engine()) and isinstance(runner := self._runner(engine), EngineRunner):
            runner.keep(layers)

    def close(self) -> None:
        with self._lock:
            started, self._started = self._started or {}, None
        with ExitStack() as runners:
            for runner in started.values():
                runners.enter_context(closing(runner))

    def _loading_engine(self) -> "Engine | None":
        return self._once("engine", lambda: engine_of(self._project.settings)) if self._will_load else None

    def _runner(self, route: "Route | Engine") -> Runner:
        with self._lock:
            if self._started is None:
                raise CancelledError
            if route not in self._started:
                cache = self._project.cache
                self._started[route] = (
                    LocalRunner(route, cache, self._scratch)
                    if isinstance(route, Route)
                    else EngineRunner(route, cache, self._platform, self._scratch)
                )
            return self._started[route]
