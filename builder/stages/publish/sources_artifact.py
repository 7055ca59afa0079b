"""The manifests that keep a lock's files from a registry's garbage collection.

Nothing reads them back, because a file is asked for by its hash.
"""

from typing import Any

from builder.model import oci
from builder.model.lock import Lock, LockedFile
from builder.model.target import Target

ARTIFACT_TYPE = "application/vnd.imagebuild.sources.v1"
# ORAS gives any file this type, so registries that allow only known types take it.
_FILE_TYPE = "application/vnd.oci.image.layer.v1.tar"
# ECR allows 500 layers in a manifest, and once allowed 127.
FILES_IN_A_MANIFEST = 100
# With this, no manifest comes near the 4 MB that every registry takes.
_LONGEST_TITLE = 1000


def stored_files(lock: Lock) -> list[LockedFile]:
    """Some registries cannot store an empty blob, and nobody needs to download one."""
    return sorted((file for file in lock.files() if file.size), key=lambda file: (file.source, file.file))


def tagged_documents(target: Target) -> list[tuple[str, bytes, str]]:
    """The tag, content and media type of each manifest, and last those of the index that lists them.

    Each manifest has a tag too, since docker-registry collects one that only an index names.
    """
    files = stored_files(target.lock)
    # These make each manifest this lock's own, so deleting one never harms another lock.
    annotations = {
        "dev.imagebuild.sources.of": target.name,
        "dev.imagebuild.sources.platform": str(target.platform),
        "dev.imagebuild.sources.lock": f"sha256:{target.lock.checksum}",
    }
    parts = [files[at : at + FILES_IN_A_MANIFEST] for at in range(0, len(files), FILES_IN_A_MANIFEST)]
    manifests = [
        oci.artifact_manifest(ARTIFACT_TYPE, list(map(_descriptor, part)), annotations=annotations)
        for part in parts
    ]
    index = oci.index_of([oci.descriptor_of(manifest, oci.MANIFEST_TYPE) for manifest in manifests])
    tag = f"src-{oci.digest_of(index).removeprefix('sha256:')[:12]}"
    below = [(f"{tag}-{number}", manifest, oci.MANIFEST_TYPE) for number, manifest in enumerate(manifests, 1)]
    return [*below, (tag, index, oci.INDEX_TYPE)]


def _descriptor(file: LockedFile) -> dict[str, Any]:
    return {
        "mediaType": _FILE_TYPE,
        "digest": f"sha256:{file.sha256}",
        "size": file.size,
        "annotations": {"org.opencontainers.image.title": f"{file.source}/{file.file}"[:_LONGEST_TITLE]},
    }
