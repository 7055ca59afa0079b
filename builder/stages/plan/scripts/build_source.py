"""Builds the folder or the sdist that build.json describes into built/, with the wheels in requires/.

Usage: PREFIX/bin/python build_source.py. It runs itself again in a new venv for each of the backend's hooks.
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
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zipfile import ZipFile, ZipInfo

WORK = Path(__file__).absolute().parent
EPOCH = 315532800
UNLOCKED = 86
"""The exit code if the backend asks for a package that the lock lacks."""
NEEDS_TOOLS = 87
"""The exit code if the wheel is linked with a library that only its build has."""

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
    if TYPE_CHECKING:
        from . import build_env
    else:
        import build_env

    os.umask(0o022)
    env = build_env.prepare(settings, FILE_FINDER if settings["tracked"] else {})
    source = unpacked(settings) if settings["archive"] else moved(settings)

    def call(hook: str, *arguments: str) -> Any:
        command = [str(build_env.VENV / "bin/python"), str(WORK / "build_source.py"), hook, *arguments]
        if subprocess.run(command, cwd=source, env=env).returncode:
            sys.exit(1)
        return json.loads((WORK / "result.json").read_text())

    if settings["locked"] is not None and (
        lacking := unlocked(call("get_requires_for_build_wheel"), settings["locked"])
    ):
        print(f"The build backend asks for {', '.join(lacking)}, which is not locked.")
        sys.exit(UNLOCKED)
    for folder in ("raw", "built"):
        (WORK / folder).mkdir()
    name = call("build_wheel", str(WORK / "raw"))
    if (WORK / "tools").exists() and needs_tools(WORK / "raw" / name):
        sys.exit(NEEDS_TOOLS)
    if settings["archive"]:
        os.rename(WORK / "raw" / name, WORK / "built" / name)
    else:
        repack(WORK / "raw" / name, WORK / "built" / name, settings["name"])


def needs_tools(path: Path) -> bool:
    shutil.unpack_archive(path, WORK / "wheel", "zip")
    return bool(subprocess.run(["bash", WORK / "tools.sh", "check", WORK / "wheel"]).returncode)


def unpacked(settings: dict[str, Any]) -> Path:
    """A fixed folder, since its name can reach the compiled code."""
    root = Path(settings["root"])
    shutil.unpack_archive(WORK / settings["archive"], root)
    first, *others = root.iterdir()
    return root if others else first


def moved(settings: dict[str, Any]) -> Path:
    root = Path(shutil.move(str(WORK / "source"), settings["root"]))
    for path in root.rglob("*"):
        # Cython keeps a C file, which may be stale, unless its source is newer.
        os.utime(path, (EPOCH + 2 * (path.suffix == ".pyx"),) * 2)
    return Path(root, settings["folder"])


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
    result = [] if is_optional else getattr(backend, hook)(*arguments, settings["config"] or None)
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
