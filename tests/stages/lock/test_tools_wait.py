"""The cut-off binds every tool that `lock` or the build fetches and runs."""

import io
import sys
import zipfile
from datetime import UTC, date, datetime, timedelta
from importlib.metadata import version

import pytest

from builder.model.locking import Resolver
from builder.model.refreshing import RefreshOptions
from builder.project.targets import current_target
from builder.stages.lock.conda.tools import OLDEST_MICROMAMBA
from builder.stages.lock.image_solver import ImageSolver
from builder.stages.lock.pip import resolvers
from builder.stages.refresh.upgrade import upgrade_job
from tests.indexes import project_files, sdist, wheel

TODAY = datetime.now(UTC).date()
LAST_WEEK, YESTERDAY = (str(TODAY - timedelta(days=days)) for days in (7, 1))
CUTOFFS = [RefreshOptions(), RefreshOptions(as_of=TODAY - timedelta(days=3))]


def refreshed(world, options, scratch):
    """The lock that `refresh` would try first."""
    target = current_target(world.project, world.project.definition("app"), world.platform)
    return ImageSolver(upgrade_job(world.project, target, options, scratch), target.lock).solve()


@pytest.mark.parametrize("options", CUTOFFS)
def test_every_tool_in_the_lock_takes_the_last_release_before_the_cut_off(world, options, tmp_path):
    for name in ("plain", "tabled"):
        world.pypi.add_file(name, *sdist(name, "1", project_files(name, "1", build_requires=["backer"])))
    for name, text in project_files("mine", "1", build_requires=["backer"]).items():
        project = '[project]\nname = "mine"\nversion = "1"\n' * (name == "pyproject.toml")
        world.write(f"mine/{name}", text + project)
    world.pypi.add("backer", "1")
    world.conda.add("compiler", "1")
    world.spec("plain", "tabled", "./mine", more='[sdists.tabled]\nconda = ["compiler"]').lock()
    for release, day in {"30": LAST_WEEK, "31": YESTERDAY}.items():
        world.pypi.add("backer", release, day=day)
        world.conda.add("conda", release, "python", day=day)
        world.conda.add("compiler", release, day=day)
        world.conda.add("micromamba", release, day=day)
    pins = refreshed(world, options, tmp_path).pins()
    tools = {"backer", "conda", "compiler", "micromamba"}
    assert {str(key.part): pin.version for key, pin in pins.items() if key.name in tools} == {
        "installer": "30",
        "conda program": "30",
        "main build of plain": "30",
        "main build of tabled": "30",
        "main build of mine": "30",
        "main conda tools of tabled": "30",
    }


@pytest.mark.parametrize("options", CUTOFFS)
def test_a_younger_micromamba_that_is_locked_stays(world, options, tmp_path):
    world.conda.add("micromamba", "30", day=LAST_WEEK)
    world.conda.add("micromamba", "31", day=YESTERDAY)
    assert world.lock(upgrade_packages=["micromamba"]).installer.version == "31"
    world.conda.add("micromamba", "32", day=YESTERDAY)
    assert refreshed(world, options, tmp_path).installer.version == "31"


def test_an_old_date_gives_the_oldest_micromamba_that_is_supported(world, caplog):
    world.conda.add("micromamba", OLDEST_MICROMAMBA, day=LAST_WEEK)
    world.conda.add("micromamba", "30", day=YESTERDAY)
    lock = world.lock(upgrade_packages=["micromamba"], as_of=date(2024, 6, 1))
    assert lock.installer.version == OLDEST_MICROMAMBA
    assert f"took micromamba {OLDEST_MICROMAMBA}, which came out after the cut-off" in caplog.text
    assert world.is_settled()


def test_the_micromamba_that_solves_waits_too(world, micromamba, tmp_path, monkeypatch):
    for release, day in {"30": LAST_WEEK, "31": YESTERDAY}.items():
        script = f'#!/bin/sh\n: > {tmp_path}/used-{release}\nexec {micromamba} "$@"\n'
        world.conda.add("micromamba", release, files={"bin/micromamba": script}, day=day)
    world.conda.add("setuptools", "85.0.0", "python", provides="setuptools")
    monkeypatch.setenv("PATH", str(tmp_path))
    refreshed(world, RefreshOptions(), tmp_path)
    assert [path.name for path in tmp_path.glob("used-*")] == ["used-30"]


def test_what_pip_tools_needs_on_another_python_is_no_newer_than_pip_tools(world, monkeypatch, tmp_path):
    class RanError(Exception):
        pass

    def ran(command, **options):
        run(command, **options)
        raise RanError

    entry = "import helper\nopen({!r}, 'w').write(helper.VERSION)\n".format(str(tmp_path / "helper"))
    name, content = _with_script(version("pip-tools"), entry)
    world.pypi.add_file("pip-tools", name, content, day=LAST_WEEK)
    for release, day in {"1": LAST_WEEK, "2": YESTERDAY}.items():
        world.pypi.add("helper", release, code=f"VERSION = {release!r}", day=day)
    # The loopback channel's Python is no program, so the running one plays the other Python.
    run = resolvers.run
    monkeypatch.setattr(resolvers, "run", ran)
    monkeypatch.setattr(resolvers, "local_python", lambda job, version: sys.executable)
    world.python = "3.9"
    world.conda.add("python", "3.9.1")
    with pytest.raises(RanError):
        world.spec().lock(resolver=Resolver.PIP_TOOLS, as_of=date(2024, 6, 1))
    assert (tmp_path / "helper").read_text() == "1"


def _with_script(release, code):
    name, content = wheel("pip-tools", release, "helper", code=f"{code}def main(): pass\n")
    with zipfile.ZipFile(packed := io.BytesIO(content), "a") as archive:
        scripts = "[console_scripts]\npip-compile = pip_tools:main\n"
        archive.writestr(f"pip_tools-{release}.dist-info/entry_points.txt", scripts)
    return name, packed.getvalue()
