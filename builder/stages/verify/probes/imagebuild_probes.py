"""What several probes share. Only the driver can import this, so no task or actor may use it."""

from __future__ import annotations

import json
import os
import urllib.error
import urllib.request
from typing import Any
from urllib.parse import urlsplit

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def expect(found: Any, right: Any) -> None:
    if found != right:
        raise AssertionError(f"got {found!r} in place of {right!r}")


def request(url: str, body: Any = None, token: bool = False) -> str:
    """GET a page of this node, or POST `body` to it as JSON."""
    headers = {"Content-Type": "application/json"}
    if token:
        headers["Authorization"] = "Bearer " + os.environ["RAY_AUTH_TOKEN"]
    data = None if body is None else json.dumps(body).encode()
    try:
        with _DIRECT.open(urllib.request.Request(url, data, headers)) as response:
            return str(response.read().decode(errors="replace"))
    except urllib.error.HTTPError as error:
        said = error.read().decode(errors="replace")
        raise AssertionError(f"{urlsplit(url).path} answers {error.code}: {said}") from None
