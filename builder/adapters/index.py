"""A pip index's simple API, in JSON or HTML, and the flat lists of files that `--find-links` reads."""

import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

import requests
from packaging.utils import canonicalize_name

from builder.adapters import http
from builder.adapters.files import file_sha256
from builder.errors import SurroundingsError

JSON_PAGE = "application/vnd.pypi.simple.v1+json"
_ACCEPT = f"{JSON_PAGE}, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.01"
_PACKAGE_FILE = re.compile(r"([^-]+)-.*\.whl|(.+?)-\d.*\.(?:tar\.gz|tar\.bz2|tgz|zip)")


@dataclass(slots=True)
class IndexFile:
    filename: str
    url: str = field(repr=False)
    """Holds the index's login, if its address has one and the file is on the same host."""
    sha256: str | None
    size: int | None
    uploaded: datetime | None
    yanked: bool
    requires_python: str | None
    has_metadata: bool = False
    """Whether its METADATA is served separately, at its URL plus `.metadata`."""
    path: Path | None = None
    """For a file in a folder on this machine."""


def project_files(index_url: str, name: str, *, absent: tuple[int, ...] = (404, 410)) -> list[IndexFile]:
    """List a project's files. A status in `absent` means that the index has no such project."""
    return _files_on(f"{index_url.rstrip('/')}/{canonicalize_name(name)}/", index_url, name, absent)


def linked_files(url: str) -> list[IndexFile]:
    """List the files on a flat page, whichever projects they belong to. A missing page has none."""
    return _files_on(url, url, "", absent=(404, 410))


def folder_files(folder: Path, name: str) -> list[IndexFile]:
    paths = sorted(path for path in folder.iterdir() if is_file_of(name, path.name) and path.is_file())
    return [
        IndexFile(
            path.name, path.as_uri(), file_sha256(path), path.stat().st_size, None, False, None, path=path
        )
        for path in paths
    ]


def is_file_of(name: str, filename: str) -> bool:
    found = _PACKAGE_FILE.fullmatch(filename)
    return bool(found and canonicalize_name(found[1] or found[2]) == canonicalize_name(name))


def _files_on(url: str, index_url: str, name: str, absent: tuple[int, ...]) -> list[IndexFile]:
    response = http.request("GET", url, headers={"Accept": _ACCEPT})
    if response.status_code in absent:
        return []
    http.expect_success(response)
    try:
        if response.headers.get("Content-Type", "").startswith(JSON_PAGE):
            # Parse the JSON here, because pypi_simple takes a second on a page with ten thousand files.
            files = [_from_json(entry, response.url) for entry in response.json()["files"]]
        else:
            files = _from_html(response, name)
    except (ValueError, LookupError, TypeError, AttributeError):
        cause = f"{http.shown_url(url)} is not a page of a pip index"
        raise SurroundingsError(cause, "Check the index's address, which often ends in /simple.") from None
    index = urlsplit(index_url)
    own_host = f"{index.scheme}://{index.netloc.rpartition('@')[2]}/"
    for file in files:
        # Some indexes put a folder, or %2B for a plus, in a link's text. On a flat page it can be anything.
        file.filename = unquote(
            (file.filename.strip() if name else urlsplit(file.url).path).rpartition("/")[2]
        )
        if index.username and file.url.startswith(own_host):
            file.url = f"{index.scheme}://{index.netloc}/{file.url.removeprefix(own_host)}"
    return files


def _from_json(entry: dict[str, Any], page: str) -> IndexFile:
    url, time = entry["url"].partition("#")[0], entry.get("upload-time")
    uploaded = datetime.fromisoformat(time) if time else None
    return IndexFile(
        entry["filename"],
        url if url.startswith(("https://", "http://")) else urljoin(page, url),
        entry.get("hashes", {}).get("sha256", "").lower() or None,
        entry.get("size"),
        uploaded.replace(tzinfo=uploaded.tzinfo or UTC) if uploaded else None,
        bool(entry.get("yanked")),
        entry.get("requires-python"),
        bool(entry.get("core-metadata")),
    )


def _from_html(response: requests.Response, name: str) -> list[IndexFile]:
    from pypi_simple import ProjectPage, UnsupportedRepoVersionError

    try:
        page = ProjectPage.from_response(response, name)
    except UnsupportedRepoVersionError as error:
        raise ValueError from error
    return [
        IndexFile(
            package.filename,
            package.url,
            package.digests.get("sha256", "").lower() or None,
            package.size,
            package.upload_time,
            package.is_yanked,
            package.requires_python,
            bool(package.has_metadata),
        )
        for package in page.packages
    ]
