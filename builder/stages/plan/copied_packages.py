"""Local packages under a lock that has no build requirements for them, as released versions wrote it.

Their modules are copied in, and no build backend runs. These bytes are part of those images' digests.
"""

import csv
import io
import json
import os
import posixpath
import stat
from collections.abc import Iterator
from pathlib import Path

from packaging.utils import canonicalize_name

from builder.errors import InputError
from builder.model.definition import LocalPackage
from builder.model.layout import prefix_of, site_packages
from builder.model.plan import Executable
from builder.model.target import Target
from builder.stages.plan.scripts.wheels import BadWheel, launcher
from builder.stages.plan.user_files import unignored


def copied_package_files(target: Target) -> dict[str, bytes]:
    """The installed files of every local package, keyed by path relative to the root."""
    files: dict[str, bytes] = {}
    for name, env in target.definition.envs.items():
        prefix = prefix_of(name)
        site = f"{prefix[1:]}/{site_packages(target.lock.python)}"
        for package in env.folders:
            installed = _installed(package, target, prefix)
            files |= {posixpath.normpath(f"{site}/{path}"): data for path, data in installed.items()}
    return files


def code_files(package: LocalPackage, target: Target) -> Iterator[Path]:
    """The package's module files, except those that a .dockerignore excludes."""
    for module in package.modules:
        top = (package.code / module).resolve()
        below = unignored(top, target) if top.is_dir() else [""]
        yield from (package.code / module / path for path in below if (top / path).is_file())


def _installed(package: LocalPackage, target: Target, prefix: str) -> dict[str, bytes]:
    """One package's installed files, keyed by path relative to site-packages."""
    files: dict[str, bytes] = {}
    for path in code_files(package, target):
        kind = Executable if path.stat().st_mode & stat.S_IXUSR else bytes
        files[path.relative_to(package.code).as_posix()] = kind(path.read_bytes())
    try:
        for name, entry_point in package.scripts.items():
            files[f"../../../bin/{name}"] = Executable(launcher(name, entry_point, f"{prefix}/bin/python"))
    except BadWheel as error:
        raise InputError(f"{package.name}: {error}", "Correct the script.", package.origin) from None
    info = f"{canonicalize_name(package.name).replace('-', '_')}-{package.version}.dist-info"
    texts = {
        "METADATA": f"Metadata-Version: 2.1\nName: {package.name}\nVersion: {package.version}\n",
        "INSTALLER": "imagebuild\n",
        # This marks a local package, which no lock lists. The real path would change the digest.
        "direct_url.json": json.dumps({"url": f"file:///{package.name}", "dir_info": {}}),
    }
    files |= {f"{info}/{name}": text.encode() for name, text in texts.items()}
    record = io.StringIO()
    csv.writer(record, lineterminator="\n").writerows(
        [path, "", ""] for path in sorted([*files, f"{info}/RECORD"])
    )
    return files | {f"{info}/RECORD": os.fsencode(record.getvalue())}
