"""`bundle import`. The project is changed only after the whole bundle has been verified."""

import filecmp
import hashlib
import json
import os
import shutil
import stat
import tarfile
from pathlib import Path
from typing import IO

from builder.adapters.archive import CHUNK
from builder.adapters.files import read_text, replacing
from builder.errors import InputError, Origin, RefusedError, SurroundingsError, shown
from builder.model.wording import human_size, listed
from builder.progress import track
from builder.project import Project
from builder.project.lock_file import parse_lock
from builder.stages.bundle import format
from builder.stages.bundle.format import BundleReport, Manifest, Member, stays_inside

_COMPARED_FIELDS = ("name", "type", "size", "linkname")


class _DamagedError(Exception):
    pass


class _HashingReader:
    """Hashes a stream as it is read. The bundle may be a pipe, which can be read only once."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.hash, self.size = file, hashlib.sha256(), 0

    def read(self, size: int = -1, /) -> bytes:
        data = self._file.read(size)
        self.hash.update(data)
        self.size += len(data)
        return data


def import_bundle(project: Project, file: Path, *, overwrite: bool = False) -> BundleReport:
    try:
        opened = file.open("rb")
    except OSError as error:
        remedy = "Name a file that imagebuild bundle export wrote."
        raise InputError(f"cannot read {shown(file)}: {error.strerror}", remedy) from None
    with opened, project.cache.in_use(), project.cache.scratch() as scratch:
        stream = _HashingReader(opened)
        try:
            manifest = _unpack(project, stream, scratch, file)
            own = {m: scratch / str(i) for i, m in enumerate(manifest.members) if _in_project(m)}
            _check_complete(manifest, own, file)
        except (_DamagedError, tarfile.TarError) as error:
            remedy = "Copy it again, and compare its SHA-256 with the one that bundle export printed."
            raise InputError(f"the bundle is damaged: {error}", remedy, Origin(file)) from None
        while stream.read(CHUNK):
            pass
        _install(project.root, own, overwrite)
    locked = len(manifest.members) - len(own)
    return BundleReport(file, stream.size, stream.hash.hexdigest(), manifest.images, locked, len(own), [])


def _in_project(member: Member) -> str:
    return member.name.removeprefix(format.PROJECT) if member.name.startswith(format.PROJECT) else ""


def _unpack(project: Project, stream: _HashingReader, scratch: Path, file: Path) -> Manifest:
    """Verify each member. Put locked files in the cache, and project files in `scratch`, named by index."""
    try:
        tar = tarfile.open(fileobj=stream, mode="r|", bufsize=1 << 16)  # type: ignore[call-overload]  # noqa: SIM115
    except tarfile.TarError:
        raise _no_bundle(file) from None
    manifest = _read_manifest(tar, file)
    _check_names(manifest, file)
    store = project.cache.files
    size = sum(m.size for m in manifest.members if _in_project(m) or not store.path(m.sha256 or "").exists())
    if size > (free := shutil.disk_usage(scratch).free):
        cause = f"the bundle needs {human_size(size)} in {project.cache.root}, which has {human_size(free)}"
        raise SurroundingsError(cause, "Free some space, or set IMAGEBUILD_CACHE_DIR.")
    with track(f"Read {shown(file)}", sum(member.size for member in manifest.members)) as progress:
        for index, member in enumerate(manifest.members):
            info, expected = tar.next(), member.header()
            if info is None:
                raise _DamagedError(f"it ends before {member.name!r}")
            if any(getattr(info, key) != getattr(expected, key) for key in _COMPARED_FIELDS):
                raise _DamagedError(f"it has {info.name!r} where its manifest has {member.name!r}")
            if info.isfile():
                staged = scratch / str(index)
                if (sha256 := _save(tar.extractfile(info), staged)) != member.sha256:
                    raise _DamagedError(f"{member.name!r} has the wrong hash")
                if not _in_project(member):
                    store.adopt(staged, sha256)
            progress.advance(member.size)
        if extra := tar.next():
            raise _DamagedError(f"{extra.name!r} is not in its manifest")
    return manifest


def _no_bundle(file: Path) -> InputError:
    remedy = "Name a file that imagebuild bundle export wrote; decompress it first if it was compressed."
    return InputError("this is no bundle, or its start is damaged", remedy, Origin(file))


def _read_manifest(tar: tarfile.TarFile, file: Path) -> Manifest:
    info = tar.next()
    if not (info and info.name == format.MANIFEST and info.isfile() and (content := tar.extractfile(info))):
        raise _no_bundle(file)
    if info.size > format.MAX_MANIFEST_BYTES:
        raise _DamagedError(f"its manifest is larger than {human_size(format.MAX_MANIFEST_BYTES)}")
    try:
        data = json.loads(content.read())
        if isinstance(data, dict) and isinstance(data.get("format"), int) and data["format"] > format.FORMAT:
            cause = f"the bundle has format {data['format']}, and this imagebuild reads up to {format.FORMAT}"
            raise InputError(cause, "Upgrade imagebuild.", Origin(file))
        return Manifest.model_validate(data)
    except (ValueError, RecursionError):
        raise _DamagedError("its manifest cannot be read") from None


def _check_names(manifest: Manifest, file: Path) -> None:
    leaves = {Path(member.name) for member in manifest.members if member.kind != "folder"}
    for member in manifest.members:
        if member.name == f"{format.FILES}{member.sha256}" and member.kind == "file":
            continue
        if not stays_inside(_in_project(member), member.link) or leaves & set(Path(member.name).parents):
            cause = f"the bundle has a path that points outside the project: {member.name!r}"
            raise InputError(cause, "Do not trust it; export it again.", Origin(file))
        if bool(member.link) != (member.kind == "link"):
            raise _DamagedError("its manifest cannot be read")
    if len({member.name for member in manifest.members}) < len(manifest.members):
        raise _DamagedError("its manifest has a path twice")


def _save(content: IO[bytes], path: Path) -> str:
    with path.open("wb") as file:
        shutil.copyfileobj(stream := _HashingReader(content), file, CHUNK)
    return stream.hash.hexdigest()


def _check_complete(manifest: Manifest, own: dict[Member, Path], file: Path) -> None:
    staged = {Path(_in_project(member)): path for member, path in own.items() if member.sha256}
    names = {member.name for member in manifest.members}
    for image in manifest.images:
        path = Project().lock_path(image.name, image.platform)
        if path not in staged:
            raise _DamagedError(f"it lacks {path}")
        for locked in parse_lock(read_text(staged[path]), file / format.PROJECT / path).files():
            if format.FILES + locked.sha256 not in names:
                raise _DamagedError(f"it lacks {locked.filename}, which {path} names")


def _install(root: Path, own: dict[Member, Path], overwrite: bool) -> None:
    real_root, changed = root.resolve(), {}
    for member, staged in own.items():
        path = root / _in_project(member)
        if _is_unchanged(member, path, staged):
            continue
        if not path.parent.resolve().is_relative_to(real_root):
            cause = f"{shown(path)} would be written outside the project, through a link"
            raise InputError(cause, "Import into an empty folder.")
        changed[member] = path
    if not overwrite and (taken := [shown(path) for path in changed.values() if os.path.lexists(path)]):
        raise RefusedError(
            f"the project has other versions of {listed(taken, most=5)}",
            "The locked files are in the cache, and the project is as it was. "
            "For the bundle's versions, pass --overwrite, or import into an empty folder.",
        )
    # Links go last, so that none can redirect a path that was checked above.
    for member, path in sorted(changed.items(), key=lambda item: item[0].kind == "link"):
        if member.kind == "folder":
            path.mkdir(parents=True)
        elif member.kind == "link":
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            path.symlink_to(member.link)
        else:
            with replacing(path) as target, own[member].open("rb") as source:
                shutil.copyfileobj(source, target)
                os.fchmod(target.fileno(), member.header().mode)


def _is_unchanged(member: Member, path: Path, staged: Path) -> bool:
    if member.kind == "folder":
        return path.is_dir()
    if member.kind == "link":
        return path.is_symlink() and os.readlink(path) == member.link
    if not path.is_file() or bool(path.stat().st_mode & stat.S_IXUSR) != (member.kind == "program"):
        return False
    return filecmp.cmp(path, staged, shallow=False)
