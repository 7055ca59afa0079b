import random

import pytest

from builder.errors import InputError, RefusedError, SurroundingsError
from builder.stages.lock.downloads import resolver
from tests.downloading import sha256, tar_of
from tests.servers import BASIC, PASSWORD, USER, Reply, Server, unanswered_address

OLD, NEW = random.Random(0).randbytes(300_000), random.Random(1).randbytes(300_000)


@pytest.fixture
def table(site):
    site.files["/tool"] = OLD
    return {"url": f"{site.url}/tool", "to": "/opt/tool"}


def test_a_lock_is_kept_with_no_request_and_fetched_on_another_machine(downloads, site, table):
    first = downloads.lock(table)
    downloads.empty_cache()
    assert downloads.lock(table, table | {"to": "/opt/again"}) == first
    assert len(site.requests) == 1
    assert downloads.built() == {"opt/tool": OLD, "opt/again": OLD}


def test_a_kept_entry_follows_its_name_when_a_namesake_is_added(downloads, site, table):
    downloads.lock(table)
    site.files["/tool?v=2"] = NEW
    downloads.lock(table, {"url": f"{site.url}/tool?v=2", "to": "/opt/new"})
    assert [file.name for file in downloads.files] == sorted(f"tool-{f.source[-6:]}" for f in downloads.files)
    assert len(site.requests) == 2


def test_a_cached_file_with_the_specs_hash_is_not_downloaded(downloads, site, table):
    downloads.lock(table)
    downloads.lock(table | {"sha256": sha256(OLD)}, upgrade=True)
    assert len(site.requests) == 1


def test_an_upgrade_downloads_only_what_changed_and_warns(downloads, site, table, caplog):
    first = downloads.lock(table)
    assert downloads.lock(upgrade=True) == first
    assert "If-None-Match" in site.requests[-1].headers
    assert not caplog.text
    site.files["/tool"] = NEW
    assert downloads.lock(upgrade_packages=["tool"])[0].pin.sha256 == sha256(NEW)
    assert "app.toml:5: the download tool has changed" in caplog.text


def test_a_wrong_hash_names_the_line_and_both_hashes(downloads, table):
    with pytest.raises(RefusedError, match=rf"(?s)app.toml:5: .* wrong hash.*{sha256(NEW)}.*{sha256(OLD)}"):
        downloads.lock(table | {"sha256": sha256(NEW)})


def test_fetch_tells_a_changed_file_from_one_that_is_gone(downloads, site, table):
    downloads.lock(table)
    downloads.empty_cache()
    site.files["/tool"] = NEW
    with pytest.raises(RefusedError, match=r"app.toml:5: .* wrong hash") as raised:
        downloads.fetcher.fetch(downloads.files)
    assert raised.value.remedy.endswith("--upgrade-package tool")
    assert downloads.fetcher.gone(downloads.files) == []
    del site.files["/tool"]
    assert downloads.fetcher.gone(downloads.files) == downloads.files
    with pytest.raises(RefusedError, match="no longer has tool"):
        downloads.fetcher.fetch(downloads.files)
    with pytest.raises(InputError, match="no file at its address"):
        downloads.lock(gone=[sha256(OLD)])


def cut_off(downloads, site, table):
    site.cuts = [100_000, *[0] * 5]
    with pytest.raises(SurroundingsError, match="the connection was cut"):
        downloads.lock(table)
    site.requests.clear()


@pytest.mark.parametrize("known", [{}, {"sha256": sha256(OLD)}])
def test_a_cut_download_resumes_in_a_later_lock(downloads, site, table, known):
    cut_off(downloads, site, table | known)
    assert downloads.lock()[0].pin.sha256 == sha256(OLD)
    assert [request.headers["Range"] for request in site.requests] == ["bytes=100000-"]


@pytest.mark.parametrize("fault", [None, "has_etags", "obeys_if_range"])
def test_two_versions_of_a_file_are_never_joined(downloads, site, table, fault):
    if fault:
        setattr(site, fault, False)
    cut_off(downloads, site, table)
    site.files["/tool"] = NEW
    assert downloads.lock()[0].pin.sha256 == sha256(NEW)


def test_a_mirror_gets_its_login_and_the_expanded_address(downloads, monkeypatch):
    def respond(request):
        return Reply(body=request.path.encode()) if request.headers["Authorization"] == BASIC else Reply(401)

    with Server(respond) as mirror, unanswered_address() as origin:
        pairs = f"http://{origin}/={mirror.url}/wrong/\n http://{origin}/a/={mirror.url}/b/"
        monkeypatch.setenv("IMAGEBUILD_DOWNLOAD_MIRRORS", pairs)
        monkeypatch.setenv("IMAGEBUILD_LOGIN_127_0_0_1", f"{USER}:{PASSWORD}")
        monkeypatch.setenv("KEY", "secret-key")
        downloads.lock({"url": f"http://{origin}/a/tool?key=${{KEY}}", "to": "/opt/"})
        downloads.empty_cache()
        assert downloads.built() == {"opt/tool": b"/b/tool?key=secret-key"}
    assert "secret-key" not in downloads.locked.to_json()


def test_a_malformed_mirror_setting_is_refused(downloads, table, monkeypatch):
    monkeypatch.setenv("IMAGEBUILD_DOWNLOAD_MIRRORS", "a=b c = d")
    with pytest.raises(InputError, match="entry 2 of download-mirrors"):
        downloads.lock(table)


@pytest.mark.parametrize("status", [400, 401, 503])
def test_no_host_or_token_reaches_an_error_or_the_log(downloads, monkeypatch, caplog, status):
    caplog.set_level("DEBUG", "imagebuild")
    monkeypatch.setenv("KEY", "secret-key")
    with Server(lambda _: Reply(status)) as server, pytest.raises(SurroundingsError) as raised:
        downloads.lock({"url": f"{server.url}/${{KEY}}/tool", "to": "/opt/"})
    said = f"{raised.value} {raised.value.remedy} {caplog.text}"
    assert "app.toml:5: the download tool: " in said
    assert not any(word in said for word in ("secret-key", "127.0.0.1", "127_0_0_1", "doctor"))


def test_a_page_and_a_file_too_large_for_a_layer_get_warnings(downloads, site, caplog, monkeypatch):
    monkeypatch.setattr(resolver, "MAX_LAYER_BYTES", 100)
    site.files = dict.fromkeys(["/tool", "/index.html"], b"\n<!DOCTYPE html><p>Sign in")
    site.files["/data.tar"] = tar_of({"large": bytes(101)})
    downloads.lock(*({"url": site.url + p, "to": "/opt/", "unpack": "tar" in p} for p in site.files))
    page, large = caplog.messages
    assert "tool is an HTML page" in page
    assert "data.tar has 'large' of 101 B" in large


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (tar_of({"a/b": b""}), "strip = 2 leaves none"),
        (b"<html>" * 200, "not an archive"),
        (tar_of({}), "no files"),
    ],
    ids=["strip", "page", "empty"],
)
def test_an_archive_is_checked_when_it_is_locked(downloads, site, table, content, cause):
    site.files["/tool"] = content
    with pytest.raises(InputError, match=f"app.toml:5: .*{cause}"):
        downloads.lock(table | {"unpack": True, "strip": 2})
