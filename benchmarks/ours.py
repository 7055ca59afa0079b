"""imagebuild's side, through its command."""

import shutil
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from benchmarks.measuring import REPOSITORY, Timed, timed
from benchmarks.memory import Peaks
from benchmarks.workload import APP_FILE, IMAGEBUILD, NAME, Variant
from builder.adapters.cache import Cache
from builder.adapters.engine import connect
from builder.model.oci import Layer
from builder.model.platform import Platform
from builder.project import Project
from builder.stages.build import records

_UNTAGGED = {"<none>:<none>"}
_DEBIAN = ("system", "apt")


def engine_images() -> set[str]:
    """Those whose layers could spare a build the loading of its own."""
    api = connect().api
    images = api.images(filters={"label": "dev.imagebuild.lock"}) + api.images("imagebuild-stage")
    return {
        name for image in images for name in set(image["RepoTags"] or ()) - _UNTAGGED or [image["Id"][7:19]]
    }


class Ours:
    """A project with a cache of its own, which starts empty. `code` holds another release's `builder`."""

    def __init__(self, folder: Path, code: Path | None = None) -> None:
        self._code = code or REPOSITORY
        self._project, self._cache = folder / "project", Cache(folder / "cache")
        self._engine_is_shared = bool(engine_images())
        self._after_first_build: set[str] | None = None
        self.peaks = Peaks()

    def take(self, variant: Variant) -> None:
        """Its spec, lock and downloads."""
        shutil.copytree(variant.project.root, self._project, dirs_exist_ok=True)
        for file in variant.lock.files():
            variant.link(file, self._cache.files.path(file.sha256))

    def build_and_push(self, repository: str, *options: str) -> float:
        built = self._run("build", NAME, "--locked", "--no-load", "--push", repository, *options)
        if self._after_first_build is None:
            self._after_first_build = engine_images()
        return built.seconds

    def edit_and_push(self, variant: Variant, repository: str) -> float:
        """As a new CI runner would, which has a checkout and a registry, but no downloads and no engine."""
        shutil.copytree(variant.project.root, self._project)
        with (self._project / APP_FILE).open("a") as file:
            file.write("\nEDITED = True\n")
        arguments = "build", NAME, "--locked", "--no-load", "--cache-from", repository, "--push", repository
        return self._run(*arguments, DOCKER_HOST="unix:///dev/null/no-engine").seconds

    def build(self) -> float:
        return self._run("build", NAME, "--offline", "--no-load").seconds

    def verify(self) -> float:
        return self._run("verify", NAME).seconds

    def forget_change(self) -> None:
        """Leaves in the engine only what the first build paid for."""
        self.leave_engine(keep=self._after_first_build or ())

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
            records.remember_layers(self._cache, [layer], layer.compression)

    def leave_engine(self, keep: Collection[str] = ()) -> None:
        """In a shared engine, a stage's image may be in use by another build."""
        for image in [f"imagebuild/{NAME}:latest"] if self._engine_is_shared else engine_images():
            if image.startswith((f"imagebuild/{NAME}:", "imagebuild-stage:")) and image not in keep:
                connect().remove_image(image)

    def _run(self, *arguments: str, **variables: str) -> Timed:
        env = {"IMAGEBUILD_CACHE_DIR": str(self._cache.root), "PYTHONPATH": str(self._code), **variables}
        done = timed(*IMAGEBUILD, *arguments, cwd=self._project, env=env, watch_memory=True)
        self.peaks.include(done.peaks)
        steps = [line for line in done.stderr.splitlines() if line.endswith(" s")]
        print(f"  imagebuild {arguments[0]}: {done.seconds:.1f} s", *steps, sep="\n    ", file=sys.stderr)
        return done


@contextmanager
def cold(folder: Path, code: Path | None = None) -> Iterator[Ours]:
    side = Ours(folder, code)
    try:
        yield side
    finally:
        side.leave_engine()
