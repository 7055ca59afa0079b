"""What a .deb says about itself."""

import posixpath
import re
import tarfile
from typing import IO

from builder.adapters.deb_control import deb_members, read_control
from builder.formats.debian_copyright import copyright_licenses, paragraphs, source_package
from builder.model.lock import LockedFile
from builder.model.metadata import Facts, Package
from builder.stages.lock.metadata.archives import tar_content

_DOCS = re.compile(r"usr/share/doc/([a-z0-9][a-z0-9.+-]*)(/copyright)?")


def deb_facts(file: IO[bytes], pin: LockedFile) -> Facts:
    source, version = source_package(next(paragraphs(read_control(file))))
    own = (f"usr/share/doc/{pin.name}", f"usr/share/doc/{pin.name}/copyright")
    documents = (documented(*entry) for entry in deb_members(file, "data") if entry[0] in own)
    package = next(filter(None, documents), Package(name=pin.name))
    return Facts(**package.model_dump() | {"source": source, "source_version": version})


def documented(path: str, tar: tarfile.TarFile, member: tarfile.TarInfo) -> Package | None:
    """The package and its licences, if this member is a copyright file or a link to another package's."""
    if not (found := _DOCS.fullmatch(path)):
        return None
    if member.issym() or member.islnk():
        folder = posixpath.dirname(path) if member.issym() else ""
        target = _DOCS.fullmatch(posixpath.normpath(posixpath.join(folder, member.linkname)).lstrip("/"))
        return Package(name=found[1], licenses_of=target[1] if target else None)
    if found[2] and member.isfile():
        text = tar_content(tar, member).decode(errors="replace")
        return Package(name=found[1], licenses=copyright_licenses(text))
    return None
