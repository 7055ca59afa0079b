"""A repository on Hugging Face. Its client gives the address and token, and `http` sends the requests."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import quote, urljoin, urlsplit

import requests

from builder.adapters import http
from builder.adapters.download import Remote
from builder.errors import InputError, SurroundingsError, nearest
from builder.model.downloads import Download


@dataclass(frozen=True)
class HubFile:
    path: str
    size: int
    sha256: str
    """Empty unless the file is in LFS."""


class Hub:
    def __init__(self, download: Download, mirror: str | None) -> None:
        from huggingface_hub import constants

        self._download, (self._type, self._name) = download, download.hub_repository
        self._home = os.environ.get("HF_ENDPOINT") or constants.ENDPOINT
        self.endpoint = (mirror or self._home).rstrip("/")
        self._api = f"{self.endpoint}/api/{self._type}s/{self._name}"

    def look_up(self, rev: str) -> tuple[str, bool]:
        """The commit of a revision, and whether the Hub lists the revision as a tag."""
        response = self._ask(f"{self._api}/revision/{quote(rev or 'main', safe='')}")
        if not re.fullmatch("[0-9a-f]{40,64}", commit := response.json()["sha"]):
            raise ValueError(commit)
        if not rev or commit.startswith(rev):
            return commit, False
        # A mirror may not serve the list of tags.
        refs = http.request("GET", f"{self._api}/refs", **self._login(self._api))
        return commit, refs.ok and any(tag["name"] == rev for tag in refs.json().get("tags", ()))

    def files(self, commit: str, patterns: Sequence[str]) -> list[HubFile]:
        from huggingface_hub.utils import filter_repo_objects  # type: ignore[attr-defined]

        rows = {row["path"]: row for row in self._tree(commit) if row["type"] == "file"}
        chosen = set() if patterns else set(rows)
        for pattern in patterns:
            if not (matches := list(filter_repo_objects(rows, allow_patterns=pattern))):
                hint = nearest(pattern, rows) if len(rows) < 30 else "Correct it; * also matches a slash."
                raise InputError(f"the pattern {pattern!r} in files matches no file", hint)
            chosen.update(matches)
        if not chosen:
            raise InputError(f"the {self._type} has no files", "Choose another rev.")
        # A gated repository lists its files to anyone, so only asking for one shows whether they can be had.
        self.file(commit, min(chosen, key=lambda path: rows[path]["size"])).exists()
        return [
            HubFile(path, int(rows[path]["size"]), (rows[path].get("lfs") or {}).get("oid", ""))
            for path in sorted(chosen)
        ]

    def file(self, commit: str, path: str) -> Remote:
        from huggingface_hub import hf_hub_url

        url = hf_hub_url(self._name, path, repo_type=self._type, revision=commit, endpoint=self.endpoint)

        def request(headers: Mapping[str, str]) -> requests.Response:
            return self._admitted(http.send("GET", url, headers=headers, stream=True, **self._login(url)))

        return Remote(url, request)

    def _tree(self, commit: str) -> Iterator[dict[str, Any]]:
        url: str | None = f"{self._api}/tree/{commit}?recursive=true"
        while url:
            response = self._ask(url)
            yield from response.json()
            following = response.links.get("next", {}).get("url")
            # A mirror may pass on the Hub's own link, so take only the place in the list from it.
            url = following and urljoin(url, f"?{urlsplit(following).query}")

    def _ask(self, url: str) -> requests.Response:
        response = self._admitted(http.request("GET", url, **self._login(url)))
        if response.headers.get("X-Error-Code") == "RevisionNotFound":
            cause = f"{self._name} has no revision {self._download.rev or 'main'}"
            raise InputError(cause, "Set rev to a branch, a tag or a commit.")
        if response.status_code == 404:
            raise InputError(f"there is no {self._type} {self._name} at this revision", "Correct hf or rev.")
        return http.expect_success(response)

    def _admitted(self, response: requests.Response) -> requests.Response:
        if response.status_code not in (401, 403):
            return response
        response.close()
        if not self._is_home(self.endpoint):
            remedy = "Check that hf-mirror serves it, and its login. A mirror does not get HF_TOKEN."
        elif self._token:
            remedy = "Check that the account of HF_TOKEN, or of hf auth login, has access."
        else:
            remedy = "Set HF_TOKEN, or run hf auth login."
        if response.headers.get("X-Error-Code") == "GatedRepo":
            raise SurroundingsError(f"{self._name} is gated", f"Accept its terms on its page. {remedy}")
        cause = f"{self._name} is private or does not exist: the answer is {response.status_code}"
        raise SurroundingsError(cause, f"Check the name. {remedy}")

    def _login(self, url: str) -> dict[str, Any]:
        """The options that send the token. `http` drops it at a redirect to another host."""

        def sign(request: requests.PreparedRequest) -> requests.PreparedRequest:
            request.headers["Authorization"] = f"Bearer {self._token}"
            return request

        return {"auth": sign} if self._is_home(url) and self._token else {}

    def _is_home(self, url: str) -> bool:
        return urlsplit(url)[:2] == urlsplit(self._home)[:2]

    @cached_property
    def _token(self) -> str | None:
        from huggingface_hub import get_token

        return get_token()
