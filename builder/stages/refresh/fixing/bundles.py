"""Findings in a package that another package carries inside it."""

import re
from collections.abc import Iterator

from packaging.utils import canonicalize_name

from builder.model.leaving_out import LeftOut
from builder.model.lock import Lock
from builder.model.metadata import Metadata
from builder.model.scans import Ecosystem, Seen

_IN_SITE_PACKAGES = re.compile(r"/(?:site|dist)-packages/([^/]+)")
_OWN_METADATA = (".dist-info", ".egg-info", ".egg")


def folder_around(package: Seen) -> str | None:
    """The folder of site-packages that it lies in, unless that is its own metadata."""
    found = _IN_SITE_PACKAGES.search(package.path)
    is_own = found and package.ecosystem is Ecosystem.PYTHON and found[1].endswith(_OWN_METADATA)
    return found[1] if found and not is_own else None


def known_places(package: Seen, lock: Lock, metadata: Metadata) -> Iterator[str]:
    """The paths at which the locked files bundle this release. A scan of SPDX has none of its own."""

    def short(name: str) -> str:
        return canonicalize_name(name.rpartition(":")[2])

    for facts in filter(None, (metadata.files.get(file.sha256) for file in lock.files())):
        for each in facts.contains:
            is_it = (short(each.name), each.version) == (short(package.name), package.version)
            if is_it and each.path and each.kind != "deb":
                yield each.path if each.path.startswith("/") else f"/{lock.site_packages}/{each.path}"


def is_rays_jar(package: Seen) -> bool:
    return "/ray/jars/" in package.path


def bundled_reason(package: Seen, folder: str) -> str:
    place = re.sub(r"/[^/]+\.(dist|egg)-info(/.*)?$", "", package.path.partition("-packages/")[2])
    if is_rays_jar(package):
        remedy = f'If you run no Java workers, add "{LeftOut.RAY_JAVA}" to leave-out.'
        return f"it is bundled inside Ray, in {place}. {remedy}"
    owner = re.sub(r"\.libs$|-\d.*-info$", "", folder)
    return f"it is bundled inside {owner}, in {place}, so only a release of that package can fix it."
