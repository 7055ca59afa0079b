"""Prints the paths of all that it takes to start bytecode.py in a container, and to read its results."""

import importlib
import os
import sys

# Compiling loads these only for some sources: those with a \N escape, or in a multi-byte encoding.
LATE = ("unicodedata", "_multibytecodec", *(f"_codecs_{each}" for each in "cn hk iso2022 jp kr tw".split()))  # noqa: SIM905


def main() -> None:
    for name in ("bytecode", *LATE):
        importlib.import_module(name)
    library = os.path.dirname(os.__file__)
    paths = {f"{library}/encodings", "/etc/ld.so.cache", "/usr/lib/locale/C.utf8", "/usr/lib/locale/C.UTF-8"}
    for module in list(sys.modules.values()):
        found = (getattr(module, name, None) or "" for name in ("__file__", "__cached__"))
        paths |= {path for path in found if path.startswith(library) and "/encodings/" not in path}

    import re
    import shutil
    import subprocess

    programs = [
        sys.executable,
        "/usr/bin/env",
        "/usr/bin/sleep",
        *(str(shutil.which(name)) for name in ("sh", "tar")),
    ]
    linked = [*programs, *(path for path in paths if path.endswith(".so"))]
    needed = subprocess.run(["ldd", *linked], stdout=subprocess.PIPE, text=True, check=False).stdout
    paths |= {*programs, *re.findall(r"(/\S+) \(0x", needed)}
    print(*sorted({os.path.normpath(path) for path in paths if os.path.exists(path)}), sep="\n")


if __name__ == "__main__":
    main()
