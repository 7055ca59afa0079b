"""Requests to a snapshot service, which limits each client's rate and asks tools to name themselves."""

import time
from collections.abc import Mapping
from functools import partial
from importlib.metadata import version

import requests

from builder.adapters import http
from builder.adapters.download import Remote
from builder.errors import SurroundingsError

PAUSE_SECONDS = 1.0
_LONGEST_WAIT_SECONDS = 600


class Service:
    """It is for one thread, and so keeps one connection."""

    def __init__(self, address: str) -> None:
        self._address, self._agent = address, f"imagebuild/{version('imagebuild')}"
        self._not_before, self._refusals = 0.0, 0

    def file(self, path: str) -> Remote:
        url = f"{self._address}/{path}"
        return Remote(url, partial(self._send, "GET", url, stream=True))

    def has(self, path: str) -> bool:
        return self._request("HEAD", path) is not None

    def read(self, path: str) -> bytes | None:
        response = self._request("GET", path)
        return None if response is None else response.content

    def _request(self, method: str, path: str) -> requests.Response | None:
        url = f"{self._address}/{path}"
        response = http.retrying(url, lambda: self._send(method, url, {}))
        return None if response.status_code in (404, 410) else http.expect_success(response)

    def _send(
        self, method: str, url: str, headers: Mapping[str, str], stream: bool = False
    ) -> requests.Response:
        time.sleep(max(self._not_before - time.monotonic(), 0))
        pause = PAUSE_SECONDS
        try:
            response = http.send(method, url, headers={**headers, "User-Agent": self._agent}, stream=stream)
        except http.TryAgainError as busy:
            # Other servers get at most a minute of what they ask for; this one gets all of it.
            self._refusals += 1
            pause = max(busy.pause or 0, PAUSE_SECONDS * 2**self._refusals)
            if pause > _LONGEST_WAIT_SECONDS:
                cause = f"{busy}, and needs a pause of {pause / 60:.0f} minutes"
                raise SurroundingsError(cause, "Try again then.") from None
            raise http.TryAgainError(str(busy), pause=0) from None
        finally:
            self._not_before = time.monotonic() + pause
        self._refusals = 0
        return response
