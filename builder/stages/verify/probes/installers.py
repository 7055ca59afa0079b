"""The indexes and proxy that pip and uv would use, from their own settings and without a request."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

from pip._internal.commands import create_command


def uv_indexes() -> list[str]:
    named = [os.environ.get(name, "") for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX")]
    files = [
        os.environ.get("UV_CONFIG_FILE", ""),
        os.path.expanduser("~/.config/uv/uv.toml"),
        "/etc/uv/uv.toml",
    ]
    texts = named + [Path(file).read_text() for file in files if os.access(file, os.R_OK)]
    return re.findall(r"""(?:https?|file)://[^\s"']+""", "\n".join(texts))


def main() -> dict[str, Any]:
    command = create_command("install")
    default = command.parser.defaults["index_url"]
    options, _ = command.parse_args([])
    return {
        "pip": None if options.index_url == default else options.index_url,
        "pip_default": default,
        "no_index": bool(options.no_index),
        "pip_proxy": bool(options.proxy),
        "uv": uv_indexes(),
    }
