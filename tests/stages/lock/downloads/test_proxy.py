import pytest

from tests.downloading import commit, git_server
from tests.servers import PASSWORD, USER, running_proxy


@pytest.mark.parametrize("kind", ["url", "git", "hf"])
def test_every_request_goes_through_the_proxy(downloads, site, hub, tmp_path, monkeypatch, kind):
    site.files["/a"] = hub.files["a"] = b"1"
    commit(tmp_path / "served/tool", {"a": "1"})
    with running_proxy(tmp_path, "pr0xy-secret") as proxy, git_server(tmp_path / "served") as git:
        (tmp_path / "home/.netrc").write_text(f"machine 127.0.0.1 login {USER} password {PASSWORD}\n")
        monkeypatch.setenv("HTTP_PROXY", proxy)
        server, table = {
            "url": (site, {"url": f"{site.url}/a"}),
            "git": (git, {"git": f"{git.url}/tool"}),
            "hf": (hub, {"hf": "team/tiny"}),
        }[kind]
        downloads.lock(table | {"to": "/t/"})
        downloads.empty_cache()
        assert downloads.built()["t/a"] == b"1"
    assert {"tinyproxy" in request.headers.get("Via", "") for request in server.requests} == {True}
