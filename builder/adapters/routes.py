"""Which route a build's steps take: namespaces, the engine or chroot. All three give the same layers."""

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from builder.adapters.cache import Cache
from builder.adapters.rootfs.container import Route
from builder.adapters.rootfs.trial import LIMITS_OF_CHROOT, try_route
from builder.adapters.settings import Settings
from builder.errors import SurroundingsError
from builder.model.building import EngineChoice
from builder.model.platform import Platform
from builder.progress import log

if TYPE_CHECKING:
    from builder.adapters.engine import Engine


def engine_of(settings: Settings) -> "Engine | None":
    """The engine, if the build may use one and it answers. Only `--engine docker` insists on it."""
    if settings.engine == EngineChoice.NONE:
        return None
    if not isinstance(found := engine_or_reason(), SurroundingsError):
        return found
    if settings.engine == EngineChoice.DOCKER:
        raise found
    return None


def engine_or_reason() -> "Engine | SurroundingsError":
    from builder.adapters.engine import connect

    try:
        return connect()
    except SurroundingsError as error:
        return error


def choose_route(settings: Settings, platform: Platform) -> "Route | Engine":
    """Namespaces are the quickest. Chroot is as quick, but comes last because it confines a step less."""
    choice, folder = settings.engine, settings.cache_dir
    may_be_local = choice != EngineChoice.DOCKER
    if may_be_local and not refusal(Route.NAMESPACES, platform, folder):
        log.debug("steps run in namespaces")
        return Route.NAMESPACES
    if (engine := engine_of(settings)) and engine.can_run(platform):
        log.debug("steps run in the engine")
        return engine
    if may_be_local and not refusal(Route.CHROOT, platform, folder):
        _warn_of_chroot()
        return Route.CHROOT
    if engine:
        raise SurroundingsError(
            f"the engine runs {engine.platform} and cannot emulate {platform}",
            "Use an engine of that architecture, or install QEMU emulation (Debian's qemu-user-static).",
        )
    reasons = {str(route): refusal(route, platform, folder) for route in Route}
    if choice == EngineChoice.AUTO and isinstance(absent := engine_or_reason(), SurroundingsError):
        reasons = {"engine": absent, **reasons}
    found = {name: reason for name, reason in reasons.items() if reason}
    causes = "".join(f"\n  {name}: {reason.cause}" for name, reason in found.items())
    remedies = "\nOr: ".join(dict.fromkeys(reason.remedy for reason in found.values()))
    raise SurroundingsError(f"no route can run the steps for {platform}:{causes}", remedies)


@cache
def refusal(route: Route, platform: Platform, cache_folder: Path) -> SurroundingsError | None:
    """Why the route does not work here, or None if it does."""
    try:
        with Cache(cache_folder).scratch() as scratch:
            try_route(route, platform, scratch)
    except SurroundingsError as error:
        log.debug("%s cannot be used for %s: %s", route, platform, error.cause)
        return error
    return None


@cache
def _warn_of_chroot() -> None:
    log.warning("this machine allows only chroot: %s", LIMITS_OF_CHROOT)
