"""Reads small members of archives. A member is cut short at a size that no metadata reaches."""

import tarfile
from zipfile import ZipFile

MAX_MEMBER_BYTES = 64_000_000


def tar_content(tar: tarfile.TarFile, member: tarfile.TarInfo) -> bytes:
    file = tar.extractfile(member) if member.isfile() else None
    return file.read(MAX_MEMBER_BYTES) if file else b""


def zip_content(archive: ZipFile, path: str) -> bytes:
    with archive.open(path) as file:
        return file.read(MAX_MEMBER_BYTES)
