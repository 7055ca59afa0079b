"""Whether an image has a program or a module: yes, surely not, or it cannot be told."""

import posixpath
import re
import sys
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from builder.model.dependency import Dependency
from builder.model.layering import install_order
from builder.model.layout import CONDA_PREFIX, MAIN_PREFIX, SYSTEM_PATH
from builder.model.paths import is_within
from builder.model.runtime import search_path
from builder.model.target import Target
from builder.model.wording import listed
from builder.project import Project
from builder.stages.manifests.built_files import BuiltFiles, built_files
from builder.stages.manifests.downloaded_paths import DownloadedPaths
from builder.stages.manifests.session import PLACEHOLDER, Session

_KINDS = ("pip", "apt", "conda")
_SYSTEM_FOLDERS = SYSTEM_PATH.split(":")
_CONDA = [f"{CONDA_PREFIX}/{path}" for path in ("condabin/conda", "bin/conda", "bin/python", "bin/activate")]
# The table's programs of an env come from conda's packages. A base image's Python is sure of only these.
_BASE_PYTHON = "python ray serve tune"
# Packages keep files here, under names that no table lists.
_PACKAGE_FOLDERS = (CONDA_PREFIX, MAIN_PREFIX, "/usr/lib", "/usr/libexec", "/usr/share", "/lib", "/etc")


@dataclass(frozen=True)
class Absence:
    doubt: str = ""
    """Where it may yet come from. Empty if it is surely absent."""
    kind: str = ""
    package: str = ""
    """The package that is known to bring it, if one is. `kind` is its list in the spec."""


@cache
def table() -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath("programs.toml").read_text())


