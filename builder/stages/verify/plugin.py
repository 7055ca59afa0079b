"""The pytest plugin that picks and orders checks, gives them fixtures, and turns outcomes into results."""

import re
import time
import traceback
from collections.abc import Generator
from dataclasses import replace
from pathlib import Path

import pytest
from testinfra.host import Host

from builder.adapters.process import redact
from builder.errors import ImagebuildError, InputError, Origin, nearest, shown
from builder.formats.ray_service import RayService, read_ray_services
from builder.model.checks import CheckResult, Status, VerifyOptions
from builder.model.ignoring import parse_ignores
from builder.model.package_files import CODE
from builder.progress import track
from builder.stages.verify.contents import EnvContents
from builder.stages.verify.deadline import Hang
from builder.stages.verify.definitions import Check, Failure, Note
from builder.stages.verify.diagnosis import diagnose
from builder.stages.verify.findings import Verdict
from builder.stages.verify.host import SH
from builder.stages.verify.inspection import InspectedImage
from builder.stages.verify.node import Node
from builder.stages.verify.pod import Crash
from builder.stages.verify.testbed import Testbed
from builder.stages.verify.tracebacks import plain

_HOUSEKEEPING_SECONDS = 60
_MANIFEST = "manifest"


class Checks:
    def __init__(self, testbed: Testbed, options: VerifyOptions, slowdown: float) -> None:
        self.results: dict[str, CheckResult] = {}
        self.abort: BaseException | None = None
        """What ended the run early. pytest would swallow it, so the caller raises it."""
        self._testbed, self._options, self._slowdown = testbed, options, slowdown
        self._services = [service for path in options.manifests for service in read_ray_services(path)]
        self._checks: dict[pytest.Item, Check] = {}
        self._started, self._captured_before, self._note = 0.0, 0, ""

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

    @pytest.fixture(scope="session")
    def services(self) -> list[RayService]:
        return self._services

    @pytest.fixture
    def note(self) -> Note:
        return lambda text: setattr(self, "_note", text)

    @pytest.fixture(scope="session")
    def contents(self) -> dict[str, EnvContents]:
        """The files of each env's packages, by the env's name."""
        probe, failing = self._testbed.pod.probe, "the packages' records cannot be read"
        return {
            env.name: EnvContents.from_probe(
                probe("package_files", failing, python=env.python, code=CODE.pattern)
            )
            for env in self._testbed.image.envs
        }

    @pytest.fixture
    def verdict(self, request: pytest.FixtureRequest, note: Note) -> Verdict:
        check, target = self._checks[request.node].id, self._testbed.target
        entries = [*(target.definition.spec.checks.ignore if target else ()), *self._options.ignore]
        return Verdict(
            check, [entry for entry in parse_ignores(entries) if entry.check == check], target, note
        )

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
                self._run(self._choose(session.items))
        except (Exception, KeyboardInterrupt) as error:
            self.abort = error
        return True

    def _choose(self, items: list[pytest.Item]) -> list[pytest.Item]:
        for item in items:
            mark = item.get_closest_marker("check")
            # The id of a user's check is its pytest node id, relative to its folder.
            self._checks[item] = mark.args[0] if mark else Check(item.nodeid)
        known = {name for check in self._checks.values() for name in _names(check)}
        for asked in (*self._options.checks, *self._options.require):
            if asked not in known:
                raise InputError(f"there is no check {asked}", nearest(asked, known))
        asked_for = {*self._options.checks, *self._options.require}
        if _MANIFEST in asked_for and not self._services:
            raise InputError("the manifest check has no manifest", "Name a RayService with --manifest FILE.")
        wanted = asked_for if self._options.checks else known
        wanted = wanted | {_MANIFEST} if self._services else wanted - {_MANIFEST}
        chosen = [item for item in items if wanted & _names(self._checks[item])]
        return sorted(chosen, key=lambda item: self._checks[item].position)

    def _run(self, items: list[pytest.Item]) -> None:
        with track(f"inspect {self._testbed.reference}"):
            try:
                with self._testbed.deadline.limit(_HOUSEKEEPING_SECONDS * self._slowdown):
                    _ = self._testbed.image
            except (Crash, Hang, AssertionError):  # testinfra asserts that its commands succeed.
                cause = f"the shell or the Python of {self._testbed.reference} does not answer"
                raise InputError(cause, "Check that `bash -c 'python -V'` works in the image.") from None
        for item, following in zip(items, [*items[1:], None], strict=False):
            with track(f"check {self._checks[item].id}"):
                self._started, self._note = time.monotonic(), ""
                self._captured_before = len(self._testbed.captured())
                item.ihook.pytest_runtest_protocol(item=item, nextitem=following)
            if self.abort:
                return

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Function) -> Generator[None]:
        check = self._checks[item]
        for needed in (*(["node"] if "node" in item.fixturenames else []), *check.needs):
            if needed in self.results and self.results[needed].status is Status.FAILED:
                pytest.skip(f"it builds on {needed}, which failed")
        return (yield from self._with_time_limit(item))

    @pytest.hookimpl(wrapper=True)
    def _with_time_limit(self, item: pytest.Item) -> Generator[None]:
        seconds = self._options.timeout or self._checks[item].seconds * self._slowdown
        with self._testbed.deadline.limit(seconds):
            return (yield)

    pytest_runtest_call = pytest_runtest_teardown = _with_time_limit

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        check, error = self._checks[item], call.excinfo.value if call.excinfo else None
        earlier = self.results.get(check.id)
        if isinstance(error, ImagebuildError):
            self.abort = error
        elif (call.when == "call" or not report.passed) and not (earlier and earlier.status is Status.FAILED):
            seconds = time.monotonic() - self._started
            if report.failed:
                result = self._failed(check, self._explain(item, error, seconds))
            elif report.skipped:
                result = self._skipped(check, getattr(report, "wasxfail", None) or str(error))
            else:
                result = CheckResult(check.id, Status.PASSED, self._note)
            self.results[check.id] = replace(result, seconds=round(seconds, 1))
        return report

    def _skipped(self, check: Check, reason: str) -> CheckResult:
        if _names(check) & set(self._options.require):
            remedy = "give the check what it lacks, or leave out --require"
            return self._failed(check, Failure(f"it is required, but was skipped: {reason}", remedy))
        return CheckResult(check.id, Status.SKIPPED, reason)

    def _failed(self, check: Check, failure: Failure) -> CheckResult:
        detail = redact(plain(failure.detail)).replace(self._testbed.token, "***")
        cause = failure.cause and redact(failure.cause)
        return CheckResult(check.id, Status.FAILED, detail, cause, failure.remedy, failure.package)

    def _explain(self, item: pytest.Item, error: BaseException | None, seconds: float) -> Failure:
        match error:
            case Failure():
                return error
            case Crash():
                try:
                    with self._testbed.deadline.limit(_HOUSEKEEPING_SECONDS * self._slowdown):
                        captured = self._testbed.captured()[self._captured_before :]
                        return diagnose(error, self._testbed, seconds, captured)
                except Hang:
                    return Failure(error.what, "the container stopped answering; check the engine's memory")
            case Hang():
                return Failure(str(error), "on a slow machine, raise --timeout")
            case pytest.FixtureLookupError():
                return Failure(f"there is no fixture {error.argname}", "use host, node, image or note")
            case _:
                text = " ".join(str(error or "it passed, though marked xfail").split())[:400]
                detail = text if isinstance(error, AssertionError) else f"{type(error).__name__}: {text}"
                return Failure(detail, f"see {_origin(item.path, error)}")


def _names(check: Check) -> set[str]:
    """The names that select a check: its id and, for a user's check, its file."""
    return {check.id, check.id.partition("::")[0]}


def _import_error(path: Path, error: BaseException) -> InputError:
    while isinstance(error, pytest.Collector.CollectError) and error.__cause__:
        error = error.__cause__
    message = error.msg if isinstance(error, SyntaxError) else re.sub(r"\s+", " ", str(error))
    remedy = f"Correct {shown(path)}. It runs on this machine, in imagebuild's Python; use the host fixture"
    cause = f"this check does not import: {type(error).__name__}: {message}"
    return InputError(cause, f"{remedy} to reach the image.", _origin(path, error))


def _origin(path: Path, error: BaseException | None) -> Origin:
    """The last line of the file that the error passed through."""
    if isinstance(error, SyntaxError):
        return Origin(path, error.lineno)
    frames = traceback.extract_tb(error.__traceback__) if error else ()
    return Origin(path, next((f.lineno for f in reversed(frames) if Path(f.filename) == path), None))
