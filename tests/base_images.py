"""Base images, made from layers that imagebuild has built."""

import gzip

from builder.adapters.archive import Entry, Inline, arranged, tar_stream
from builder.adapters.registry import Repository
from builder.model import oci
from builder.model.platform import Platform
from builder.model.reference import Reference
from builder.project import Project


def push_image(reference, built_layers, settings, files, platform=None):
    """Those layers of `build`'s JSON, with these files on top. Gives the reference and the manifest."""
    remote = Repository(parsed := Reference.parse(reference), push=True)
    entries = [Entry(path, Inline(data), 0o755) for path, data in files.items()]
    layers = [Project().cache.blobs.path(layer["digest"]).read_bytes() for layer in built_layers]
    layers.append(gzip.compress(b"".join(tar_stream(arranged(entries))), mtime=0))
    diff_ids = [oci.digest_of(gzip.decompress(layer)) for layer in layers]
    about = {"os": "linux", "architecture": (platform or Platform.of_machine()).arch}
    config = oci.canonical_json(
        about | {"config": settings, "rootfs": {"type": "layers", "diff_ids": diff_ids}}
    )
    for blob in (config, *layers):
        remote.put_blob(oci.digest_of(blob), blob, lambda size: None)
    manifest = {
        "schemaVersion": 2,
        "mediaType": oci.MANIFEST_TYPE,
        "config": _descriptor(oci.CONFIG_TYPE, config),
        "layers": [_descriptor(oci.LAYER_TYPE.format("gzip"), layer) for layer in layers],
    }
    document = oci.canonical_json(manifest)
    remote.put_manifest(oci.digest_of(document), document, oci.MANIFEST_TYPE)
    index = oci.index_of([_descriptor(oci.MANIFEST_TYPE, document) | {"platform": about}])
    remote.put_manifest(parsed.tag, index, oci.INDEX_TYPE)
    return reference, manifest


def _descriptor(media_type, blob):
    return {"mediaType": media_type, "digest": oci.digest_of(blob), "size": len(blob)}
