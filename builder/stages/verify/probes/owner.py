"""Which installed distribution a file or module belongs to."""

from __future__ import annotations

import re
from importlib import metadata

SITE = re.compile(r"(.*/(?:site|dist)-packages)/(.*)")


def owner(site: str, pattern: str) -> list[str] | None:
    for distribution in metadata.distributions(path=[site]):
        # Debian's packages have no RECORD.
        files = distribution.read_text("RECORD") or ""
        files = files or "".join(
            name + "/\n" for name in (distribution.read_text("top_level.txt") or "").split()
        )
        if re.search("^" + pattern, files, re.M):
            return [re.sub(r"[-_.]+", "-", distribution.metadata["Name"]).lower(), distribution.version]
    return None


def main(paths: list[str], modules: list[str], near: list[str]) -> list[str] | None:
    """The name and version of the first owner other than Ray. Modules are looked up next to `near`."""
    sought = [
        (found[1], "({},|{}/$)".format(re.escape(found[2]), re.escape(found[2].split("/")[0])))
        for found in map(SITE.match, paths)
        if found
    ]
    for site in sorted({found[1] for found in map(SITE.match, near) if found}):
        sought[:0] = [(site, re.escape(module.replace(".", "/")) + "[/.]") for module in modules]
    owners = (owner(site, pattern) for site, pattern in sought)
    return next((found for found in owners if found and found[0] != "ray"), None)
