"""A small world on loopback, locked by the real solvers. Debian, which has tests of its own, is left out."""

import os
import shutil
import sys
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from builder import pipeline
from builder.adapters.packages import conda_member
from builder.adapters.sources.fetcher import Fetcher
from builder.model.lock import LockedDebian
from builder.model.locking import LockOptions
from builder.model.platform import Platform
from builder.project import Project, Selection
from builder.stages.lock import image_solver
from tests.conftest import REPOSITORY
from tests.indexes import Channels, Index
from tests.surroundings import at_home

# Use the running Python, so that pip-tools need not install another.
PYTHON = "{}.{}".format(*sys.version_info)


@dataclass
class World:
    root: Path
    pypi: Index
    conda: Channels
    torch: Index
    apt: list
    """What Debian's solver was last asked for."""
    python: str = PYTHON
    platform: Platform = field(default_factory=Platform.of_machine)

    @property
    def project(self):
        return Project(self.root)

    @property
    def path(self):
        return self.project.lock_path("app", self.platform)

    def write(self, name, text):
        (path := self.root / "images" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())

    def spec(self, *pip, more="", ray='version = ">=2.50"', top=""):
        """The first requirement is on line 7, and `more` continues [packages]."""
        listed = "".join(f"  {requirement!r},\n" for requirement in pip)
        head = f'python = "{self.python}"\n{top}\n[ray]\n{ray}\n'
        self.write("app.toml", f"{head}[packages]\npip = [\n{listed}]\n{more}\n")
        return self

    def lock(self, **options):
        pipeline.lock(self.project, Selection(platforms=[self.platform]), LockOptions(**options))
        return self.project.read_lock("app", self.platform)

    def versions(self, **options):
        """The versions of the main env's pip packages."""
        return {pin.name: pin.version for pin in self.lock(**options).main.pip}

    def pin(self, name, **options):
        return next(pin for pin in self.lock(**options).main.pip if pin.name == name)

    def refusal(self, kind, **options):
        """The message and its remedy. The lock is left as it was."""
        before = {path: path.read_bytes() for path in self.path.parent.iterdir()}
        with pytest.raises(kind) as raised:
            self.lock(**options)
        assert {path: path.read_bytes() for path in self.path.parent.iterdir()} == before
        return f"{raised.value}\n{raised.value.remedy}"

    def is_settled(self):
        """Whether the lock is current, and locking again changes no file."""
        before = self.written()
        return self.lock(check=True) == self.lock() and self.written() == before

    def empty_cache(self):
        shutil.rmtree(self.project.cache.root)

    def fetch_afresh(self):
        """Returns whether every locked file was fetched."""
        self.empty_cache()
        project = self.project
        files = project.read_lock("app", self.platform).files()
        Fetcher(project.settings, project.definition("app"), platform=self.platform).fetch(files)
        return all(project.cache.files.verify(file.sha256) for file in files)

    def written(self):
        return "".join(path.read_text() for path in self.path.parent.iterdir())


@contextmanager
def _world(root, monkeypatch, micromamba):
    def no_debian(project, definition, platform, wanted, **_):
        world.apt[:] = [each.text for each in wanted]
        return LockedDebian(release="bookworm", packages=())

    at_home(root / "home", monkeypatch)
    with Index() as pypi, Channels() as conda, Index(bare=True) as torch:
        world = World(root / "project", pypi, conda, torch, [])
        monkeypatch.setattr(image_solver, "solve_debian", no_debian)
        monkeypatch.setenv("PATH", f"{micromamba.parent}:{os.environ['PATH']}")
        for kind, url in {"PIP": pypi.simple, "CONDA": conda.url, "TORCH": f"{torch.url}/whl"}.items():
            monkeypatch.setenv(f"IMAGEBUILD_{kind}_MIRROR", url)
        conda.add("python", f"{PYTHON}.9")
        conda.add("pip", "24.0", "python", "setuptools", provides="pip")
        conda.add("conda", "25.1", "python")
        conda.add("micromamba", "2.0.0")
        for version in ("80.0.0", "84.0.0"):
            conda.add("setuptools", version, "python", provides="setuptools")
            pypi.add("setuptools", version)
        pypi.add("ray", "2.60.0", "click", "aiohttp; extra == 'default'", "fastapi; extra == 'serve'")
        for name, version in {"click": "8.1", "aiohttp": "3.11", "fastapi": "0.100", "pip": "24.0"}.items():
            pypi.add(name, version)
        yield world


@pytest.fixture(scope="session")
def micromamba(tmp_path_factory):
    """conda-lock's engine. The loopback channel has only a dummy of it."""
    if found := shutil.which("micromamba"):
        return Path(found)
    project, program = Project(REPOSITORY), tmp_path_factory.mktemp("bin") / "micromamba"
    package = project.read_lock("ray-serve", Platform.of_machine()).installer
    Fetcher(project.settings).fetch([package])
    archive = project.cache.files.path(package.sha256)
    program.write_bytes(conda_member(archive, package.filename, "bin/micromamba"))
    program.chmod(0o755)
    return program


@pytest.fixture(scope="session")
def _first_lock(tmp_path_factory, micromamba):
    """Made once, because conda-lock takes seconds to start."""
    root = tmp_path_factory.mktemp("first")
    with pytest.MonkeyPatch.context() as monkeypatch, _world(root, monkeypatch, micromamba) as world:
        world.spec().lock()
    return world.root


@pytest.fixture
def world(tmp_path, monkeypatch, micromamba, _first_lock, caplog):
    """A project with a current lock that has only Ray."""
    caplog.set_level("INFO", "imagebuild")
    with _world(tmp_path, monkeypatch, micromamba) as world:
        shutil.copytree(_first_lock, world.root)
        yield world
