"""Which Debian package has a shared library. The rows are in the TOML file."""

import tomllib
from functools import cache
from importlib.resources import files

# Older releases and Ubuntu's name their libraries' packages as bookworm does. Later ones add "t64" to some.
_LIKE_BOOKWORM = ("bullseye", "bookworm", "focal", "jammy")


@cache
def library_packages(release: str) -> dict[str, str]:
    """The package of each known library, by the library's file name."""
    column = "bookworm" if release in _LIKE_BOOKWORM else "trixie"
    rows = tomllib.loads(files("builder.model").joinpath("debian_libraries.toml").read_text("utf-8"))
    found = {library: row if isinstance(row, str) else row.get(column) for library, row in rows.items()}
    return {library: package for library, package in found.items() if package}


def debian_package(library: str, release: str) -> str | None:
    """The package that has the library. A name with no version, such as libmagic.so, matches any."""
    packages = library_packages(release)
    any_version = (package for name, package in packages.items() if name.startswith(f"{library}."))
    return packages.get(library) or next(any_version, None)
