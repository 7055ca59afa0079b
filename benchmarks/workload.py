"""What both sides build: one of this repository's images, locked and downloaded before any clock runs."""

import os
import shutil
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import tomlkit

from benchmarks.measuring import REPOSITORY, BenchmarkError, timed
from builder.adapters.sources.fetcher import Fetcher
from builder.model.lock import Lock, LockedFile
from builder.model.platform import Platform
from builder.project import Project

IMAGEBUILD = (sys.executable, "-m", "builder")
NAME = "benchmark"
# Every Ray image has it, and it has a release every few weeks.
SMALL_PACKAGE = "certifi"
APP_FILE = "app/scorer/app.py"


@dataclass(frozen=True)
class Variant:
    project: Project
    lock: Lock

    def link(self, file: LockedFile, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            os.link(self.project.cache.files.path(file.sha256), path)


class Workload:
    def __init__(self, image: str, folder: Path) -> None:
        self._image, self._folder = image, folder

    @cached_property
    def baked(self) -> Variant:
        """The image as it is committed."""
        return self._variant("baked", self._spec())

    @cached_property
    def plain(self) -> Variant:
        """Without its baked envs."""
        return self._variant("plain", self._spec("envs"))

    @cached_property
    def slim(self) -> Variant:
        """`plain`, with everything left out that can be."""
        spec = self._spec("envs") | {"leave-out": ["conda", "ray-java", "debug-symbols"]}
        return self._variant("slim", spec, self.plain)

    @cached_property
    def with_app(self) -> Variant:
        """`plain`, with the example's app copied in."""
        shutil.copytree(REPOSITORY / "examples" / "app", self._folder / "with-app" / "app")
        spec = self._spec("envs") | {"copy": [{"from": "../app", "to": "/home/ray/app"}]}
        return self._variant("with-app", spec, self.plain)

    @cached_property
    def changed(self) -> Variant:
        """`plain`, with another release of one small package."""
        spec, old = self._spec("envs"), self.plain.lock
        limit = f"{SMALL_PACKAGE}<{old.main.versions()[SMALL_PACKAGE]}"
        spec.setdefault("packages", {}).setdefault("constraints", []).append(limit)
        changed = self._variant("changed", spec, self.plain)
        moved = {file.sha256: file.name for file in changed.lock.files() if file not in old.files()}
        if list(moved.values()) != [SMALL_PACKAGE]:
            raise BenchmarkError(f"{limit} should move one pin, but moved {sorted(moved.values())}")
        return changed

    def _spec(self, *without: str) -> dict[str, Any]:
        spec = tomlkit.parse((REPOSITORY / "images" / f"{self._image}.toml").read_text()).unwrap()
        spec["platforms"] = [Platform.of_machine().value]
        return {key: value for key, value in spec.items() if key not in without}

    def _variant(self, name: str, spec: dict[str, Any], parent: Variant | None = None) -> Variant:
        """It starts from its parent's pins, or from the committed ones, which a mirror may have dropped."""
        pins = parent.project.root / "lockfiles" / NAME if parent else REPOSITORY / "lockfiles" / self._image
        project = Project(self._folder / name)
        shutil.copytree(REPOSITORY / "images", project.root / "images")
        shutil.copytree(pins, project.root / "lockfiles" / NAME)
        project.spec_path(NAME).write_text(tomlkit.dumps(spec))
        repair = () if parent else ("--repair",)
        timed(*IMAGEBUILD, "lock", NAME, *repair, cwd=project.root, env={"PYTHONPATH": str(REPOSITORY)})
        lock = project.read_lock(NAME, Platform.of_machine())
        assert lock
        Fetcher(project.settings, project.definition(NAME)).fetch(lock.files())
        return Variant(project, lock)
