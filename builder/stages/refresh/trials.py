"""Building and checking trial locks, without touching the project's own lock, Dockerfile or tag."""

import secrets
import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from builder.adapters.engine import connect
from builder.adapters.sources.fetcher import Fetcher
from builder.errors import InputError, RefusedError
from builder.model.building import BuildOptions
from builder.model.checks import CheckResult, Status, VerifyOptions
from builder.model.lock import Lock
from builder.model.target import Target
from builder.project import Project
from builder.stages.build.image import build_image, built_image
from builder.stages.build.load import load_image
from builder.stages.refresh.search import OutOfTrialsError
from builder.stages.verify.suite import verify_image

# The check id that is reported when the image does not build.
BUILD = "build"
# How often in a row a check must fail to count: in the suite, in a trial, and if it has been flaky.
_SUITE_ATTEMPTS, _TRIAL_ATTEMPTS, _FLAKY_ATTEMPTS = 3, 2, 6


@dataclass
class _Record:
    """The results of checking one lock."""

    results: dict[str, CheckResult] = field(default_factory=dict)
    failures: Counter[str] = field(default_factory=Counter)
    ran_suite: bool = False


class Trials:
    def __init__(self, project: Project, target: Target, limit: int, scratch: Path) -> None:
        self.flaky: set[str] = set()
        self._project, self._limit, self._logs = project, limit, scratch / "logs"
        self._run = secrets.token_hex(4)
        self._target = replace(target, build_dir=target.build_dir.with_name(f"trial-{self._run}"))
        self._records: dict[str, _Record] = {}
        self._loaded: tuple[Lock, str] | None = None

    @property
    def builds(self) -> int:
        return len(self._records)

    def close(self) -> None:
        if self._loaded:
            connect().remove_image(self._loaded[1])
        shutil.rmtree(self._target.build_dir, ignore_errors=True)

    def results(self, lock: Lock) -> list[CheckResult]:
        return list(self._record(lock).results.values())

    def suite(self, lock: Lock) -> CheckResult | None:
        """The first check of the whole suite that keeps failing."""
        record = self._record(lock)
        while True:
            record.ran_suite = record.ran_suite or self._verify(lock, ())
            if not (failed := [each.id for each in record.results.values() if each.status is Status.FAILED]):
                return None
            if failure := self.first_failure(lock, failed[:1], _SUITE_ATTEMPTS):
                return failure
            # The check passed on a retry, so run the checks that were skipped because of it.
            if skipped := [each.id for each in record.results.values() if each.status is Status.SKIPPED]:
                self._verify(lock, skipped)

    def first_failure(
        self, lock: Lock, checks: Sequence[str], attempts: int = _TRIAL_ATTEMPTS
    ) -> CheckResult | None:
        """The first of these checks that keeps failing. Known results are reused."""
        record = self._record(lock)
        for check in checks:
            while BUILD not in record.results:
                result = record.results.get(check)
                if result and result.status is not Status.FAILED:
                    break
                if record.failures[check] >= (_FLAKY_ATTEMPTS if check in self.flaky else attempts):
                    return result
                if check == BUILD:
                    if self._load(lock):
                        break
                elif not self._verify(lock, [check]) and BUILD not in record.results:
                    return record.results["shell"]
        return record.results.get(BUILD)

    def _record(self, lock: Lock) -> _Record:
        if (key := lock.to_json()) not in self._records and self.builds >= self._limit:
            raise OutOfTrialsError
        return self._records.setdefault(key, _Record())

    def _verify(self, lock: Lock, checks: Sequence[str]) -> bool:
        """Run the checks, or all if none is named. Returns False if the image does not build or start."""
        if not (tag := self._load(lock)):
            return False
        record, target = self._record(lock), replace(self._target, lock=lock)
        logs = self._logs if checks else self._project.root / "build/logs"
        try:
            results, ran = verify_image(tag, target, VerifyOptions(checks=checks, logs=logs)).checks, True
        except InputError as error:
            # An error with an origin is in the user's own check, so no upgrade caused it.
            if error.origin:
                raise
            results, ran = [CheckResult("shell", Status.FAILED, error.cause.replace(tag, "the image"))], False
        if not checks:
            record.results.clear()
        for result in results:
            record.results[result.id] = result
            if result.status is Status.FAILED:
                record.failures[result.id] += 1
            elif result.status is Status.PASSED and record.failures[result.id]:
                self.flaky.add(result.id)
        return ran

    def _load(self, lock: Lock) -> str | None:
        """Build and load the lock's image. Returns its tag, or None if it does not build."""
        if self._loaded and self._loaded[0] == lock:
            return self._loaded[1]
        if BUILD in self._record(lock).results:
            return None
        project, target, engine = self._project, replace(self._target, lock=lock), connect()
        # Fetch before building, so that a wrong hash stops the search and is not bisected.
        Fetcher.of(project.settings, target.definition, lock).fetch(lock.files())
        try:
            build_image(project, target, BuildOptions(load=False))
        except RefusedError as error:
            self._record(lock).results[BUILD] = CheckResult(BUILD, Status.FAILED, error.cause)
            return None
        image, previous = built_image(project, target), self._loaded
        tag = f"imagebuild/{target.name}:trial-{self._run}-{image.id[-8:]}"
        self._loaded = lock, tag
        try:
            with project.cache.in_use():
                load_image(engine, project.cache, image, tag, "Load the trial image")
        finally:
            # Remove the previous image last, so that the engine keeps the layers that the two share.
            if previous:
                engine.remove_image(previous[1])
        return tag
