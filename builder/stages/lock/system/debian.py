"""Debian's part of a lock, solved by apt as groups, each on top of those before it."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain

from builder.adapters.apt import Apt, System, UnsolvableError, private_apt
from builder.adapters.sources import base_image
from builder.adapters.sources.addresses import Sources
from builder.adapters.sources.debian import DEBIAN, SECURITY
from builder.errors import ImagebuildError, InputError, RefusedError
from builder.model.definition import Definition, Located
from builder.model.lock import LockedBase, LockedDebian, tools_key
from builder.model.platform import Platform
from builder.model.sources import is_direct
from builder.progress import log, track
from builder.project import Project
from builder.stages.lock.system.base import installed
from builder.stages.lock.system.groups import AptList, Groups, UnsolvedListError, exact_versions
from builder.stages.lock.system.narrow import NarrowUpgrade
from builder.stages.lock.system.vendors import deb_files, vendors_of

# Where there is a choice, name the smallest package: any awk will do, and usrmerge would bring perl.
_ESSENTIAL = {"bookworm": ("mawk", "usr-is-merged"), "trixie": ("mawk",)}
_SYSTEM = ("ca-certificates", "curl", "libstdc++6", "netbase", "procps", "rsync", "tzdata", "wget")
_COMPILERS = ("g++", "gcc", "libc6-dev", "make")

_UNKNOWN = re.compile(
    r"Unable to locate package (\S+)|Package '(\S+)' has no inst|Version '.*' for '(\S+)' was"
)


def solve_debian(
    project: Project,
    definition: Definition,
    platform: Platform,
    requested: Sequence[Located],
    *,
    compilers: bool,
    keep: LockedDebian | None,
    base: LockedBase | None = None,
    narrow: NarrowUpgrade | None = None,
) -> LockedDebian:
    """Solve with apt. Versions in `keep` stay, unless the archive dropped them or they conflict."""
    system = replace(
        _system(project, definition, platform, base), vendors=vendors_of(project, definition, platform)
    )
    release, present = system.release, installed(system.status)
    debs = deb_files(project, definition, platform, keep.packages if keep else ())
    exact = exact_versions([*requested, *chain(*definition.apt_tools)], debs)
    own = AptList.of(requested, debs)
    lists = {
        tools_key(each.text for each in listed): AptList.of(listed, debs) for listed in definition.apt_tools
    }
    pins = keep.packages if keep and keep.release == release else ()
    kept = {pin.name: pin.version for pin in pins if not is_direct(pin.source)}
    # A vendor may call its own package essential, which must not bring it into the image.
    marked = "?and(?essential,?origin(^Debian$))" if system.vendors else "?essential"

    def solve(apt: Apt) -> LockedDebian:
        groups = Groups(apt, present, own)
        image = [] if base else groups.add("essential", [], [marked, *_ESSENTIAL[release]])
        image += groups.add("system", image, _SYSTEM)
        image += groups.add("apt", image, asked=own)
        groups.add("build", image, _COMPILERS if compilers else ())
        tools = {key: tuple(groups.add("tool", image, asked=lists[key])) for key in sorted(lists)}
        return LockedDebian(release=release, packages=groups.packages, tools=tools)

    title = f"{(base.distribution if base else DEBIAN).title()} {release} for {platform}"
    with track(f"Solve {title}"), private_apt(project.settings, system) as apt:
        try:
            if narrow:
                narrow.offer_superseded(apt, [pin for pin in pins if pin.name in kept])
            return _solve_keeping(apt, solve, exact, kept, narrow)
        except UnsolvedListError as error:
            raise _explain(str(error), error.entries, title, system) from None


def _system(project: Project, definition: Definition, platform: Platform, base: LockedBase | None) -> System:
    files = base_image.system_files(project.cache, definition, base.layers) if base else {}
    status = files.get(base_image.DPKG_STATUS, "")
    if base and base.distribution == "ubuntu":
        if not (keyring := files.get(base_image.UBUNTU_KEYRING)):
            cause = f"the base image lacks /{base_image.UBUNTU_KEYRING}, which vouches for Ubuntu's packages"
            raise InputError(cause, "Install ubuntu-keyring in it.", definition.origin("base", "image"))
        archives = base_image.ubuntu_archives(project.settings, definition, base, platform)
        return System(base.release, platform, archives, "main universe", keyring.encode("latin-1"), status)
    known = Sources(project.settings, project.cache).debian_archives
    release = base.release if base else definition.spec.base.debian
    return System(release, platform, {name: known[name] for name in (DEBIAN, SECURITY)}, status=status)


def _solve_keeping(
    apt: Apt,
    solve: Callable[[Apt], LockedDebian],
    exact: Mapping[str, str],
    kept: Mapping[str, str],
    narrow: NarrowUpgrade | None,
) -> LockedDebian:
    # Packages of one source depend on each other's exact version, so they are held and released together:
    # a kept libssl3 gets the libssl-dev that matches it.
    source_of = apt.source_packages({**kept, **exact}) if kept or exact else {}
    chosen = [(f"src:{source_of[name]}", version) for name, version in exact.items() if name in source_of]
    moving = [name for name in exact if kept.get(name) != exact[name]] + list(
        narrow.packages if narrow else ()
    )
    wanted = held = {source_of[name] for name in kept if name in source_of} - set(map(source_of.get, moving))

    def solve_holding(sources: Collection[str]) -> LockedDebian:
        holding = [(name, version) for name, version in kept.items() if source_of.get(name) in sources]
        apt.prefer([*chosen, *holding, *((f"src:{source_of[name]}", version) for name, version in holding)])
        return solve(apt)

    while True:
        try:
            found = solve_holding(held)
            break
        except UnsolvableError as error:
            if not held or _UNKNOWN.search(str(error)):
                raise
            # apt names only the first link of a chain. If that is not a held package, release them all.
            conflicting = held & {source_of.get(word, "") for word in str(error).split()} or held
            log.debug("letting go of Debian's %s", ", ".join(sorted(conflicting)))
            held = held - conflicting
    # That may have released more than it had to, so try each source that moved once more.
    versions = {pin.name: pin.version for pin in found.packages}
    moved = {source_of.get(name, "") for name in kept if versions.get(name, kept[name]) != kept[name]}
    held = wanted - moved
    for source in sorted(wanted & moved) if narrow else ():
        with suppress(UnsolvableError):
            found, held = solve_holding(held | {source}), held | {source}
    return found


def _explain(output: str, requested: Sequence[Located], archive: str, system: System) -> ImagebuildError:
    by_name = {each.text.partition("=")[0]: each for each in requested}
    if (unknown := _UNKNOWN.search(output)) and (culprit := by_name.get(unknown[unknown.lastindex or 0])):
        remedy = f"Check its name with apt search. Only these components are used: {system.components}."
        if providers := re.findall(r"^  (\S+) \d", output, re.MULTILINE):
            remedy = f"It is a virtual package. Name one of: {', '.join(sorted(set(providers)))}."
        elif unknown[3]:
            remedy = "An archive keeps only the newest versions. Leave the version out: the lock pins it."
        others = "".join(f", nor has {vendor.suite.source}" for vendor in system.vendors)
        return InputError(f"{archive} has no package {culprit.text}{others}", remedy, culprit.origin)
    named = [each for name, each in by_name.items() if name in output.split()] or requested
    places = "".join(f"\n{each.text} is asked for at {each.origin}" for each in named)
    reasons = "\n".join(
        line.strip() for line in output.splitlines() if not line.startswith("E: Unable to corr")
    )
    return RefusedError(
        f"these packages of {archive} cannot be installed together:\n{reasons.strip()}{places}",
        "Take one of them out of the spec.",
        named[0].origin if named else None,
    )
