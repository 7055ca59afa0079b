"""The user's own files: what [[copy]] takes, and the certificates to trust."""

import hashlib
import os
import posixpath
import re
import ssl
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from builder.adapters.files import file_sha256, read_text
from builder.errors import InputError, Origin, shown
from builder.formats.dockerignore import Ignored
from builder.model.definition import Definition
from builder.model.layout import HOME, LOCK_PATH
from builder.model.plan import AppFile, CopiedFolder
from builder.model.target import Target
from builder.progress import log

# These differ between two checkouts of the same code. A `!` line in .dockerignore brings one back.
_IGNORED = ["**/.git", "**/__pycache__"]
_LOCK_FOLDER = posixpath.dirname(LOCK_PATH)
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", re.DOTALL)


def read_copies(target: Target) -> tuple[CopiedFolder, ...]:
    definition, copies = target.definition, []
    workdir = _normal(definition.spec.runtime.workdir)
    for index, copy in enumerate(definition.spec.copy_):
        named = definition.locate(copy.from_, "copy", index, "from")
        origin, to = definition.origin("copy", index, "from"), _normal(copy.to)
        source, own_name = Path(os.path.realpath(named)), None
        # The workdir and the lock's folder are made after the copies.
        is_folder = copy.to.endswith(("/", "/.")) or f"{workdir}/".startswith(f"{to}/") or to == _LOCK_FOLDER
        try:
            if stat.S_ISDIR(source.stat().st_mode):
                found = [_app_file(path, source / path) for path in unignored(source, target)]
            elif is_folder:
                found = [_app_file(_layer_name(named), source)]
            else:
                to, name = posixpath.split(to)
                found, own_name = [_app_file(name, source)], _layer_name(named)
        except OSError as error:
            cause = f"cannot read {shown(Path(error.filename or source))}: {error.strerror}"
            raise InputError(cause, "Correct the path; it is relative to the spec.", origin) from None
        files = tuple(file for file in found if file)
        if not files and not source.is_dir():
            cause = f"{shown(named)} is a socket, a pipe or a device, which an image cannot take"
            raise InputError(cause, "Name a file or a folder.", origin)
        if len(files) < len(found):
            log.warning("%s: left out the sockets, pipes and devices in the folder", origin)
        if not files:
            log.warning("%s: nothing to copy; the folder is empty, or all of it is ignored", origin)
        mode = int(copy.mode, 8) if copy.mode else None
        copies.append(
            CopiedFolder(
                to, files, own_name, str(definition.origin("copy", index, "to")), mode, source.is_dir()
            )
        )
    if workdir not in (HOME, "/", *(copy.folder for copy in copies)):
        copies.append(CopiedFolder(workdir, (), written_at=str(definition.origin("runtime", "workdir"))))
    return tuple(copies)


def reach(copies: Iterable[CopiedFolder], folders: Iterable[str]) -> bool:
    """Whether a copied file lands in one of these folders."""
    starts = tuple(posixpath.join(_normal(folder), "") for folder in folders)
    paths = (posixpath.join(copy.folder, file.path, "") for copy in copies for file in copy.files)
    return any(path.startswith(starts) for path in paths)


def _normal(path: str) -> str:
    return posixpath.normpath("/" + path.lstrip("/"))


def unignored(folder: Path, target: Target) -> list[str]:
    """The paths in a folder that neither its own .dockerignore nor the project's excludes."""
    paths = sorted(Ignored(folder, _IGNORED).walk(folder))
    root = target.build_dir.parents[2].resolve()
    if folder != root and folder.is_relative_to(root):
        ignored = Ignored(root)
        paths = [path for path in paths if f"{folder.relative_to(root)}/{path}" not in ignored]
    if root.is_relative_to(folder):
        outputs = (root / "build").relative_to(folder)
        paths = [path for path in paths if not Path(path).is_relative_to(outputs)]
    return paths


def _layer_name(source: Path) -> str:
    if source.name.startswith(".wh."):
        remedy = "Rename it, or list it in .dockerignore."
        raise InputError("in a layer, a name that starts with .wh. deletes a file", remedy, Origin(source))
    return source.name


def _app_file(path: str, source: Path) -> AppFile | None:
    _layer_name(source)
    mode = source.lstat().st_mode
    if stat.S_ISLNK(mode):
        return AppFile(path, source, link=os.readlink(source))
    if stat.S_ISDIR(mode):
        return AppFile(path, source)
    if not stat.S_ISREG(mode):
        return None  # A socket or a pipe.
    return AppFile(path, source, bool(mode & stat.S_IXUSR), file_sha256(source))


def read_certificates(definition: Definition) -> dict[str, bytes]:
    """Return one file per certificate. The rest of a PEM file is dropped: it may hold a private key."""
    found = {}
    for index, relative in enumerate(definition.spec.runtime.ca_certificates):
        keys = ("runtime", "ca-certificates", index)
        for certificate in _certificates(definition.locate(relative, *keys), definition.origin(*keys)):
            found[f"imagebuild-{hashlib.sha256(certificate).hexdigest()[:12]}.crt"] = certificate
    return found


def _certificates(path: Path, named_at: Origin) -> Iterator[bytes]:
    der = path.is_file() and path.read_bytes().startswith(b"\x30\x82")
    text = ssl.DER_cert_to_PEM_cert(path.read_bytes()) if der else read_text(path, named_at)
    blocks = _CERTIFICATE.findall(text)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata="\n".join(blocks))
    except (ssl.SSLError, ValueError, TypeError):
        remedy = "Give a PEM file, with a -----BEGIN CERTIFICATE----- block."
        raise InputError(f"{shown(path)} holds no valid certificate", remedy, named_at) from None
    return (ssl.DER_cert_to_PEM_cert(ssl.PEM_cert_to_DER_cert(block)).encode() for block in blocks)
