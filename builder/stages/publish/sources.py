"""What `push --from` reads: an OCI layout, or an image in a registry."""

import hashlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Protocol

from builder.adapters.registry import Repository, Stream
from builder.errors import InputError, Origin, RefusedError, SurroundingsError, nearest, shown
from builder.model import oci
from builder.model.oci_documents import MAX_DOCUMENT_BYTES, Descriptor, Index, MalformedError, parsed
from builder.model.reference import Reference
from builder.model.wording import listed
from builder.stages.publish.referrers import referrers_of

_CHUNK_BYTES = 1 << 20
_WRITE_AGAIN = "Write the layout again with imagebuild build --oci, and copy the whole folder."


class Source(Protocol):
    """Every byte that a source gives has been compared with its digest, or is before the last one comes."""

    reference: Reference | None
    """The repository from which a registry may mount the blobs."""

    def top(self) -> bytes:
        """The manifest or index that the source names."""

    def manifest(self, entry: Descriptor) -> bytes: ...

    def blob(self, entry: Descriptor) -> Stream: ...

    def check(self, entry: Descriptor) -> None:
        """Raise if the blob is missing or damaged, where that can be told without a download."""

    def referrers(self, digest: str) -> list[Descriptor]: ...


def source_named(text: str, name: str | None) -> Source:
    """`name` chooses among the images of a layout."""
    if "@sha256:" in text and not text.startswith(("/", ".")):
        return Pushed(Reference.parse(text))
    if text and os.path.isdir(text):
        return Layout(Path(text), name)
    remedy = "Name the folder that build --oci wrote, or an image by its digest: REPO@sha256:..."
    # Hide the text before a stray @, which may be a password.
    safe = f"***@{text.rpartition('@')[2]}" if "@" in text else text
    raise InputError(f"--from {safe!r} is neither a folder nor a reference with a digest", remedy)


class Pushed:
    def __init__(self, reference: Reference) -> None:
        self.reference: Reference | None = reference
        self._digest, self._remote = str(reference.digest), Repository(reference)

    def __str__(self) -> str:
        return str(self.reference)

    def top(self) -> bytes:
        if (content := self._remote.read_manifest(self._digest)) is None:
            raise InputError(f"there is no image {self}", "Check the repository's name and the digest.")
        return content

    def manifest(self, entry: Descriptor) -> bytes:
        if (content := self._remote.read_manifest(entry.digest)) is None:
            raise SurroundingsError(f"{self} has lost its manifest {entry.digest}", "Push the image again.")
        return content

    def blob(self, entry: Descriptor) -> Stream:
        wrong = RefusedError(
            f"{self} served other content than {entry.digest}",
            "Check the registry's storage, and any proxy in front of it.",
        )
        return Stream(
            entry.size, lambda: _compared(self._remote.read_blob(entry.digest, entry.size), entry, wrong)
        )

    def check(self, entry: Descriptor) -> None:
        pass

    def referrers(self, digest: str) -> list[Descriptor]:
        return referrers_of(self._remote, digest)


class Layout:
    """It may come from a job that ran the image, so it must not lead us to a file outside its folder."""

    reference: Reference | None = None

    def __init__(self, folder: Path, name: str | None) -> None:
        self._folder, self._name = folder, name

    def __str__(self) -> str:
        return shown(self._folder)

    def top(self) -> bytes:
        if not os.path.lexists(self._folder / "oci-layout"):
            cause = f"{self} is not an OCI layout: it has no file named oci-layout"
            raise InputError(cause, "Name the folder that build --oci wrote.")
        origin = Origin(self._folder / "index.json")
        with self._open("index.json") as file:
            try:
                entries = parsed(Index, file.read(MAX_DOCUMENT_BYTES)).manifests or []
            except MalformedError as error:
                raise InputError(f"the layout's index is damaged: {error}", _WRITE_AGAIN, origin) from None
        return self.manifest(self._chosen(entries, origin))

    def _chosen(self, entries: list[Descriptor], origin: Origin) -> Descriptor:
        named = [((each.annotations or {}).get(oci.NAME_IN_LAYOUT), each) for each in entries]
        # A name is printed, and a CI log obeys some lines, so control characters are escaped.
        names = sorted({ascii(name)[1:-1][:128] for name, _ in named if name})
        if self._name and names:
            entries = [each for name, each in named if name == self._name]
            if not entries:
                raise InputError(f"the layout has no image {self._name}", nearest(self._name, names), origin)
        if not entries:
            raise InputError("the layout has no image", _WRITE_AGAIN, origin)
        if len({each.digest for each in entries}) == 1:
            return entries[0]
        if len(names) > 1 and not self._name:
            remedy = "Say which to push: imagebuild push NAME REPO --from DIR"
            raise InputError(f"the layout has several images: {listed(names)}", remedy, origin)
        raise InputError("the layout has several images, and no name tells them apart", _WRITE_AGAIN, origin)

    def manifest(self, entry: Descriptor) -> bytes:
        return read_small(self, entry)

    def blob(self, entry: Descriptor) -> Stream:
        parts = ("blobs", *entry.digest.split(":"))
        cause = "this blob is damaged: it does not have the digest and size that the image gives"
        wrong = RefusedError(cause, _WRITE_AGAIN, Origin(self._folder.joinpath(*parts)))

        def chunks() -> Iterator[bytes]:
            with self._open(*parts) as file:
                yield from _compared(iter(lambda: file.read(_CHUNK_BYTES), b""), entry, wrong)

        return Stream(entry.size, chunks)

    def check(self, entry: Descriptor) -> None:
        for _ in self.blob(entry).chunks():
            pass

    def referrers(self, digest: str) -> list[Descriptor]:
        return []

    def _open(self, *parts: str) -> BinaryIO:
        path = self._folder
        try:
            for part in parts:
                mode = (path := path / part).lstat().st_mode
                if stat.S_ISLNK(mode):
                    raise InputError("a layout may hold no link, and this is one", _WRITE_AGAIN, Origin(path))
            if not stat.S_ISREG(mode):
                raise InputError("this is not a plain file", _WRITE_AGAIN, Origin(path))
            return path.open("rb")
        except (FileNotFoundError, NotADirectoryError):
            raise InputError(f"the layout {self} lacks {'/'.join(parts)}", _WRITE_AGAIN) from None
        except OSError as error:
            remedy = "Check its permissions."
            raise InputError(f"cannot read {shown(path)}: {error.strerror}", remedy) from None


def read_small(source: Source, entry: Descriptor) -> bytes:
    """A manifest or a config, which is held in memory."""
    if entry.size > MAX_DOCUMENT_BYTES:
        raise MalformedError(f"{entry.digest} is larger than 4 MiB")
    return b"".join(source.blob(entry).chunks())


def _compared(chunks: Iterator[bytes], entry: Descriptor, wrong: RefusedError) -> Iterator[bytes]:
    """Hold back the last chunk until the digest fits, so that no registry gets the whole of a wrong blob."""
    hashed, size, held = hashlib.sha256(), 0, b""
    for chunk in chunks:
        hashed.update(chunk)
        if (size := size + len(chunk)) > entry.size:
            raise wrong
        if held:
            yield held
        held = chunk
    if (f"sha256:{hashed.hexdigest()}", size) != (entry.digest, entry.size):
        raise wrong
    yield held
