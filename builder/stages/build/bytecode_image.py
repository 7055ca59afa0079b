"""Just enough of the image's Python to compile bytecode. The engine loads it in a fraction of the time."""

import posixpath
import re
from collections.abc import Iterable, Iterator

from builder.adapters.archive import Entry
from builder.model.layout import MAIN_PREFIX
from builder.stages.build.container import BuildContainer

_STANDARD_LIBRARY = re.compile(
    rf"{MAIN_PREFIX[1:]}/lib/python[^/]+/"
    r"(?!site-packages|config-|asyncio|distutils|email|ensurepip|idlelib|lib2to3|pydoc_data|test|tk|turtle|xml)"
)
_PROGRAM_FOLDERS = (f"{MAIN_PREFIX[1:]}/bin", f"{MAIN_PREFIX[1:]}/lib")


def loaded_by_python(container: BuildContainer) -> set[str]:
    """The paths of Python's executable and shared libraries, which vary with how conda linked it."""
    done = container.run([f"{MAIN_PREFIX}/bin/python", "-SBc", "print(open('/proc/self/maps').read())"])
    return set(re.findall(r" /(\S+)$", done.stdout, re.MULTILINE))


def compiler_entries(entries: Iterable[Entry], loaded: set[str]) -> Iterator[Entry]:
    for entry in entries:
        is_alias = entry.link and posixpath.dirname(entry.path) in _PROGRAM_FOLDERS
        if is_alias or entry.path in loaded or _STANDARD_LIBRARY.match(entry.path):
            yield entry
