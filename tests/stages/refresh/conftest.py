import pytest

from builder.model.checks import CheckResult, ImageReport, Status
from builder.stages.lock import image_solver
from builder.stages.lock.system.debian import solve_debian
from builder.stages.refresh import trials
from tests.stages.lock.conftest import _first_lock, micromamba, world  # noqa: F401
from tests.stages.lock.system.conftest import _debian, serving_debian  # noqa: F401


class Verdicts:
    """Stands in for building and checking, since the loopback world's Python is no program."""

    def __init__(self):
        self.fails = lambda name, lock: False
        self.checked = []

    def verify(self, tag, target, options):
        self.checked.append(target)
        status = Status.FAILED if self.fails(target.name, target.lock) else Status.PASSED
        return ImageReport(target.name, tag, "", "", "", [CheckResult("node", status, "as the test says")])


@pytest.fixture
def debian_archive(world, monkeypatch, _debian):  # noqa: F811
    """Gives the world a Debian too, which the real apt solves."""
    monkeypatch.setattr(image_solver, "solve_debian", solve_debian)
    with serving_debian(monkeypatch, _debian) as archive:
        yield archive


@pytest.fixture
def verdicts(monkeypatch):
    found = Verdicts()
    monkeypatch.setattr(trials.Trials, "_load", lambda self, lock: "tag")
    monkeypatch.setattr(trials, "verify_image", found.verify)
    return found
