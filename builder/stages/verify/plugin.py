"""The pytest plugin that picks the checks, gives them fixtures, and runs them.

pytest runs one test at a time, so it only collects imagebuild's own checks, which run side by side.
It runs the user's checks after them.
"""

import inspect
import re
from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import Any, cast

import pytest
from testinfra.host import Host

from builder.errors import ImagebuildError, InputError, nearest, shown
from builder.formats.ray_service import read_ray_services
from builder.model.checks import CheckResult, Status, VerifyOptions
from builder.model.ignoring import parse_ignores
from builder.progress import track
from builder.stages.verify.deadline import Hang
from builder.stages.verify.definitions import Check, Note
from builder.stages.verify.findings import Verdict
from builder.stages.verify.host import SH
from builder.stages.verify.inspection import InspectedImage
from builder.stages.verify.node import Node
from builder.stages.verify.outcomes import Attempt, Outcomes, origin_in
from builder.stages.verify.pod import Crash
from builder.stages.verify.schedule import run_side_by_side
from builder.stages.verify.testbed import Testbed

_HOUSEKEEPING_SECONDS = 60
_MANIFEST = "manifest"


class Checks:
    def __init__(self, testbed: Testbed, options: VerifyOptions, slowdown: float, at_once: int) -> None:
        self.abort: BaseException | None = None
        """What ended the run early. pytest would swallow it, so the caller raises it."""
        self._testbed, self._options, self._slowdown, self._at_once = testbed, options, slowdown, at_once
        self._services = [service for path in options.manifests for service in read_ray_services(path)]
        self._outcomes = Outcomes(testbed, options.require, _HOUSEKEEPING_SECONDS * slowdown)
        self._checks: dict[pytest.Item, Check] = {}
        self._attempts: dict[pytest.Item, Attempt] = {}
        self._results: dict[str, CheckResult] = {}

    @property
    def results(self) -> list[CheckResult]:
        """In the checks' own order, whichever ended first."""
        return [self._results[check.id] for check in self._checks.values() if check.id in self._results]

    @pytest.fixture(scope="session")
    def testbed(self) -> Testbed:
        return self._testbed

    @pytest.fixture(scope="session")
    def image(self) -> InspectedImage:
        return self._testbed.image

    @pytest.fixture(scope="session")
    def host(self) -> Host:
        """The container in which the head runs."""
        return self._testbed.pod.host(SH)

    @pytest.fixture(scope="session")
    def node(self) -> Node:
        """The running head."""
        return self._testbed.head

    @pytest.fixture
    def note(self, request: pytest.FixtureRequest) -> Note:
        return self._attempts[request.node].note

    def pytest_configure(self, config: pytest.Config) -> None:
        config.addinivalue_line("markers", "check: one of imagebuild's own checks")

    def pytest_exception_interact(
        self, node: pytest.Item | pytest.Collector, call: pytest.CallInfo[None]
    ) -> None:
        if isinstance(node, pytest.Collector) and call.excinfo and not self.abort:
            self.abort = _import_error(node.path, call.excinfo.value)

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        try:
            if not self.abort:
                chosen = self._choose(session.items)
                self._inspect()
                self._run_ours([item for item in chosen if _is_ours(item)])
                self._run_users([item for item in chosen if not _is_ours(item)])
        except (Exception, KeyboardInterrupt) as error:
            self.abort = error
        return True

    def _choose(self, items: list[pytest.Item]) -> list[pytest.Item]:
        checks = {item: _check_of(item) for item in items}
        self._checks = dict(sorted(checks.items(), key=lambda pair: pair[1].position))
        known = {name for check in checks.values() for name in check.names}
        for asked in (*self._options.checks, *self._options.require):
            if asked not in known:
                raise InputError(f"there is no check {asked}", nearest(asked, known))
        asked_for = {*self._options.checks, *self._options.require}
        if _MANIFEST in asked_for and not self._services:
            raise InputError("the manifest check has no manifest", "Name a RayService with --manifest FILE.")
        wanted = asked_for if self._options.checks else known
        wanted = wanted | {_MANIFEST} if self._services else wanted - {_MANIFEST}
        return [item for item, check in self._checks.items() if wanted & check.names]

    def _inspect(self) -> None:
        with track(f"inspect {self._testbed.reference}"):
            try:
                with self._testbed.deadline.limit(_HOUSEKEEPING_SECONDS * self._slowdown):
                    _ = self._testbed.image
            except (Crash, Hang, AssertionError):  # testinfra asserts that its commands succeed.
                cause = f"the shell or the Python of {self._testbed.reference} does not answer"
                raise InputError(cause, "Check that `bash -c 'python -V'` works in the image.") from None

    def _run_ours(self, items: Sequence[pytest.Item]) -> None:
        by_id = {self._checks[item].id: cast(pytest.Function, item) for item in items}

        def run(check: Check) -> None:
            with track(f"check {check.id}"):
                self._results[check.id] = self._result_of(by_id[check.id])

        # The proxy has one log, and only the time tells which check a line belongs to.
        at_once = 1 if self._testbed.proxy_variables else self._at_once
        run_side_by_side([self._checks[item] for item in items], self._checks.values(), at_once, run)
        for item in items:
            if (check := self._checks[item]).starts_early and (reason := self._unmet(check.needs)):
                self._results[check.id] = self._outcomes.skipped(self._begin(item, []), reason)

    def _result_of(self, item: pytest.Function) -> CheckResult:
        attempt = self._begin(item, self._testbed.follow_nodes())
        call, seconds = self._testbed.deadline.call, self._seconds(attempt.check)
        names = inspect.signature(item.obj).parameters
        if reason := self._unmet(attempt.check.needs):
            return self._outcomes.skipped(attempt, reason)
        try:
            # As under pytest, the set-up has a time limit of its own.
            arguments = call(seconds, lambda: {name: self._argument(name, attempt) for name in names})
            call(seconds, lambda: item.obj(**arguments))
        except ImagebuildError:
            raise
        except pytest.skip.Exception as skip:
            return self._outcomes.skipped(attempt, str(skip))
        except (Exception, Hang) as error:
            return self._outcomes.failed(attempt, error)
        return self._outcomes.passed(attempt)

    def _argument(self, name: str, attempt: Attempt) -> Any:
        """What a parameter of one of imagebuild's own checks stands for."""
        testbed = self._testbed
        providers: dict[str, Callable[[], Any]] = {
            "testbed": lambda: testbed,
            "image": lambda: testbed.image,
            "node": lambda: testbed.head,
            "contents": lambda: testbed.contents,
            "services": lambda: self._services,
            "note": lambda: attempt.note,
            "verdict": lambda: self._verdict(attempt),
        }
        return providers[name]()

    def _verdict(self, attempt: Attempt) -> Verdict:
        check, target = attempt.check.id, self._testbed.target
        entries = [*(target.definition.spec.checks.ignore if target else ()), *self._options.ignore]
        ignores = [entry for entry in parse_ignores(entries) if entry.check == check]
        return Verdict(check, ignores, target, attempt.note)

    def _run_users(self, items: Sequence[pytest.Item]) -> None:
        for item, following in zip(items, [*items[1:], None], strict=False):
            with track(f"check {self._checks[item].id}"):
                self._attempts[item] = self._begin(item, self._testbed.nodes)
                item.ihook.pytest_runtest_protocol(item=item, nextitem=following)
            if self.abort:
                return

    def _begin(self, item: pytest.Item, nodes: list[Node]) -> Attempt:
        return Attempt(self._checks[item], item.path, nodes, len(self._testbed.captured()))

    def _seconds(self, check: Check) -> float:
        return self._options.timeout or check.seconds * self._slowdown

    def _unmet(self, needs: Sequence[str]) -> str | None:
        """The reason to skip a check that needs these."""
        for needed in needs:
            if needed in self._results and self._results[needed].status is Status.FAILED:
                return f"it builds on {needed}, which failed"
        return None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Function) -> Generator[None]:
        if "node" in item.fixturenames and (reason := self._unmet(["node"])):
            pytest.skip(reason)
        return (yield from self._with_time_limit(item))

    @pytest.hookimpl(wrapper=True)
    def _with_time_limit(self, item: pytest.Item) -> Generator[None]:
        with self._testbed.deadline.limit(self._seconds(self._checks[item])):
            return (yield)

    pytest_runtest_call = pytest_runtest_teardown = _with_time_limit

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        attempt, error = self._attempts[item], call.excinfo.value if call.excinfo else None
        earlier = self._results.get(attempt.check.id)
        if isinstance(error, ImagebuildError):
            self.abort = error
        elif (call.when == "call" or not report.passed) and not (earlier and earlier.status is Status.FAILED):
            if report.failed:
                result = self._outcomes.failed(attempt, error)
            elif report.skipped:
                result = self._outcomes.skipped(attempt, getattr(report, "wasxfail", None) or str(error))
            else:
                result = self._outcomes.passed(attempt)
            self._results[attempt.check.id] = result
        return report


def _is_ours(item: pytest.Item) -> bool:
    return item.get_closest_marker("check") is not None


def _check_of(item: pytest.Item) -> Check:
    mark = item.get_closest_marker("check")
    # The id of a user's check is its pytest node id, relative to its folder.
    return mark.args[0] if mark else Check(item.nodeid)


def _import_error(path: Path, error: BaseException) -> InputError:
    while isinstance(error, pytest.Collector.CollectError) and error.__cause__:
        error = error.__cause__
    message = error.msg if isinstance(error, SyntaxError) else re.sub(r"\s+", " ", str(error))
    remedy = f"Correct {shown(path)}. It runs on this machine, in imagebuild's Python; use the host fixture"
    cause = f"this check does not import: {type(error).__name__}: {message}"
    return InputError(cause, f"{remedy} to reach the image.", origin_in(path, error))
