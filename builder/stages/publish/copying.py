"""`push --from`: push, copy or tag an image that was built elsewhere. Nothing of it is unpacked or run."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from builder.errors import InputError, RefusedError, SurroundingsError
from builder.model import oci
from builder.model.building import PushReport
from builder.model.oci_documents import Config, Document, MalformedError, Member, parsed
from builder.model.platform import Platform
from builder.model.wording import listed
from builder.progress import log, track
from builder.stages.publish.additions import Additions
from builder.stages.publish.destination import Blob, Destination
from builder.stages.publish.referrers import add_referrers
from builder.stages.publish.sources import Source, read_small, source_named

_MOST_DOCUMENTS = 256
_RAY_LABEL = "dev.imagebuild.ray"


@dataclass(frozen=True)
class _Found:
    source: Source
    document: Document

    @cached_property
    def config(self) -> Config:
        assert self.document.config
        with _reading(self.source):
            return parsed(Config, read_small(self.source, self.document.config))


def push_from(
    sources: Sequence[str],
    destination: Destination,
    name: str | None = None,
    platforms: Sequence[Platform] = (),
    ray_versions: Collection[str] = (),
    additions: Additions | None = None,
) -> PushReport:
    """One source keeps its digest, and several go under a new index. `ray_versions` are a lock's."""
    trees = [_read(source_named(each, name)) for each in dict.fromkeys(sources)]
    if not trees:
        raise InputError("there is nothing to push", "Name an OCI layout, or a reference with a digest.")
    found = trees[0]
    documents = [each.document for each in found]
    if len({tree[-1].document.digest for tree in trees}) > 1 or platforms:
        images = _by_platform([each for tree in trees for each in tree])
        if missing := set(platforms) - set(images):
            cause = f"{listed(sources)} has no image for {min(missing)}"
            raise InputError(cause, f"Choose from: {', '.join(sorted(images))}.")
        if len(trees) > 1 or set(platforms) != set(images):
            found = [images[each] for each in sorted(set(platforms) or images)]
            documents = [each.document for each in found] + ([_index(found)] if len(found) > 1 else [])
    if ray_versions:
        _require_ray(_by_platform(found), str(name), ray_versions)
    name, top, store = name or destination.reference.name.rpartition("/")[2], documents[-1], None
    if additions:
        members = [Member(each.document, each.config) for each in _by_platform(found).values()]
        store = additions.prepare(name, top, members)
    pushed = _send_blobs(found, destination)
    reference = destination.publish([(each.content, each.media_type) for each in documents])
    _copy_referrers(found, destination)
    report = PushReport(name, reference, pushed)
    report = store(destination, report) if store else report
    destination.move_tag(top.content, top.media_type)
    return report


def _send_blobs(found: Sequence[_Found], destination: Destination, title: str = "Push") -> int:
    entries = {
        (entry.digest, entry.size): (each.source, entry) for each in found for entry in each.document.blobs
    }
    if any(not source.reference for source, _ in entries.values()):
        with track("Check the blobs"), ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda pair: pair[0].check(pair[1]), entries.values()))
    blobs = [
        Blob(entry.digest, entry.size, source.blob(entry), source.reference)
        for source, entry in entries.values()
    ]
    return destination.upload(destination.lacks(blobs), title=title)


def _copy_referrers(found: Sequence[_Found], destination: Destination) -> None:
    """Signatures and attestations follow their image. A registry that refuses them still gets the image."""
    subjects = [each for each in found if not destination.is_same_repository(each.source.reference)]
    referrers: dict[str, _Found] = {}
    try:
        # The list grows while it is read, because an SBOM may have a signature of its own.
        for subject in subjects:
            source = subject.source
            for entry in source.referrers(subject.document.digest):
                if len(referrers) >= _MOST_DOCUMENTS:
                    raise MalformedError(f"there are more than {_MOST_DOCUMENTS}")
                if entry.digest not in referrers:
                    referrers[entry.digest] = _Found(source, Document.parse(source.manifest(entry)))
                    subjects.append(referrers[entry.digest])
        if referrers:
            _send_blobs(list(referrers.values()), destination, "Copy the referrers to")
            add_referrers(destination, [each.document for each in referrers.values()])
    except (SurroundingsError, MalformedError) as error:
        log.warning("the image's signatures and other referrers were not all copied: %s", error)


@contextmanager
def _reading(source: Source) -> Iterator[None]:
    try:
        yield
    except MalformedError as error:
        remedy = "Build the image again. --from takes OCI images, and Docker's of schema 2."
        raise InputError(f"{source} has a malformed manifest or config: {error}", remedy) from None


def _read(source: Source) -> list[_Found]:
    """The source's documents. Each comes after those that it names, so the top one is last."""
    found: dict[str, Document] = {}
    seen: set[str] = set()

    def visit(content: bytes) -> None:
        document = Document.parse(content)
        for entry in document.manifests:
            if entry.digest not in seen:
                seen.add(entry.digest)
                if len(seen) > _MOST_DOCUMENTS:
                    raise MalformedError(f"it names more than {_MOST_DOCUMENTS} manifests")
                visit(source.manifest(entry))
            if entry.size != len(found[entry.digest].content):
                raise MalformedError(f"it gives the wrong size for {entry.digest}")
        for layer in (layer for layer in document.layers if layer.is_foreign):
            log.warning("%s has a foreign layer, which nodes will fetch elsewhere: %s", source, layer.digest)
        found[document.digest] = document

    with _reading(source):
        visit(source.top())
    return [_Found(source, document) for document in found.values()]


def _by_platform(found: Sequence[_Found]) -> dict[str, _Found]:
    """The images that can be run. BuildKit's attestations, whose platform is unknown, are not among them."""
    images: dict[str, _Found] = {}
    for each in found:
        if not each.document.config or each.config.architecture in ("", "unknown"):
            continue
        if (first := images.setdefault(each.config.name, each)).document.digest != each.document.digest:
            places = listed(list(dict.fromkeys(map(str, (first.source, each.source)))))
            cause = f"there are two different images for {each.config.name}, in {places}"
            raise InputError(cause, "Give --from one image for each platform.")
    if not images:
        raise InputError(f"{found[-1].source} has no image for any platform", "Name an image.")
    return images


def _index(images: Sequence[_Found]) -> Document:
    is_dockers = all(each.document.media_type == oci.DOCKER_MANIFEST_TYPE for each in images)
    descriptors = [each.document.descriptor(each.config) for each in images]
    return Document.parse(oci.index_of(descriptors, oci.DOCKER_INDEX_TYPE if is_dockers else oci.INDEX_TYPE))


def _require_ray(images: Mapping[str, _Found], name: str, locked: Collection[str]) -> None:
    for image in images.values():
        if (ray := image.config.label(_RAY_LABEL)) not in locked:
            has = f"has Ray {ray!r:.40}" if ray else "does not say which Ray it has"
            cause = f"{image.source} {has}, and the lock of {name} has {listed(sorted(locked))}"
            remedy = (
                "Check out the commit that built it, or leave out NAME to pin the image and not rayVersion."
            )
            raise RefusedError(cause, remedy)
