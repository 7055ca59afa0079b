"""How a constraint, which is in pip's syntax, binds a conda package that has its name.

If the env has a Python distribution of that name, the constraint is about that, whoever installs it.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from builder.model.definition import Definition
from builder.model.dependency import Dependency
from builder.model.lock import CondaPackage, Lock, LockedEnv

# Libraries that conda often installs unasked, while pip has a package of the same name with other version
# numbers. A file of pip constraints may well list that one, even for an env that does not install it.
NAMESAKES = frozenset(
    {
        *("attr", "blosc", "brotli", "cmake", "ffmpeg", "fmt", "geos", "glog", "gmp", "graphviz", "icu"),
        *("intel-openmp", "keyutils", "krb5", "lerc", "leveldb", "lmdb", "mkl", "ninja", "orc", "pandoc"),
        *("pcre2", "proj", "re2", "readline", "rocksdb", "snappy", "tbb", "tk", "tzdata", "wget", "xxhash"),
        *("zopfli", "zstd"),
    }
)


@dataclass(frozen=True)
class CondaLimit(Dependency):
    """A constraint on the version of the conda package of its name."""

    is_certain: bool = True
    """False if it may be meant for pip's namesake. Then it binds only if it can be met."""

    def admits(self, version: str) -> bool:
        return all(
            bound.version == version if bound.operator == "===" else bound.contains(as_pip(version), True)
            for bound in self.requirement.specifier
        )


def as_pip(version: str) -> Version:
    """A conda version that pip's operators can compare. OpenSSL's 1.1.1w, for one, counts as 1.1.1."""
    with suppress(InvalidVersion):
        return Version(version)
    numbers = re.search(r"(\d+!)?\d+([._]\d+)*", version)
    return Version(numbers[0].replace("_", ".") if numbers else "0")


def broken_constraints(
    env: LockedEnv, constraints: Sequence[Dependency], asked: Iterable[Dependency]
) -> list[tuple[CondaPackage, CondaLimit]]:
    """The constraints that a conda package of their name does not meet. `asked` are the conda specs."""
    distributions = {*env.versions(), *(folder.name for folder in env.local)}
    doubtful = NAMESAKES - {dependency.name for dependency in asked}
    packages = {str(canonicalize_name(package.name)): package for package in env.conda}
    limits = [
        CondaLimit(each.text, each.reason, _remedy(each.name), is_certain=each.name not in doubtful)
        for each in constraints
        if each.name in packages and each.name not in distributions
    ]
    return [(packages[each.name], each) for each in limits if not each.admits(packages[each.name].version)]


def broken_by_lock(definition: Definition, lock: Lock) -> Iterator[tuple[str, CondaPackage, CondaLimit]]:
    """The constraints that a lock breaks, by env. Earlier releases of imagebuild wrote such locks."""
    for name, request in definition.envs.items():
        if env := lock.all_envs.get(name):
            written = (Dependency(line.text, line.origin) for line in request.constraints)
            constraints = [each for each in written if each.applies(lock.platform, lock.python)]
            asked = (Dependency(line.text, line.origin) for line in request.conda)
            broken = broken_constraints(env, constraints, asked)
            yield from ((name, package, limit) for package, limit in broken if limit.is_certain)


def _remedy(name: str) -> str:
    return f"The constraint binds conda's {name}, because this env has no Python package of that name."
