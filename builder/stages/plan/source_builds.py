"""The steps that build wheels from sdists and from local packages."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from builder.model.definition import EnvRequest
from builder.model.lock import LockedBuild, LockedFolder, PipPackage
from builder.model.plan import WORK, Input, LocalWheel, Sdist, Step
from builder.model.runtime import expanded
from builder.model.spec import Sdist as Table
from builder.model.target import Target
from builder.stages.plan.configuration import inherited_variables
from builder.stages.plan.local_packages import folder_inputs
from builder.stages.plan.step_files import conda_list, scripts, tools

# Hatch drops a whole .gitignore if a pattern, such as `.*` or `tmp`, matches the project's own path.
_ROOT = "/wheel-source"
_SCRIPTS = ("build_source.py", "build_env.py", "wheels.py", "on_disk.py", "bytecode.py")


@dataclass
class SourceBuilds:
    target: Target
    ground: tuple[Step, ...]
    """The steps that make the system and each env's Python."""
    compilers: Step
    _sdists: dict[tuple[str, str], Sdist] = field(default_factory=dict)

    def sdist(self, env: str, package: PipPackage) -> Sdist:
        """Envs share a wheel, unless it is built against their own packages."""
        table = self._table(package.name)
        key = (package.sha256, "" if table.isolated else env)
        if key not in self._sdists:
            name = f"sdist-{package.name}-{package.sha256[:8]}"
            if any(sha256 == package.sha256 for sha256, _ in self._sdists):
                name += f"-{len(self._sdists)}"
            self._sdists[key] = self._sdist(name, env, package)
        return self._sdists[key]

    def local_wheels(self) -> list[LocalWheel]:
        target, steps = self.target, list[LocalWheel]()
        for env, locked in target.lock.all_envs.items():
            # `diff` plans an old lock with today's spec, which may have other envs and packages.
            packages = {p.name: p for p in target.definition.envs.get(env, EnvRequest()).folders}
            for folder in (folder for folder in locked.local if folder.name in packages):
                package = packages[folder.name]
                steps.append(
                    LocalWheel(
                        name=f"local-{len(steps) + 1}-{folder.name}",
                        env=env,
                        package=package,
                        extras=package.extras(target.platform.markers(target.lock.python)),
                        **self._fields(env, folder, *folder_inputs(package, folder, target)),
                    )
                )
        return steps

    def _sdist(self, name: str, env: str, package: PipPackage) -> Sdist:
        files: dict[str, Input] = {package.file: package}
        if build := package.build:
            about = {"archive": package.file, "backend": build.backend, "backend_path": build.backend_path}
            return Sdist(name=name, filename=package.file, **self._fields(env, package, files, about))
        # The lock names no backend for an sdist with no table, so the env's pip finds it.
        return Sdist(
            name=name,
            filename=package.file,
            files=_requires(package) | files | scripts("build-wheel.sh"),
            command=("bash", f"{WORK}/build-wheel.sh", self.target.lock.prefix(env), package.file),
            below=self._ground(package),
        )

    def _fields(
        self,
        env: str,
        source: PipPackage | LockedFolder,
        files: Mapping[str, Input],
        about: Mapping[str, Any],
    ) -> dict[str, Any]:
        """The fields of a step that runs build_source.py. `about` has the source's own settings."""
        lock, build = self.target.lock, source.build or LockedBuild()
        written, table = self.target.definition.builds.get(source.name), self._table(source.name)
        seen = [package for package in lock.all_envs[env].pip if package.name in build.sees]
        # Only the script knows a variable's value before this one, so NUL stands for it.
        own = {
            name: (expanded(name, text, ""), expanded(name, text, "\0")) for name, text in table.env.items()
        }
        is_checked = table.isolated and "archive" not in about and not lock.base_python
        settings = {"archive": None, "tracked": [], **about} | {
            "root": _ROOT,
            "prefix": lock.prefix(env),
            "site_packages": lock.site_packages,
            "isolated": table.isolated,
            "config": table.config_settings,
            "locked": {tool.name: tool.version for tool in source.build_requires} if is_checked else None,
            "base_variables": inherited_variables(self.target),
            "variables": {name: (value, value) for name, value in about.get("variables", {}).items()} | own,
        }
        files = {
            **files,
            **_requires(source),
            **{f"sees/{package.file}": package for package in seen if not package.is_sdist},
            **tools(lock, written.apt if written else ()),
            **(conda_list(lock, "conda.txt", build.conda) if build.conda else {}),
            **scripts(*_SCRIPTS),
            "build.json": json.dumps(settings, sort_keys=True).encode(),
        }
        return {
            "files": files,
            "command": (f"{lock.prefix(env)}/bin/python", "-B", f"{WORK}/build_source.py"),
            "below": (*self._ground(source), *(self.sdist(env, each) for each in seen if each.is_sdist)),
            "written_at": written.origin if written else None,
            "own_env": tuple(package.sha256 for package in lock.all_envs[env].conda),
        }

    def _ground(self, source: PipPackage | LockedFolder) -> tuple[Step, ...]:
        return (*self.ground, self.compilers) if source.compiles else self.ground

    def _table(self, name: str) -> Table:
        build = self.target.definition.builds.get(name)
        return build.settings if build else Table()


def _requires(source: PipPackage | LockedFolder) -> dict[str, Input]:
    return {f"requires/{tool.file}": tool for tool in source.build_requires}
