"""Send a Serve config to the dashboard, as KubeRay does, and wait until its applications run or one fails."""

from __future__ import annotations

import json
import os
import time
import urllib.error
import urllib.request
from typing import Any

direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def call(url: str, method: str, body: Any = None) -> bytes:
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json"}, method=method)
    try:
        return bytes(direct.open(request).read())
    except urllib.error.HTTPError as error:
        if error.code != 401:
            raise
    # Send the token only after a 401: with authentication off, Ray refuses a request that has one.
    request.add_header("Authorization", "Bearer " + os.environ["RAY_AUTH_TOKEN"])
    return bytes(direct.open(request).read())


def outcome(application: dict[str, Any]) -> dict[str, str]:
    parts = [application, *application["deployments"].values()]
    return {"status": application["status"], "message": "\n".join(part["message"] for part in parts).strip()}


def main(dashboard: str, config: dict[str, Any], seconds: float) -> dict[str, Any]:
    """Either why the config was `refused`, or the `applications` as they stand at the end."""
    url, end = dashboard + "/api/serve/applications/", time.monotonic() + seconds
    try:
        call(url, "PUT", config)
    except urllib.error.HTTPError as error:
        return {"refused": error.read().decode(errors="replace")}
    while True:
        found = {name: outcome(each) for name, each in json.loads(call(url, "GET"))["applications"].items()}
        statuses = {each["status"] for each in found.values()}
        if statuses == {"RUNNING"} or statuses & {"DEPLOY_FAILED", "UNHEALTHY"} or time.monotonic() > end:
            return {"applications": found}
        time.sleep(0.5)
