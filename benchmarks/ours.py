"""imagebuild's side, through its command."""

import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from benchmarks.measuring import Timed, timed
from benchmarks.workload import IMAGEBUILD, NAME, Variant
from builder.adapters.cache import Cache
from builder.adapters.engine import connect
from builder.model.oci import Layer
from builder.model.platform import Platform
from builder.stages.build import records
from builder.stages.project import Project

_DEBIAN = ("system", "apt")


def engine_tags() -> set[str]:
    """Images whose layers a build could use instead of loading its own."""
    images = connect().images("imagebuild/*") + connect().images("imagebuild-stage")
    return {tag for image in images for tag in image["RepoTags"]}


class Ours:
    """A project with a cache of its own, which starts empty."""

    def __init__(self, folder: Path) -> None:
        self._project, self._cache = folder / "project", Cache(folder / "cache")
        self._others = engine_tags()
        self.peak_bytes = 0

    def take(self, variant: Variant) -> None:
        """Its spec, lock and downloads."""
        shutil.copytree(variant.project.root, self._project, dirs_exist_ok=True)
        for file in variant.lock.files():
            variant.link(file, self._cache.files.path(file.sha256))

    def build_and_push(self, repository: str) -> float:
        built = self._run("build", NAME, "--offline", "--no-load")
        return built.seconds + self._run("push", NAME, repository).seconds

    def build_and_load(self) -> float:
        return self._run("build", NAME, "--offline").seconds

    def lock(self, variant: Variant) -> float:
        shutil.copytree(variant.project.root / "images", self._project / "images")
        return self._run("lock", NAME).seconds

    def base(self) -> dict[Layer, Path]:
        """The Debian layers of its last build."""
        build_dir = Project(self._project).build_dir(NAME, Platform.of_machine())
        last = records.last_build(self._cache, build_dir)
        assert last
        return {each: self._cache.blobs.path(each.digest) for each in last.layers if each.name in _DEBIAN}

    def take_base(self, layers: Mapping[Layer, Path]) -> None:
        self._cache.folder("blobs")
        for layer, path in layers.items():
            self._cache.blobs.path(layer.digest).hardlink_to(path)
            records.remember_layers(self._cache, [layer])

    def leave_engine(self) -> None:
        for tag in engine_tags() - self._others:
            if tag.startswith((f"imagebuild/{NAME}:", "imagebuild-stage:")):
                connect().remove_image(tag)

    def _run(self, *arguments: str) -> Timed:
        env = {"IMAGEBUILD_CACHE_DIR": str(self._cache.root)}
        done = timed(*IMAGEBUILD, *arguments, cwd=self._project, env=env)
        self.peak_bytes = max(self.peak_bytes, done.peak_bytes)
        steps = [line for line in done.stderr.splitlines() if line.endswith(" s")]
        print(f"  imagebuild {arguments[0]}: {done.seconds:.1f} s", *steps, sep="\n    ", file=sys.stderr)
        return done


@contextmanager
def cold(folder: Path) -> Iterator[Ours]:
    side = Ours(folder)
    try:
        yield side
    finally:
        side.leave_engine()
