"""The repository that a push fills: its blobs first, then its manifests, and its tags last."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from builder.adapters.download import CONNECTIONS, Transfers
from builder.adapters.registry import RefusalError, Repository, Stream
from builder.errors import InputError, SurroundingsError
from builder.model import oci
from builder.model.reference import Reference
from builder.once import Once
from builder.progress import log, track


@dataclass(frozen=True)
class Blob:
    digest: str
    size: int
    content: Path | bytes | Stream
    also_in: Reference | None = None
    """A repository that has it already."""


class Destination:
    def __init__(self, repository: str, *, no_tag: bool = False) -> None:
        self.reference, self._once = Reference.parse_destination(repository), Once()
        if no_tag and self.reference.tag:
            cause = f"--no-tag sets only the lasting tag, but {repository} names another"
            raise InputError(cause, f"Push to {self.reference.name}, or leave out --no-tag.")
        self._tag = None if no_tag else self.reference.tag or "latest"

    @property
    def remote(self) -> Repository:
        return self._once(None, partial(Repository, self.reference, push=True))

    def is_same_repository(self, other: Reference | None) -> bool:
        here = self.reference
        return other is not None and (other.registry, other.repository) == (here.registry, here.repository)

    def has(self, blob: Blob) -> bool:
        """Whether it has the blob, or has now taken it from another repository of the same registry."""
        if self.remote.has_blob(blob.digest):
            return True
        source, here = blob.also_in, self.reference
        if not source or source.registry != here.registry or self.is_same_repository(source):
            return False
        mounting = partial(Repository, here, push=True, mounts_from=source.repository)
        return self._once(source.repository, mounting).mount_blob(blob.digest)

    def lacks(self, blobs: Sequence[Blob]) -> list[Blob]:
        blobs = list({blob.digest: blob for blob in blobs}.values())
        # One goes ahead, so that a wrong password is not tried on every connection at once.
        present = list(map(self.has, blobs[:1]))
        with ThreadPoolExecutor(CONNECTIONS) as pool:
            present += pool.map(self.has, blobs[1:])
        log.debug("%s has %d of %d blobs already", self.reference.name, sum(present), len(blobs))
        return [blob for blob, is_there in zip(blobs, present, strict=True) if not is_there]

    def upload(
        self,
        blobs: Sequence[Blob],
        on_failure: Callable[[Blob], None] = lambda _: None,
        *,
        title: str = "Push",
    ) -> int:
        """Return the bytes sent. `on_failure` may raise an error that tells more."""

        def send(blob: Blob) -> int:
            try:
                self.remote.put_blob(blob.digest, blob.content, transfers.advance)
            except (SurroundingsError, OSError):
                on_failure(blob)
                raise
            return blob.size

        with track(f"{title} {self.reference}", sum(blob.size for blob in blobs)) as progress:
            transfers = Transfers(progress)
            return transfers.run(send, sorted(blobs, key=lambda blob: -blob.size))

    def publish(self, documents: Sequence[tuple[bytes, str]]) -> str:
        """Store documents with their media types, and give the last its lasting tag and its reference."""
        *below, (top, media_type) = documents
        for document, kind in below:
            self.put(oci.digest_of(document), document, kind)
        digest = oci.digest_of(top)
        self._set_lasting_tag(top, media_type)
        self.remote.require_manifest(digest)
        return f"{self.reference.name}@{digest}"

    def move_tag(self, document: bytes, media_type: str) -> None:
        """This comes last, so that the user's tag never names an image that is not complete."""
        digest = oci.digest_of(document)
        try:
            if self._tag and self._tag != oci.lasting_tag(digest):
                self.put(self._tag, document, media_type)
        except RefusalError as error:
            pushed = f"{self.reference.name}@{digest}"
            remedy = "If the repository's tags are immutable, push to a new tag, or pass --no-tag."
            raise SurroundingsError(f"{error.cause}\nThe image is there, as {pushed}", remedy) from None

    def _set_lasting_tag(self, document: bytes, media_type: str) -> None:
        tag = oci.lasting_tag(digest := oci.digest_of(document))
        if (held := self.remote.digest_at(tag)) is None:
            try:
                self.put(tag, document, media_type)
            except RefusalError as error:
                if not error.refusal.is_of_immutable_tag or self.remote.digest_at(tag):
                    raise
                # An earlier push has set the tag, and the registry hides it from this login.
                self.put(digest, document, media_type)
        elif held != digest:
            cause = f"{self.reference.name}:{tag} names another image, {held}"
            raise SurroundingsError(cause, "Delete that tag, unless a manifest is pinned to that image.")

    def put(self, tag_or_digest: str, document: bytes, media_type: str) -> None:
        try:
            self.remote.put_manifest(tag_or_digest, document, media_type)
        except RefusalError:
            # A repository with immutable tags refuses even what it already has.
            if self.remote.digest_at(tag_or_digest) != oci.digest_of(document):
                raise
