"""The rule for when two packages of one env clash. `build` warns by it, and `verify` fails by it."""

import ast
import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import combinations

from packaging.utils import canonicalize_name

from builder.model.package_files import CODE, STRAY, PackageFiles, module_path
from builder.model.wording import counted

Reader = Callable[[PackageFiles, str], bytes | None]
"""Returns a package's own copy of a file, or None if that is not to be had."""

# These packages overlap others on purpose, and work with either copy.
_INTENDED = {
    "pytest": "/py.py",  # It stands in for the package py, which Python prefers if it is there.
    "fastapi-cli": "/bin/fastapi",  # fastapi's own launcher only calls this one's function.
}
_IN_SITE = re.compile(r"/(?:site|dist)-packages/(.+)")
_NOT_A_PROGRAM = re.compile(r"/bin/(__init__\.py|README|LICEN[CS]E|NOTICE)[^/]*$")
_DECLARES_NAMESPACE = re.compile(
    r"extend_path|declare_namespace|AddPackagePath|import (pkgutil|pkg_resources)$"
)
_USUAL_STUBS = {
    hashlib.sha256((text.replace("'", quote) + end).encode()).hexdigest()
    for text in (
        "",
        "__path__ = __import__('pkgutil').extend_path(__path__, __name__)",
        "from pkgutil import extend_path\n__path__ = extend_path(__path__, __name__)",
        "__import__('pkg_resources').declare_namespace(__name__)",
    )
    for quote in "'\""
    for end in ("", "\n", "\r\n")
}
# A licence header and a namespace declaration fit in this.
_LARGEST_STUB = 2000


@dataclass(frozen=True)
class Clash:
    env: str
    packages: tuple[str, str]
    """As they are shown, with their versions."""
    names: tuple[str, ...]
    """The names by which the two are asked for, and ignored."""
    paths: tuple[str, ...]
    """The files that both own, the most telling first."""

    def __str__(self) -> str:
        more = f" and {counted(len(self.paths) - 1, 'more file')}" if self.paths[1:] else ""
        both = " and ".join(self.packages)
        return f"in {self.env}, {both} both own {self.paths[0]}{more}, with different contents"

    @property
    def remedy(self) -> str:
        return f"remove {self.names[0]} or {self.names[1]}, or choose versions of them that go together"


def find_clashes(env: str, packages: Iterable[PackageFiles], read: Reader) -> list[Clash]:
    """One clash for each pair of packages that own a module, program or library with different contents."""
    owners: dict[str, dict[PackageFiles, list[str]]] = defaultdict(dict)
    for package in sorted(packages, key=lambda package: (package.name, package.kind, package.version)):
        for path in package.files:
            module = module_path(path) if "-packages/" in path else None
            owners[f"module {module}" if module else path].setdefault(package, []).append(path)
    found: dict[tuple[PackageFiles, PackageFiles], set[str]] = defaultdict(set)
    for claims in owners.values():
        for one, other in combinations(claims, 2):
            for path in _differing(one, claims[one], other, claims[other], read):
                found[one, other].add(path)
    return [
        Clash(
            env,
            (str(one), str(other)),
            (one.name, other.name, *one.provides, *other.provides),
            tuple(sorted(paths, key=lambda path: (".so." not in path, path.count("/"), path))),
        )
        for (one, other), paths in found.items()
    ]


def _differing(
    one: PackageFiles, ours: list[str], other: PackageFiles, theirs: list[str], read: Reader
) -> Iterator[str]:
    """Compare two packages' files for one thing. If they share no path, one module hides the other."""
    claims = [(package, path) for package, paths in ((one, ours), (other, theirs)) for path in paths]
    if any(_is_harmless(*claim) for claim in claims):
        return
    shared = set(ours) & set(theirs)
    differing = [path for path in shared if not one.files[path] or one.files[path] != other.files[path]]
    if (differing or not shared) and not all(_is_namespace_stub(*claim, read) for claim in claims):
        yield from differing or ours[:1]


def _is_harmless(package: PackageFiles, path: str) -> bool:
    if (intended := _INTENDED.get(canonicalize_name(package.name))) and path.endswith(intended):
        return True
    if not (inside := _IN_SITE.search(path)):
        # Outside site-packages, a Python file is a module only in the standard library.
        is_data = path.endswith(".py") and not re.search(r"/s?bin/[^/]+$|/lib/python", path)
        return is_data or not CODE.search(path) or bool(_NOT_A_PROGRAM.search(path))
    names = inside[1].split("/")
    return not CODE.search(path) or names[0].partition(".")[0] in STRAY or "tests" in names


def _is_namespace_stub(package: PackageFiles, path: str, read: Reader) -> bool:
    """Whether the file is an `__init__.py` that only makes its folder a package."""
    if not path.endswith("/__init__.py"):
        return False
    if package.files[path] in _USUAL_STUBS:
        return True
    if (source := read(package, path)) is not None:
        return _has_no_code(source)
    # The other package's copy has replaced it, so judge by its size, and by whether the package
    # keeps its code in folders further down, as the parts of a namespace do.
    folder = path.removesuffix("__init__.py")
    below = [each.removeprefix(folder) for each in package.files if each.startswith(folder) and each != path]
    return package.sizes.get(path, 0) <= _LARGEST_STUB and bool(below) and all("/" in each for each in below)


def _has_no_code(source: bytes) -> bool:
    try:
        statements = ast.parse(source).body
    except (SyntaxError, ValueError):
        return False
    return all(
        isinstance(statement, ast.Pass)
        or (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant))
        or (isinstance(statement, ast.ImportFrom) and statement.module == "__future__")
        or _DECLARES_NAMESPACE.search(ast.unparse(statement))
        for statement in statements
    )
