"""The files that several kinds of step take."""

from collections.abc import Iterable, Sequence
from functools import cache
from importlib.resources import files as package_files

from builder.model.definition import Located
from builder.model.layering import install_order
from builder.model.lock import CondaPackage, DebianPackage, Lock
from builder.model.plan import WORK, Input, Program


@cache
def scripts(*names: str) -> dict[str, Input]:
    return {name: script_text(name).encode() for name in names}


def script_text(name: str) -> str:
    # A checkout with Windows line ends must give the same digest.
    return (package_files("builder.stages.plan.scripts") / name).read_text("utf-8")


def lines(*texts: str) -> bytes:
    return "".join(f"{text}\n" for text in texts).encode()


def debs(packages: Iterable[DebianPackage], folder: str = "") -> dict[str, Input]:
    return {f"{folder}{each.name}_{each.version.rpartition(':')[2]}.deb": each for each in packages}


def tools(lock: Lock, apt: Iterable[Located]) -> dict[str, Input]:
    """The files for `tools.sh`, or none if the image has all that the list asks for."""
    packages = lock.debian.tools_for(each.text for each in apt)
    return debs(packages, "tools/") | scripts("tools.sh") if packages else {}


def conda_list(lock: Lock, name: str, packages: Sequence[CondaPackage]) -> dict[str, Input]:
    """micromamba, the packages, and the list of them that it installs from."""
    paths = {f"{package.source}/{package.file}": package for package in install_order(packages)}
    installer = {"micromamba": Program(lock.installer, "bin/micromamba")} if lock.installer else {}
    return {**installer, **paths, name: lines("@EXPLICIT", *(f"file://{WORK}/{path}" for path in paths))}
