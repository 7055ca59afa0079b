"""Usage: import_each.py RESULTS MODULE... Imports the modules in turn, and writes a line of JSON for each.

This is the process that `imports.py` starts, so that an import cannot crash or hang the probe itself.
"""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import re
import subprocess
import sys
import traceback
from pathlib import Path
from typing import Any

NOT_OPENED = re.compile(r"([\w.+-]+): cannot open shared object file")
OF_THE_LOADER = re.compile(r"cannot open shared object file|undefined symbol|version `\S+' not found")
MOST_EXTENSIONS = 200
not_found: list[str] = []


def watch_library_searches() -> None:
    """A package that finds its library with ctypes reports the absence in words of its own."""
    import ctypes.util

    find_library = ctypes.util.find_library

    def watched(name: str) -> str | None:
        found = find_library(name)
        not_found.extend([] if found else [name])
        return found

    ctypes.util.find_library = watched


def chain(error: BaseException | None) -> list[BaseException]:
    """The error and those behind it, outermost first."""
    errors: list[BaseException] = []
    while error is not None and not any(error is each for each in errors):
        errors.append(error)
        error = error.__cause__ or error.__context__
    return errors


def unopened_file(error: BaseException) -> str:
    """The extension module or library that the loader failed on."""
    if isinstance(error, ImportError):
        return error.path or ""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return str(frames[-1].f_locals.get("name")) if frames else ""


def lacking(files: list[str]) -> list[str]:
    """Every library that the files need and the loader cannot find. The loader names only the first."""
    try:
        listed = subprocess.run(["ldd", *files], capture_output=True, text=True, errors="replace").stdout
    except OSError:
        return []
    # A package may load some libraries by hand before the module that needs them.
    loaded = Path("/proc/self/maps").read_text(errors="replace")
    return [name for name in re.findall(r"(\S+) => not found", listed) if f"/{name}" not in loaded]


def other_extensions(file: str) -> list[str]:
    package = re.match(r".*-packages/[^/]+(?=/)", file)
    found = Path(package[0]).rglob("*.so") if package else ()
    return sorted(str(path) for path in found if re.search(r"\.(cpython-|abi3)", path.name))[:MOST_EXTENSIONS]


def described(error: BaseException) -> dict[str, Any]:
    errors = chain(error)
    libraries: list[str] = []
    later: list[str] = []
    for each in errors:
        if names := NOT_OPENED.findall(str(each)):
            libraries += names
            if os.path.isfile(file := unopened_file(each)):
                libraries += lacking([file])
                later += lacking(other_extensions(file))
    words = " ".join(map(str, errors)).lower()
    # A wrapper, such as SWIG's, answers the loader's error by trying a module that never existed.
    root = next((each for each in reversed(errors) if OF_THE_LOADER.search(str(each))), error)
    frames = traceback.extract_tb(root.__traceback__)
    return {
        "error": f"{type(root).__name__}: {root}",
        "files": [*(frame.filename for frame in frames), str(getattr(root, "path", None))],
        "libraries": libraries,
        "later": later,
        "sought": [name for name in not_found if name.lower() in words],
    }


def main(results: str, *modules: str) -> None:
    # The probes' names must not hide the image's modules.
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(os.path.abspath(__file__))]
    with contextlib.suppress(ImportError):
        watch_library_searches()
    for name in modules:
        # A module that reads its command line must not find ours.
        sys.argv[1:] = []
        outcome = {}
        try:
            module = importlib.import_module(name)
            if type(getattr(module, "__path__", None)).__name__ == "_NamespacePath" and not module.__file__:
                raise ImportError(f"{name} is a folder whose __init__.py is gone")
        except SystemExit as error:
            outcome = {} if error.code in (0, None) else described(error)
        except BaseException as error:
            outcome = described(error)
        with open(results, "a", encoding="utf-8") as file:
            print(json.dumps(outcome), file=file)
    os._exit(0)  # Do not wait for threads that the modules started.


if __name__ == "__main__":
    main(*sys.argv[1:])
