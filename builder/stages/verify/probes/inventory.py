"""This Python, and every distribution that it can import."""

from __future__ import annotations

import os
import platform
import sys
from importlib import metadata
from typing import Any


def main() -> dict[str, Any]:
    distributions = [
        {
            "name": about["Name"],
            "version": about["Version"],
            "requires": about.get_all("Requires-Dist") or found.requires or [],
            "from_folder": '"dir_info"' in (found.read_text("direct_url.json") or ""),
        }
        for found in metadata.distributions()
        if found.read_text("METADATA") or found.read_text("PKG-INFO") or found.read_text("")
        for about in [found.metadata]  # Each use of this attribute parses the file again.
        if about["Name"] and about["Version"]
    ]
    markers = {
        "implementation_name": sys.implementation.name,
        "implementation_version": platform.python_version(),
        "os_name": os.name,
        "platform_machine": platform.machine(),
        "platform_python_implementation": platform.python_implementation(),
        "platform_system": platform.system(),
        "python_full_version": platform.python_version(),
        "python_version": ".".join(platform.python_version_tuple()[:2]),
        "sys_platform": sys.platform,
    }
    return {
        "python": sys.executable,
        "prefix": sys.prefix,
        "markers": markers,
        "distributions": distributions,
    }
