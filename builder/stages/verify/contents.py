"""Which files the packages of an env own, and which modules those files make."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from packaging.utils import canonicalize_name

from builder.model.package_files import STRAY, PackageFiles, in_hex, launcher_content, module_path

# A package with more top-level modules than this is a bundle, and its first few stand for it.
_MOST_MODULES = 12


@dataclass(frozen=True)
class EnvContents:
    packages: Sequence[PackageFiles]
    path: Sequence[str]
    """The folders on `sys.path`."""
    standard: Sequence[str]
    """The standard library's compiled modules."""
    local_files: Sequence[str]
    """Every file of the packages that were installed from a folder."""

    @classmethod
    def from_probe(cls, answer: Mapping[str, Any]) -> Self:
        packages, local_files = [], []
        for found in answer["packages"]:
            local_files += found.pop("everything", ())
            files = {path: in_hex(recorded) for path, recorded in found.pop("files").items()}
            launchers = found.pop("launchers")
            for path in files if launchers else ():
                folder, _, name = path.rpartition("/")
                if name in launchers and folder.endswith("/bin") and "-packages/" not in path:
                    files[path] = launcher_content(launchers[name])
            found["provides"] = [canonicalize_name(name) for name in found.get("provides", ())]
            found["name"] = canonicalize_name(found["name"]) if found["kind"] == "pip" else found["name"]
            fields: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in found.items()}
            packages.append(PackageFiles(files=files, **fields))
        return cls(packages, answer["path"], answer["standard"], local_files)

    def distribution(self, name: str) -> PackageFiles | None:
        """The package that has a Python distribution, whichever installer it came from."""
        name = canonicalize_name(name)
        having = (p for p in self.packages if name in p.provides or (p.kind, p.name) == ("pip", name))
        return next(having, None)

    def conda_package(self, name: str) -> PackageFiles | None:
        found = (each for each in self.packages if each.kind == "conda")
        return next((each for each in found if canonicalize_name(each.name) == canonicalize_name(name)), None)

    def modules_of(self, package: PackageFiles) -> list[str]:
        """The modules that a user of the package would import. Its name is the best hint."""
        modules = self._modules(package) or {(name,) for name in package.top_level if name.isidentifier()}
        names = {_letters(name) for name in (package.name, *package.provides)}
        if named := {module for module in modules if _letters("".join(module)) in names}:
            # The shortest, since google.cloud.storage is meant rather than google.cloud.storage._.
            return [".".join(min(named, key=lambda module: (len(module), len("".join(module)), module)))]
        # A folder that is no package is a namespace, whose parts are the modules.
        tops = {each for each in modules if not any(each[:depth] in modules for depth in range(1, len(each)))}
        tops = {module for module in tops if STRAY.isdisjoint(module)}
        public = {module for module in tops if not any(part.startswith("_") for part in module)} or tops
        alike = {module for module in public if any(_resemble(module[-1], name) for name in names)}
        top_level = {module for module in public if len(module) == 1}
        chosen = sorted(alike or top_level or public, key=lambda module: (len(module), module))
        return [".".join(module) for module in chosen[:_MOST_MODULES]]

    def _modules(self, package: PackageFiles) -> set[tuple[str, ...]]:
        # A .pth file may add a folder inside site-packages, so the longest one that fits is taken.
        folders = [f"{each}/" for each in sorted(self.path, key=len, reverse=True)]
        found = set()
        for path in package.files:
            folder = next((each for each in folders if path.startswith(each)), None)
            if not folder or not (module := module_path(path[len(folder) :])):
                continue
            parts = tuple(module.split("/"))
            # A plain .so file is as likely a library for ctypes, or for other modules to link with.
            is_library = path.endswith(f"{module}.so") and (len(parts) > 1 or parts[0].startswith("lib"))
            if all(part.isidentifier() for part in parts) and not is_library:
                found.add(parts)
        return {module for module in found if not module[0].startswith("__editable__")}


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


def _resemble(module: str, distribution: str) -> bool:
    letters = _letters(module)
    return len(letters) > 2 and (letters in distribution or distribution in letters)