class Programs:
    """Each question is answered with None if the thing is there."""

    def __init__(self, target: Target, project: Project | None) -> None:
        self._lock, self._definition, self._spec = target.lock, target.definition, target.definition.spec
        self._target, self._project = target, project
        self._downloads = DownloadedPaths(target)
        self._local = [package for env in target.definition.envs.values() for package in env.folders]

    @cached_property
    def _files(self) -> BuiltFiles | None:
        return built_files(self._project, self._target) if self._project else None

    def program(self, word: str, session: Session) -> Absence | None:
        word = session.expanded(word)
        name, is_bare = posixpath.basename(word), "/" not in word
        if word in table()["builtin"].split() or name in table()["driver"].split():
            return None
        if not is_bare and not session.absolute(word) and session.has_own_code:
            return None
        if PLACEHOLDER.search(word):
            return Absence("a value that is filled in later")
        folders = self._path(session) if is_bare else [session.absolute(posixpath.dirname(word))]
        paths = [posixpath.join(folder, name) for folder in folders if folder]
        kind = next((kind for kind in _KINDS if name in table()[kind]), "")
        packages = table()[kind][name].split() if kind else []
        if (
            any(self._surely_has(path, packages) for path in paths)
            or (is_bare and not _names(session.packages).isdisjoint([name, *packages]))
            or (not is_bare and session.is_mounted(paths))
            or self._seems_to_have(name, paths, kind)
            or (is_bare and self._files and self._files.can_start(name))
        ):
            return None
        doubts = [
            session.may_install,
            "" if is_bare else session.may_write,
            "the runtime env's packages" * bool(is_bare and session.packages),
            "a volume" * session.is_mounted(paths),
            "a folder that is known only at run time" * (None in folders),
            *(() if self._files else [*self._downloads.doubts(paths), *self._doubts(name, packages, paths)]),
        ]
        return Absence(next(filter(None, doubts), ""), kind, packages[0] if packages else "")

    def module(self, module: str, session: Session) -> Absence | None:
        top = session.expanded(module).partition(".")[0]
        name, locked = canonicalize_name(top), self._packages(session.env)
        if top in sys.stdlib_module_names or name in locked | _names(session.packages):
            return None
        if PLACEHOLDER.search(top):
            return Absence("a value that is filled in later")
        is_known = any(name == packages.split()[0] for packages in table()["pip"].values())
        site = f"{self._lock.prefix(session.env)}/{self._lock.site_packages}"
        folders = [session.cwd, *session.folders_in("PYTHONPATH"), *self._spec.runtime.python_path, site]
        paths = [posixpath.join(folder, top) for folder in folders if folder]
        sources = [*paths, *(f"{path}.py" for path in paths)]
        if (
            (not is_known and (session.has_own_code or session.is_mounted(sources)))
            or any({top, f"{top}.py"} & {*each.modules} or name == each.name for each in self._local)
            or any(map(self._files.has_module, paths) if self._files else map(self._is_copied, sources))
            or (not self._files and any(map(self._downloads.has, sources)))
        ):
            return None
        doubts = [session.may_install, "the runtime env's packages" * bool(session.packages)]
        if not is_known:
            doubts += [session.may_write, "a folder that is known only at run time" * (None in folders)]
        if not self._files:
            # A module is often named for a part of its package's name, as yaml is.
            doubts += [each for each in sorted(locked) if name in each and not is_known]
            doubts += self._downloads.doubts(sources)
            doubts += self._doubts(name, [name] * is_known, [f"{self._lock.prefix(session.env)}/bin/"])
        return Absence(next(filter(None, doubts), ""), "pip", name if is_known else "")

    def _path(self, session: Session) -> list[str | None]:
        base = self._lock.base.variables.get("PATH", "") if self._lock.base else ""
        own = SYSTEM_PATH if self._lock.base_python else search_path()
        fixed = f"{self._lock.prefix(session.env)}/bin:{own}:{base}".split(":")
        return [*filter(None, fixed), *session.folders_in("PATH")]

    def _env_at(self, folder: str) -> str | None:
        return next((env for env in self._lock.all_envs if folder == f"{self._lock.prefix(env)}/bin"), None)

    def _packages(self, env: str) -> set[str]:
        locked = self._lock.all_envs[env]
        return _names([*locked.versions(), *(package.name for package in locked.conda)])

    def _packages_at(self, folder: str) -> set[str]:
        """The packages that put their programs into the folder."""
        # A base image's Python may have its programs in one of the system's folders.
        own = self._packages(env) if (env := self._env_at(folder)) else set()
        return own | {each.name for each in self._lock.debian.group("apt") if folder in _SYSTEM_FOLDERS}

    def _surely_has(self, path: str, packages: Sequence[str]) -> bool:
        folder, name = posixpath.split(path)
        in_env = _BASE_PYTHON if self._lock.base_python else table()["env"]
        always = f"{table()['system'] * (folder in _SYSTEM_FOLDERS)} {in_env * bool(self._env_at(folder))}"
        python = ".".join(self._lock.python.split(".")[:2])
        is_locked = not self._packages_at(folder).isdisjoint(packages)
        is_conda = path in _CONDA and self._lock.can_activate
        return is_locked or is_conda or name in always.format(python=python).split()

    def _seems_to_have(self, name: str, paths: Sequence[str], kind: str) -> bool:
        """Look in the last build, or else go by the names of packages and of copied files."""
        if self._files:
            return any(map(self._files.can_run, paths))
        folders = [posixpath.dirname(path) for path in paths]
        return (
            any(map(self._is_copied, paths))
            or any(map(self._downloads.can_run, paths))
            or (not kind and any(canonicalize_name(name) in self._packages_at(each) for each in folders))
            or (any(map(self._env_at, folders)) and any(name in each.scripts for each in self._local))
        )

    def _is_copied(self, path: str) -> bool:
        for index, copy in enumerate(self._spec.copy_):
            source = self._definition.locate(copy.from_, "copy", index, "from")
            if is_within(path, copy.to):
                below = Path(posixpath.relpath(path, copy.to))
                # A source that is made later, by the app's own build, may hold anything.
                if (source / below).exists() or below == Path(source.name) or not source.exists():
                    return True
        return False

    def _doubts(self, name: str, packages: Sequence[str], paths: Sequence[str]) -> Iterator[str]:
        """What the lock and the spec leave open. `packages` are those that are known to bring the name."""
        if self._lock.base:
            yield "the base image"
        # With no network, a command can install a well-known program only from files that the spec brings.
        has_files = self._spec.copy_ or self._spec.download
        if any(run.network or not packages or has_files or name in run.command for run in self._spec.run):
            yield "a [[run]] command"
        folders = {posixpath.dirname(path) for path in paths}
        envs = sorted(filter(None, map(self._env_at, folders)))
        added = [package for env in envs for package in self._added(env)]
        others = [folder for folder in folders if not self._env_at(folder)]
        if not all(is_within(folder, "/home") for folder in others):
            added += [package.name for package in self._lock.debian.group("apt")]
        if packages:
            added = [each for each in added if {name, *packages} & {*re.split(r"[-_.\d]+", each)}]
        elif not envs and any(is_within(folder, root) for folder in others for root in _PACKAGE_FOLDERS):
            yield "a package that keeps files there"
        if added:
            yield listed(added, most=3)
        if not packages and self._local:
            yield f"the local package {self._local[0].name}"
        if not packages and self._lock.debian.release != table()["release"]:
            yield f"Debian {self._lock.debian.release}"

    def _added(self, name: str) -> list[str]:
        """An env's packages besides Python, Ray and what they need, whose programs are in the table."""
        env = self._lock.all_envs[name]
        needs = {package.name: package.needs for package in env.pip}
        waiting = ["ray"]
        while waiting:
            waiting += needs.pop(waiting.pop(), ())
        python = {package.name for package in install_order(env.conda, ("python", "pip"))}
        return sorted({*needs, *(package.name for package in env.conda if package.name not in python)})


def _names(requirements: Iterable[str]) -> set[str]:
    return {Dependency(text, "").name for text in requirements}
