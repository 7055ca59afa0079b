"""What several probes share. Only the driver can import this."""

from __future__ import annotations

import json
import os
import urllib.error
import urllib.request
from typing import Any
from urllib.parse import urlsplit


def expect(found: Any, right: Any) -> None:
    if found != right:
        raise AssertionError(f"got {found!r} in place of {right!r}")


def request(url: str, body: Any = None, token: bool = False) -> str:
    """GET a page of this node, or POST `body` to it as JSON."""
    headers = {"Content-Type": "application/json"}
    if token:
        headers["Authorization"] = "Bearer " + os.environ["RAY_AUTH_TOKEN"]
    data = None if body is None else json.dumps(body).encode()
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(urllib.request.Request(url, data, headers)) as response:
            return str(response.read().decode(errors="replace"))
    except urllib.error.HTTPError as error:
        said = error.read().decode(errors="replace")
        raise AssertionError(f"{urlsplit(url).path} answers {error.code}: {said}") from None


# An old pydantic pickles a model with all of its module's names, so Ray must send these by value too.
expect.__module__ = request.__module__ = "__main__"
