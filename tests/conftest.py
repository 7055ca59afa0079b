import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from builder.model.platform import Platform
from builder.project import Project
from builder.project.spec_file import load_definition
from tests.samples import write_files
from tests.surroundings import NO_SNAPSHOTS

REPOSITORY = Path(__file__).parent.parent

# The build tests share tags in the engine, and one of them removes an image that the others use.
# The verify tests take longest, so they make two groups.
_LONG_GROUPS = ("tests/stages/build/", "tests/stages/verify/test_checks.py", "tests/stages/verify/")

# No test may ask the distributions' real snapshot services, and the commands that tests start inherit this.
os.environ |= NO_SNAPSHOTS

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The tests of a file or a long group go to one worker, and the long groups start first."""
    groups = {item: _group_of(item) for item in items}
    for item, group in groups.items():
        item.add_marker(pytest.mark.xdist_group(group))
    items.sort(key=lambda item: (groups[item] not in _LONG_GROUPS, not item.get_closest_marker("engine")))


def _group_of(item):
    file = item.nodeid.partition("::")[0]
    return next((group for group in _LONG_GROUPS if file.startswith(group)), file)


@dataclass
class Result:
    code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)

    def ok(self):
        assert self.code == 0, self.stdout + self.stderr
        return self


def run_imagebuild(project, *arguments, env=None, stdin=None, wrapper=()):
    """The real command in a process of its own. Whatever it is given, it never shows a traceback."""
    done = subprocess.run(
        [*wrapper, sys.executable, "-m", "builder", *map(str, arguments)],
        cwd=project,
        env=os.environ | {name: str(value) for name, value in (env or {}).items()},
        input=stdin or "",
        capture_output=True,
        text=True,
    )
    assert f'File "{REPOSITORY}/builder/cli' not in done.stderr, done.stderr
    return Result(done.returncode, done.stdout, done.stderr)


@pytest.fixture(scope="session")
def imagebuild():
    return run_imagebuild


@pytest.fixture(scope="session")
def corpus():
    """Real files from public repositories, which are kept outside this one."""
    named = os.environ.get("IMAGEBUILD_TEST_CORPUS")
    folder = Path(named or REPOSITORY.parent / "shared" / "corpus")
    if not folder.is_dir():
        assert not named, f"IMAGEBUILD_TEST_CORPUS names {named}, which is no folder"
        pytest.skip("there is no corpus; set IMAGEBUILD_TEST_CORPUS")
    return folder


@pytest.fixture(scope="session")
def serve_project(tmp_path_factory):
    """A copy of this repository's images, with a lock of `ray-serve` whose files can all be had today."""
    project = tmp_path_factory.mktemp("serve")
    for folder in ("images", "lockfiles"):
        shutil.copytree(REPOSITORY / folder, project / folder)
    run_imagebuild(project, "lock", "ray-serve", "--repair", "--platform", Platform.of_machine()).ok()
    return project


@pytest.fixture(scope="session")
def serve_image(serve_project):
    """`build`'s JSON for `ray-serve`, which is built once for all tests."""
    # The first worker builds it, and the others then find it in the cache.
    with Project().cache.exclusive("tests-serve-image"):
        built = run_imagebuild(
            serve_project, "build", "ray-serve", "--platform", Platform.of_machine(), "--json"
        )
    return built.ok().json["images"][0]


@pytest.fixture(scope="session")
def cluster():
    from tests.cluster import running_cluster

    with running_cluster() as cluster:
        yield cluster


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(spec, **files):
        write_files(tmp_path, {"spec.toml": spec, **files})
        return load_definition(tmp_path / "spec.toml")

    return load
