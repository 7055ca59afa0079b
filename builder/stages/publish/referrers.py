"""OCI referrers: manifests, such as an SBOM's or a signature's, that name an image as their subject."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from builder.adapters.registry import RefusalError, Repository
from builder.errors import SurroundingsError
from builder.model import oci
from builder.model.attestations import Attachment
from builder.model.oci_documents import Descriptor, Document, Index, MalformedError, parsed
from builder.progress import log
from builder.stages.publish.destination import Blob, Destination


def attach(destination: Destination, attachments: Sequence[Attachment]) -> None:
    contents = [oci.EMPTY_CONFIG, *(each.content for each in attachments)]
    blobs = [Blob(oci.digest_of(each), len(each), each) for each in contents]
    destination.upload(destination.lacks(blobs), title="Attach to")
    add_referrers(destination, [each.manifest for each in attachments])


def add_referrers(destination: Destination, referrers: Sequence[Document]) -> None:
    """Store manifests whose blobs are there, and make sure that their subjects list them."""
    entries = defaultdict(list)
    for referrer in referrers:
        destination.put(referrer.digest, referrer.content, referrer.media_type)
        subject, entry = referrer.as_referrer()
        entries[subject].append(entry)
    for subject, own in entries.items():
        with _reading_list(subject):
            if (listed := destination.remote.referrers(subject)) is None:
                _list_under_tag(destination, subject, own)
            elif {entry["digest"] for entry in own} - {entry.digest for entry in listed}:
                log.warning("the registry took the referrers of %s, but does not list them all yet", subject)


def referrers_of(repository: Repository, subject: str) -> list[Descriptor]:
    with _reading_list(subject):
        if (found := repository.referrers(subject)) is not None:
            return found
        listing = repository.read_manifest(oci.referrers_tag(subject))
        return (listing and parsed(Index, listing).manifests) or []


def _list_under_tag(destination: Destination, subject: str, entries: Sequence[dict[str, Any]]) -> None:
    """Add to the index that stands in for the referrers API. Other tools' entries stay as they are."""
    tag = oci.referrers_tag(subject)
    listing = destination.remote.read_manifest(tag) or oci.index_of([])
    known = {each.digest for each in parsed(Index, listing).manifests or ()}
    if not (new := {each["digest"]: each for each in entries if each["digest"] not in known}):
        return
    index = json.loads(listing)
    index["manifests"] = [*(index["manifests"] or ()), *new.values()]
    try:
        destination.put(tag, oci.canonical_json(index), oci.INDEX_TYPE)
    except RefusalError as error:
        remedy = (
            "This registry has no referrers API, so tags that start with sha256- must be allowed to move."
        )
        raise SurroundingsError(error.cause, remedy) from None


@contextmanager
def _reading_list(subject: str) -> Iterator[None]:
    try:
        yield
    except MalformedError as error:
        remedy = f"If the repository has a tag {oci.referrers_tag(subject)} that is no index, delete it."
        raise SurroundingsError(
            f"the list of the referrers of {subject} is malformed: {error}", remedy
        ) from None
