"""The inputs of the step that builds a local package's wheel."""

import posixpath
import stat
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from builder.adapters.checkout import tagged_version
from builder.errors import InputError, shown
from builder.model.definition import LocalPackage
from builder.model.lock import LockedFolder
from builder.model.plan import Executable, Input
from builder.model.target import Target
from builder.model.wording import human_size
from builder.progress import log
from builder.stages.plan.local_sources import source_files, tracked

MAX_SOURCE_BYTES = 1_000_000_000
# Each of these gives a backend the version that it would otherwise ask git for.
_VERSION_VARIABLES = (
    *("SETUPTOOLS_SCM_PRETEND_VERSION", "PDM_BUILD_SCM_VERSION", "PBR_VERSION"),
    *("POETRY_DYNAMIC_VERSIONING_BYPASS", "UV_DYNAMIC_VERSIONING_BYPASS"),
)


def folder_inputs(
    package: LocalPackage, locked: LockedFolder, target: Target
) -> tuple[dict[str, Input], dict[str, object]]:
    """The package's files, and its own settings for build_source.py."""
    try:
        sources = source_files(package, target)
        _refuse_huge(package, sources)
        # The folder's own name may differ between checkouts. It lies deep enough for every `..` in a path.
        depth = max(name.split("/").count("..") for name in sources)
        folder = "wheel-above/" * max(depth - 1, 0) + "wheel-project"
        files = {posixpath.normpath(f"source/{folder}/{name}"): _read(path) for name, path in sources.items()}
    except OSError as error:
        cause = f"cannot read {shown(Path(error.filename or package.path))}: {error.strerror}"
        raise InputError(cause, "Make it readable, or list it in .dockerignore.", package.origin) from None
    # Some tools ask git even if the version is stated.
    is_stated = package.build.asks_git and package.version not in ("0", "0.0.0")
    version = locked.version or (package.version if is_stated else None)
    lists_files = "setuptools-scm" in package.build.tools and "PKG-INFO" not in sources
    return files, {
        "name": package.name,
        "folder": folder,
        "backend": package.build.backend,
        "backend_path": package.build.backend_path,
        "variables": dict.fromkeys(_VERSION_VARIABLES, version) if version else {},
        "tracked": tracked(package, set(sources)) if lists_files else [],
    }


def warn_of_new_tag(package: LocalPackage, locked: LockedFolder, target: Target) -> None:
    if locked.version and (tagged := tagged_version(package.path, package.name)) not in (
        None,
        locked.version,
    ):
        message = (
            "%s is built as %s, as locked, though git's tag says %s; to take that, run imagebuild lock %s"
        )
        log.warning(message, package.name, locked.version, tagged, target.name)


def _read(path: Path) -> Input:
    return Executable(path.read_bytes()) if path.stat().st_mode & stat.S_IXUSR else path.read_bytes()


def _refuse_huge(package: LocalPackage, sources: Mapping[str, Path]) -> None:
    sizes: Counter[str] = Counter()
    for name, path in sources.items():
        sizes[name.split("/")[0]] += path.stat().st_size
    if sizes.total() > MAX_SOURCE_BYTES:
        name, size = sizes.most_common(1)[0]
        cause = (
            f"the folder of {package.name} has more than {human_size(MAX_SOURCE_BYTES)} to build from, "
            f"with {human_size(size)} in {name}"
        )
        raise InputError(cause, "List what its wheel does not need in .dockerignore.", package.origin)
