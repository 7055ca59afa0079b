"""Builds the local package that build.json describes into built/, with the wheels in requires/.

Usage: PREFIX/bin/python build_local.py. It runs itself again in a new venv for each of the backend's hooks.
"""

from __future__ import annotations

import base64
import csv
import hashlib
import importlib
import io
import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zipfile import ZipFile, ZipInfo

WORK = Path(__file__).absolute().parent
EPOCH = 315532800
UNLOCKED = 86
"""The exit code if the backend asks for a package that the lock lacks."""

# setuptools-scm adds the files that git tracks to a wheel. This plug-in lists them without git.
FILE_FINDER = {
    "imagebuild_files-0.dist-info/METADATA": "Metadata-Version: 2.1\nName: imagebuild-files\nVersion: 0\n",
    "imagebuild_files-0.dist-info/entry_points.txt": (
        "[setuptools.file_finders]\nimagebuild = imagebuild_files:find\n"
    ),
    "imagebuild_files.py": (
        f"import json\ndef find(folder=''):\n    return json.load(open('{WORK}/build.json'))['tracked']\n"
    ),
}


def main(settings: dict[str, Any]) -> None:
    os.umask(0o022)
    venv, prefix = WORK / "venv", sys.prefix
    create_venv(venv, with_file_finder=bool(settings["tracked"]))
    root = Path(shutil.move(str(WORK / "source"), settings["root"]))
    for path in root.rglob("*"):
        # Cython keeps a C file, which may be stale, unless its source is newer.
        os.utime(path, (EPOCH + 2 * (path.suffix == ".pyx"),) * 2)
    # Debug information would name the build's temporary folders.
    flags = f"-O2 -g0 -I{prefix}/include"
    env = {
        "PATH": f"{venv}/bin:{prefix}/bin:{os.environ['PATH']}",
        "HOME": str(WORK),
        "LC_ALL": "C.UTF-8",
        "PYTHONHASHSEED": "0",
        "SOURCE_DATE_EPOCH": str(EPOCH),
        "PIP_NO_INDEX": "1",
        "CFLAGS": flags,
        "CXXFLAGS": flags,
        "LDFLAGS": f"-L{prefix}/lib -Wl,-rpath,{prefix}/lib",
        # Bytecode stays out of the source, from where a backend might pack it.
        "PYTHONPYCACHEPREFIX": str(WORK / "bytecode"),
        **settings["variables"],
    }

    def call(hook: str, *arguments: str) -> Any:
        command = [str(venv / "bin/python"), str(WORK / "build_local.py"), hook, *arguments]
        if subprocess.run(command, cwd=root / settings["folder"], env=env).returncode:
            sys.exit(1)
        return json.loads((WORK / "result.json").read_text())

    if lacking := unlocked(call("get_requires_for_build_wheel"), settings["locked"]):
        print(f"The build backend asks for {', '.join(lacking)}, which is not locked.")
        sys.exit(UNLOCKED)
    for folder in ("raw", "built"):
        (WORK / folder).mkdir()
    name = call("build_wheel", str(WORK / "raw"))
    repack(WORK / "raw" / name, WORK / "built" / name, settings["name"])


def create_venv(venv: Path, with_file_finder: bool) -> None:
    from venv import create

    if TYPE_CHECKING:
        from . import on_disk, wheels
    else:
        import on_disk
        import wheels

    create(venv, symlinks=True)
    site = os.path.relpath(sysconfig.get_path("purelib"), sys.prefix)
    for path in sorted(WORK.glob("requires/*.whl")):
        with ZipFile(path) as wheel:
            for name, (content, executable) in wheels.installed_files(wheel, str(venv), site).items():
                data = content if isinstance(content, bytes) else wheel.read(content)
                on_disk.write(venv / name, data, 0o755 if executable else 0o644)
    for name, text in FILE_FINDER.items() if with_file_finder else ():
        on_disk.write(venv / site / name, text.encode())


def unlocked(asked: list[str], locked: dict[str, str]) -> list[str]:
    if TYPE_CHECKING:
        from packaging.requirements import Requirement
        from packaging.utils import canonicalize_name
    else:
        from pip._vendor.packaging.requirements import Requirement
        from pip._vendor.packaging.utils import canonicalize_name

    def is_met(need: Requirement) -> bool:
        version = locked.get(canonicalize_name(need.name))
        return version is not None and need.specifier.contains(version, prereleases=True)

    needs = [need for need in map(Requirement, asked) if not need.marker or need.marker.evaluate()]
    return [f"{need.name}{need.specifier}" for need in needs if not is_met(need)]


def call_hook(settings: dict[str, Any], hook: str, *arguments: str) -> None:
    """Call one of the backend's hooks, as PEP 517 has them."""
    sys.path[:1] = map(os.path.abspath, settings["backend_path"])
    module, _, attributes = settings["backend"].partition(":")
    backend = importlib.import_module(module)
    for attribute in filter(None, attributes.split(".")):
        backend = getattr(backend, attribute)
    del sys.argv[1:]
    is_optional = hook != "build_wheel" and not hasattr(backend, hook)
    result = [] if is_optional else getattr(backend, hook)(*arguments)
    (WORK / "result.json").write_text(json.dumps(result))


def repack(raw: Path, built: Path, name: str) -> None:
    """Give the same files the same bytes, and mark the wheel as a local package's."""
    with ZipFile(raw) as wheel:
        members = [member for member in wheel.infolist() if not member.is_dir()]
        files = {m.filename: (wheel.read(m), bool(m.external_attr >> 16 & 0o111)) for m in members}
    info = next(p.split("/")[0] for p in files if p.count("/") == 1 and p.endswith(".dist-info/METADATA"))
    # The real path would change the digest.
    marker = json.dumps({"url": f"file:///{name}", "dir_info": {}})
    files[f"{info}/direct_url.json"] = marker.encode(), False
    files.pop(f"{info}/RECORD", None)
    record = io.StringIO()
    writer = csv.writer(record, lineterminator="\n")
    for path, (data, _) in sorted(files.items()):
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
        writer.writerow([path, f"sha256={digest}", len(data)])
    writer.writerow([f"{info}/RECORD", "", ""])
    files[f"{info}/RECORD"] = record.getvalue().encode(), False
    with ZipFile(built, "w") as wheel:
        for path, (data, executable) in sorted(files.items()):
            member = ZipInfo(path)
            member.external_attr = (0o100755 if executable else 0o100644) << 16
            wheel.writestr(member, data)


if __name__ == "__main__":
    described = json.loads((WORK / "build.json").read_text())
    if sys.argv[1:]:
        call_hook(described, *sys.argv[1:])
    else:
        main(described)
