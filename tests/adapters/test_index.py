import json
from datetime import UTC, datetime

import pytest

from builder.adapters.index import IndexFile, project_files
from builder.errors import SurroundingsError
from tests.servers import Reply, Server
from tests.surroundings import own_home  # noqa: F401


def index_of(page, content_type="text/html"):
    found = Reply(body=page.encode(), headers={"Content-Type": content_type})
    return Server(lambda request: found if request.path == "/simple/my-lib/" else Reply(404))


def test_a_json_page_gives_all_that_a_lock_needs():
    file = {"filename": "my_lib-1.tar.gz", "url": "../../f/1", "hashes": {"sha256": "AB"}, "size": 3}
    file |= {"upload-time": "2025-01-02T00:00:00Z", "yanked": "broken", "requires-python": ">=3.9"}
    page = json.dumps({"meta": {"api-version": "1.1"}, "name": "my-lib", "files": [file]})
    with index_of(page, "application/vnd.pypi.simple.v1+json") as index:
        found = project_files(f"{index.url}/simple", "My_Lib")
    day = datetime(2025, 1, 2, tzinfo=UTC)
    assert found == [IndexFile("my_lib-1.tar.gz", f"{index.url}/f/1", "ab", 3, day, True, ">=3.9")]


def test_an_html_page_may_have_local_versions_and_no_hashes():
    with index_of('<a href="/cpu/my_lib-1%2Bcpu.whl">cpu/my_lib-1%2Bcpu.whl</a>') as index:
        (file,) = project_files(f"{index.url}/simple/", "my-lib")
    assert (file.filename, file.sha256, file.size) == ("my_lib-1+cpu.whl", None, None)


def test_the_login_of_an_index_goes_to_its_own_files_only():
    def page(request):
        links = f'<a href="{index.url}/a.whl">a.whl</a> <a href="https://files.example.com/b.whl">b.whl</a>'
        return Reply(body=links.encode())

    with Server(page) as index:
        own, other = project_files(f"http://me:hunter2@{index.address}", "my-lib")
    assert "hunter2" in own.url
    assert "hunter2" not in other.url + repr(own)


def test_an_unknown_project_has_no_files():
    with index_of("") as index:
        assert project_files(f"{index.url}/simple", "other") == []


@pytest.mark.parametrize("content_type", ["image/png", "application/vnd.pypi.simple.v1+json"])
def test_a_server_that_is_no_index_is_told_apart(content_type):
    with (
        index_of("{", content_type) as index,
        pytest.raises(SurroundingsError, match="not a page of a pip index"),
    ):
        project_files(f"{index.url}/simple", "my-lib")
