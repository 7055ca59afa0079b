"""`doctor`: test everything that imagebuild needs from a machine, and report every problem in one run."""

import shutil
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from typing import Literal
from urllib.request import getproxies

from builder.adapters import http
from builder.adapters.engine import connect
from builder.adapters.index import project_files
from builder.adapters.process import run
from builder.adapters.rootfs.container import Route
from builder.adapters.rootfs.trial import LIMITS_OF_CHROOT
from builder.adapters.routes import refusal
from builder.adapters.sources import debian, stored
from builder.adapters.sources.addresses import Sources
from builder.errors import ImagebuildError, SurroundingsError
from builder.model.building import EngineChoice
from builder.model.platform import Platform
from builder.model.sources import PYPI
from builder.model.spec import Base
from builder.model.wording import human_size
from builder.project import Project

# Room for the downloads, layers and scratch files of an image without CUDA.
_LITTLE_DISK_BYTES = 5_000_000_000
_LIMIT_OF_FUSE = (
    "; on its fuse-overlayfs, a file that a [[run]] command replaces and then deletes may come back"
)


@dataclass(frozen=True)
class Diagnosis:
    id: str
    status: Literal["passed", "warning", "failed"]
    detail: str
    remedy: str = ""


class _WarningError(SurroundingsError):
    """A problem that is reported as a warning rather than a failure."""


def diagnose(project: Project) -> list[Diagnosis]:
    sources = Sources(project.settings, project.cache)
    checks: dict[str, Callable[[], str]] = {
        "engine": lambda: _engine(project),
        **{route.value: partial(_route, project, route) for route in Route},
        "cache": lambda: _cache(project),
        "solvers": _solvers,
        "certificates": http.ca_bundle,
        "proxy": _proxy,
        "pip": lambda: _pip(sources),
        "conda": lambda: _serves(sources.conda_channel("conda-forge"), "noarch/repodata.json", "CONDA"),
        "debian": lambda: _debian(sources),
    }
    if project.settings.sources_from:
        checks["sources-from"] = lambda: _stored_sources(project)
    with ThreadPoolExecutor(len(checks)) as pool:
        return list(pool.map(_run_check, checks, checks.values()))


def _run_check(name: str, check: Callable[[], str]) -> Diagnosis:
    try:
        return Diagnosis(name, "passed", check())
    except _WarningError as error:
        return Diagnosis(name, "warning", str(error), error.remedy)
    except ImagebuildError as error:
        return Diagnosis(name, "failed", str(error), error.remedy)
    except OSError as error:
        remedy = "Check the path and its permissions."
        return Diagnosis(name, "failed", f"{error.filename}: {error.strerror}", remedy)


def _engine(project: Project) -> str:
    try:
        engine = connect()
    except SurroundingsError as error:
        if project.settings.engine == EngineChoice.DOCKER or not _has_route(project):
            raise
        raise _WarningError(
            f"{error.cause}; build does without it, but verify cannot", error.remedy
        ) from None
    kind = ", rootless" * engine.is_rootless
    limit = _LIMIT_OF_FUSE * (engine.storage_driver == "fuse-overlayfs")
    platforms = " and ".join(each for each in Platform if engine.can_run(each))
    return f"version {engine.version} at {engine.endpoint}{kind}, runs {platforms}{limit}"


def _has_route(project: Project) -> bool:
    with suppress(OSError):
        return not all(refusal(route, Platform.of_machine(), project.cache.root) for route in Route)
    return False


def _route(project: Project, route: Route) -> str:
    """A route that does not work is a failure only if the settings leave no other."""
    try:
        refusals = {platform: refusal(route, platform, project.cache.root) for platform in Platform}
    except OSError:
        raise _WarningError(
            "not tried, because the cache cannot be written", "Mend the cache first."
        ) from None
    if error := refusals[Platform.of_machine()]:
        is_needed = project.settings.engine == EngineChoice.NONE and not _has_route(project)
        raise (SurroundingsError if is_needed else _WarningError)(error.cause, error.remedy)
    platforms = " and ".join(platform for platform, error in refusals.items() if not error)
    return f"builds {platforms} with no engine" + f"; {LIMITS_OF_CHROOT}" * (route is Route.CHROOT)


def _cache(project: Project) -> str:
    with project.cache.scratch() as folder:
        (folder / "trial").write_text("trial")
        free = shutil.disk_usage(folder).free
    detail = f"{project.cache.root}, {human_size(free)} free"
    if free < _LITTLE_DISK_BYTES:
        raise _WarningError(
            detail, "Run imagebuild cache prune, or point IMAGEBUILD_CACHE_DIR at a larger disk."
        )
    return detail


def _solvers() -> str:
    uv = run([sys.executable, "-m", "uv", "--version"])
    if uv.code:
        raise SurroundingsError(f"uv does not run: {uv.tail(1)}", "Install imagebuild again.")
    apt = "apt on this machine" if debian.host_is_debian() else f"apt in {debian.OFFICIAL_IMAGE}"
    return ", ".join([*(f"{name} {version(name)}" for name in ("uv", "pip-tools", "conda-lock")), apt])


def _proxy() -> str:
    proxies = getproxies()
    schemes = [scheme for scheme in ("http", "https", "all") if scheme in proxies]
    if not schemes:
        return "none"
    # Hide credentials by cutting at the @. A URL parser would miss them in an address with no scheme.
    used = ", ".join(f"{scheme} through {proxies[scheme].rpartition('@')[2]}" for scheme in schemes)
    return used + (f"; not for {proxies['no']}" if "no" in proxies else "")


def _pip(sources: Sources) -> str:
    index = sources.pip_index(PYPI)
    if not (files := project_files(index, "pip")):
        raise SurroundingsError(
            f"{http.shown_url(index)} does not have pip", "Check IMAGEBUILD_PIP_MIRROR, and pip's index-url."
        )
    # An index often serves its files from another host, which a firewall may block.
    http.exists(files[-1].url)
    if not any(file.uploaded for file in files):
        raise _WarningError(
            f"{http.shown_url(index)} gives no upload times", "To lock with as-of, use an index that does."
        )
    return http.shown_url(index)


def _debian(sources: Sources) -> str:
    release = Base().debian
    suites = {debian.DEBIAN: release, debian.SECURITY: f"{release}-security"}
    return ", ".join(
        _serves(sources.debian_archive(source), f"dists/{suite}/InRelease", "DEBIAN")
        for source, suite in suites.items()
    )


def _stored_sources(project: Project) -> str:
    repositories = stored.repositories(project.settings)
    for reference in repositories:
        try:
            stored.require_filled(reference)
        except SurroundingsError as error:
            raise SurroundingsError(f"{reference}: {error.cause}", error.remedy) from None
    return ", ".join(map(str, repositories))


def _serves(address: str, path: str, kind: str) -> str:
    if not http.exists(f"{address}/{path}"):
        raise SurroundingsError(
            f"{http.shown_url(address)} does not have {path}", f"Check IMAGEBUILD_{kind}_MIRROR."
        )
    return http.shown_url(address)
