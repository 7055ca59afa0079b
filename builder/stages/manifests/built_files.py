"""The names of the files in an image's last build. A lock lists packages, but not what is in them."""

import posixpath
import tarfile
from collections.abc import Iterable, Mapping

from builder.adapters.archive import decompressed
from builder.adapters.cache import Cache
from builder.errors import ImagebuildError
from builder.model.target import Target
from builder.progress import log
from builder.project import Project

# What a listing says of a path. A link has an arrow and its target.
_PLAIN, _EXECUTABLE, _LINK = "", "x", "->"
_MOST_LINKS = 40


class BuiltFiles:
    def __init__(self, layers: Iterable[Mapping[str, str]], search_path: str = "") -> None:
        self._search_path = search_path
        self._paths: dict[str, str] = {}
        for layer in layers:
            for folder, name in (posixpath.split(path) for path in layer if "/.wh." in path):
                gone = posixpath.join(folder, "" if name == ".wh..wh..opq" else name.removeprefix(".wh."))
                below = gone.rstrip("/") + "/"
                self._paths = {
                    p: is_ for p, is_ in self._paths.items() if p != gone and not p.startswith(below)
                }
            self._paths |= layer

    def can_run(self, path: str) -> bool:
        return self._paths.get(self._real(path)) == _EXECUTABLE

    def can_start(self, name: str) -> bool:
        """Whether it is on the image's PATH, to which a package's activation may have added."""
        return any(self.can_run(f"{folder}/{name}") for folder in self._search_path.split(":") if folder)

    def has_module(self, path: str) -> bool:
        """Whether there is a package at the path, or a file with any suffix."""
        real = self._real(path)
        return real in self._paths or any(each.startswith((f"{real}.", f"{real}/")) for each in self._paths)

    def _real(self, path: str) -> str:
        real, waiting, links = "/", path.split("/"), 0
        while waiting and links < _MOST_LINKS:
            step = posixpath.normpath(posixpath.join(real, waiting.pop(0)))
            if (entry := self._paths.get(step, _PLAIN)).startswith(_LINK):
                target, links = entry.removeprefix(_LINK), links + 1
                real, waiting = "/" if target.startswith("/") else real, target.split("/") + waiting
            else:
                real = step
        return real


def built_files(project: Project, target: Target) -> BuiltFiles | None:
    """None unless the cache holds a build of the spec, lock and app as they are now."""
    from builder.stages.build import records
    from builder.stages.build.local_wheels import current_plan
    from builder.stages.plan.steps import plan_image

    cache = project.cache
    try:
        if not (last := records.last_build(cache, target.build_dir)):
            return None
        with cache.in_use():
            # `current_plan` would build a changed local package, and `check` uses no engine.
            if not all(records.cached_blob(cache, wheel.key) for wheel in plan_image(target).local_wheels):
                return None
            plan = current_plan(project, target)
            if plan.key != last.plan_key or not all(cache.blobs.has(layer.digest) for layer in last.layers):
                return None
            variables = dict(each.split("=", 1) for each in plan.config["Env"])
            return BuiltFiles(
                (layer_listing(cache, layer.digest) for layer in last.layers), variables["PATH"]
            )
    except (ImagebuildError, OSError) as error:
        log.debug("the image's files are unknown: %s", error)
        return None


def layer_listing(cache: Cache, digest: str) -> dict[str, str]:
    blob = cache.blobs.path(digest)
    listing: dict[str, str] | None = cache.read_record("listings", blob.name)
    if listing is None:
        with decompressed(blob) as stream, tarfile.open(fileobj=stream, mode="r|", bufsize=1 << 16) as tar:
            listing = {posixpath.normpath("/" + each.name.lstrip("/")): _described(each) for each in tar}
        cache.write_record("listings", blob.name, listing)
    return listing


def _described(member: tarfile.TarInfo) -> str:
    if member.issym():
        return _LINK + member.linkname
    return _EXECUTABLE if member.mode & 0o111 and not member.isdir() else _PLAIN
