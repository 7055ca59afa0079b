"""A pip index's simple API, in JSON or HTML."""

from dataclasses import dataclass, field
from datetime import datetime
from urllib.parse import unquote, urlsplit

from packaging.utils import canonicalize_name
from pypi_simple import (
    ACCEPT_JSON_PREFERRED,
    DistributionPackage,
    ProjectPage,
    UnsupportedContentTypeError,
    UnsupportedRepoVersionError,
)

from builder.adapters import http
from builder.errors import SurroundingsError


@dataclass(frozen=True)
class IndexFile:
    filename: str
    url: str = field(repr=False)
    """Holds the index's login, if its address has one and the file is on the same host."""
    sha256: str | None
    size: int | None
    uploaded: datetime | None
    yanked: bool
    requires_python: str | None


def project_files(index_url: str, name: str) -> list[IndexFile]:
    """Every file of a project; none if the index does not know it."""
    url = f"{index_url.rstrip('/')}/{canonicalize_name(name)}/"
    response = http.request("GET", url, headers={"Accept": ACCEPT_JSON_PREFERRED})
    if response.status_code in (404, 410):
        return []
    try:
        page = ProjectPage.from_response(http.expect_success(response), name)
    except (ValueError, UnsupportedContentTypeError, UnsupportedRepoVersionError):
        cause = f"{http.shown_url(url)} is not a page of a pip index"
        raise SurroundingsError(cause, "Check the index's address, which often ends in /simple.") from None
    return [_index_file(package, index_url) for package in page.packages]


def _index_file(package: DistributionPackage, index_url: str) -> IndexFile:
    index, link = urlsplit(index_url), urlsplit(package.url)
    if (link.scheme, link.netloc) == (index.scheme, index.netloc.rpartition("@")[2]):
        link = link._replace(netloc=index.netloc)
    return IndexFile(
        # Some indexes put a folder, or %2B for a plus, in a link's text.
        filename=unquote(package.filename.strip().rpartition("/")[2]),
        url=link.geturl(),
        sha256=package.digests.get("sha256", "").lower() or None,
        size=package.size,
        uploaded=package.upload_time,
        yanked=package.is_yanked,
        requires_python=package.requires_python,
    )
