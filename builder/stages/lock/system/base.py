"""`[base] image` in a lock: its blobs for one platform, and the system that they hold."""

import re
from typing import Any

from builder.adapters.registry import PlatformImage
from builder.adapters.sources import base_image
from builder.adapters.sources.debian import deb822_fields
from builder.errors import InputError, SurroundingsError
from builder.model.definition import Definition
from builder.model.lock import LockedBase, LockedFile
from builder.model.oci import digest_of
from builder.model.platform import Platform
from builder.model.spec import BASE_PYTHON
from builder.project import Project

# The base's values of these variables are combined with the image's own.
_COMBINED = ("PATH", "LD_LIBRARY_PATH", "NVIDIA_VISIBLE_DEVICES")


def lock_base(
    project: Project, definition: Definition, platform: Platform, *, keep: LockedBase | None
) -> LockedBase | None:
    """Lock the image that the reference points at now, unless `keep` is given."""
    if not definition.spec.base.image:
        return None
    if keep:
        return keep
    reference, origin = base_image.reference_of(definition), definition.origin("base", "image")
    try:
        image = base_image.repository(reference).read_image(reference, platform)
        if image is None:
            remedy = "Correct the reference, or take that platform out of `platforms`."
            raise InputError(f"{reference} does not exist for {platform}", remedy, origin)
        manifest, config, *layers = _blobs(image)
        variables = dict(entry.split("=", 1) for entry in image.config.get("config", {}).get("Env") or ())
    except (ValueError, LookupError, TypeError, AttributeError):
        raise SurroundingsError(f"{reference} has a malformed manifest", "Push the image again.") from None

    files = base_image.system_files(project.cache, definition, layers)
    text = next((files[path] for path in base_image.OS_RELEASE if path in files), "")
    os_release = dict(re.findall(r"""^(\w+)=["']?([^"'\n]*)""", text, re.MULTILINE))
    glibc = re.match(r"\d+\.\d+", installed(files.get(base_image.DPKG_STATUS, "")).get("libc6", ""))
    release = os_release.get("VERSION_CODENAME", "")
    if os_release.get("ID") not in ("debian", "ubuntu") or not re.fullmatch("[a-z]+", release) or not glibc:
        found = os_release.get("PRETTY_NAME") or os_release.get("ID") or "a system without /etc/os-release"
        cause = f"{reference} is no release of Debian or Ubuntu with dpkg: it is {found}"
        raise InputError(cause, "Choose such an image, or leave out [base].", origin)
    taken = [prefix for prefix in base_image.PREFIXES if prefix in files]
    if taken and definition.spec.python != BASE_PYTHON:
        cause = f"{reference} has /{taken[0]}, where imagebuild installs its own"
        raise InputError(
            cause, 'To keep its own Python, write python = "base". Or choose another base.', origin
        )
    return LockedBase(
        manifest=manifest,
        config=config,
        layers=tuple(layers),
        distribution=os_release["ID"],
        release=release,
        glibc=glibc[0],
        variables={name: variables[name] for name in _COMBINED if name in variables},
    )


def installed(status: str) -> dict[str, str]:
    """Each package's version, from dpkg's status file."""
    stanzas = map(deb822_fields, status.split("\n\n"))
    return {
        each["package"][0]: each["version"][0] for each in stanzas if each["status"][-1:] == ["installed"]
    }


def _blobs(image: PlatformImage) -> list[LockedFile]:
    def blob(file: str, descriptor: dict[str, Any]) -> LockedFile:
        sha256, size = descriptor["digest"].removeprefix("sha256:"), descriptor["size"]
        source = base_image.BASE
        return LockedFile(
            name=source, version=sha256[:12], source=source, file=file, size=size, sha256=sha256
        )

    layers = zip(image.manifest["layers"], image.config["rootfs"]["diff_ids"], strict=True)
    return [
        blob(base_image.MANIFEST, {"digest": digest_of(image.document), "size": len(image.document)}),
        blob("config.json", image.manifest["config"]),
        *(blob(f"layer-{number}", layer) for number, (layer, _) in enumerate(layers, 1)),
    ]
