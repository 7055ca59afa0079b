"""The files on which two builds of one plan disagree."""

import hashlib
import tarfile
from typing import cast

from builder.adapters.cache import Store
from builder.model.building import Difference
from builder.model.oci import Image, Layer
from builder.model.plan import Commands, Plan
from builder.stages.build.seal import opened


def differences(blobs: Store, plan: Plan, first: Image, second: Image) -> list[Difference]:
    found = []
    for one, other in zip(first.layers, second.layers, strict=True):
        if one.diff_id == other.diff_id:
            continue
        step = plan.layers[one.name]
        written_at = step.written_at if isinstance(step, Commands) else None
        before, after = _files(blobs, one), _files(blobs, other)
        for path in sorted(before.keys() | after.keys()):
            if path not in before or path not in after:
                what = "is in only one of the builds"
            elif aspects := [name for name, value in before[path].items() if after[path][name] != value]:
                what = f"differs in its {' and '.join(aspects)}"
            else:
                continue
            found.append(Difference(one.name, f"/{path}", what, written_at))
    return found


def _files(blobs: Store, layer: Layer) -> dict[str, dict[str, object]]:
    files: dict[str, dict[str, object]] = {}
    with opened(blobs, layer) as stream, tarfile.open(fileobj=stream, mode="r|") as tar:
        for member in tar:
            content: object = (member.type, member.linkname)
            if member.isfile():
                file = cast("tarfile.ExFileObject", tar.extractfile(member))
                content = hashlib.file_digest(file, "sha256").digest()
            files[member.name] = {"content": content, "mode": member.mode, "owner": (member.uid, member.gid)}
    return files
