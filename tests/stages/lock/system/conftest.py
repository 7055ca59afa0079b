"""A small Debian archive on loopback, and a spec that the real apt solves against it."""

from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest

from builder.adapters.apt import System
from builder.adapters.sources.debian import host_is_debian
from builder.model.platform import Platform
from builder.project import Project
from builder.stages.lock.system import debian
from tests.apt_repositories import Key, Repository, deb
from tests.surroundings import at_home


@dataclass
class Image:
    root: Path
    archive: Repository

    @property
    def project(self):
        return Project(self.root)

    def write(self, name, content):
        (self.root / "images").mkdir(parents=True, exist_ok=True)
        (self.root / "images" / name).write_bytes(content)

    def spec(self, text):
        """The text starts on line 3."""
        self.write("app.toml", f'python = "3.11"\nray.version = "2.50"\n{text}\n'.encode())
        return self

    def solve(self, keep=None, compilers=False, base=None):
        definition, platform = self.project.definition("app"), Platform.of_machine()
        return debian.solve_debian(
            self.project, definition, platform, definition.apt, compilers=compilers, keep=keep, base=base
        )

    def refusal(self, kind, **options):
        with pytest.raises(kind) as raised:
            self.solve(**options)
        return f"{raised.value}\n{raised.value.remedy}"


@pytest.fixture(scope="session")
def _debian(tmp_path_factory):
    if not host_is_debian():
        pytest.skip("this machine is not Debian")
    key = Key(tmp_path_factory.mktemp("debian"))
    empty = {}
    for suite, prefix in {"bookworm-updates": "", "bookworm-security": "-security"}.items():
        with Repository(key, suite) as archive:
            empty |= {f"/debian{prefix}{path}": data for path, data in archive.publish().files.items()}
    names = "mawk usr-is-merged ca-certificates curl libstdc++6 netbase procps rsync tzdata wget libc6-dev"
    debs = [*map(deb, [*names.split(), "make", "binutils"]), deb("dpkg", essential="yes")]
    return key, empty, [*debs, deb("gcc", depends="binutils"), deb("g++", depends="gcc")]


class _Archive(Repository):
    """It lies below /debian, so that the security archive can lie beside it."""

    def page(self, path):
        return super().page(path.removeprefix("/debian"))


@contextmanager
def serving_debian(monkeypatch, _debian):
    key, empty, debs = _debian
    monkeypatch.setattr(debian, "System", partial(System, keyring=key.binary))
    with _Archive(key, "bookworm") as archive:
        archive.files |= empty
        archive.fields["Origin"] = "Debian"
        monkeypatch.setenv("IMAGEBUILD_DEBIAN_MIRROR", f"{archive.url}/debian")
        yield archive.add(*debs)


@pytest.fixture
def image(tmp_path, monkeypatch, _debian):
    at_home(tmp_path / "home", monkeypatch)
    with serving_debian(monkeypatch, _debian) as archive:
        yield Image(tmp_path / "project", archive)
