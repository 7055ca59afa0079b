import json
import os
import shutil

import pytest

from builder.adapters import git_tree
from builder.errors import InputError, RefusedError, SurroundingsError
from tests.downloading import commit, git, git_server, link, sha256
from tests.servers import PASSWORD, USER, Reply, Server, program, unanswered_address


@pytest.fixture
def repository(tmp_path):
    commit(tmp_path / "served/tool", {"a": "1"})
    git(tmp_path / "served/tool", "tag", "-am", "Release", "v1")
    return tmp_path / "served/tool"


def table(repository, **more):
    return {"git": repository.as_uri(), "to": "/opt/tool", **more}


def add_submodule(repository, name, address):
    pinned = commit(repository.with_name(name), {"file": name})
    git(repository, "clone", "-q", repository.with_name(name), name)
    git(repository, "config", "-f", ".gitmodules", f"submodule.{name}.path", name)
    git(repository, "config", "-f", ".gitmodules", f"submodule.{name}.url", address)
    commit(repository, {})
    assert commit(repository.with_name(name), {"file": "later"}) != pinned


def test_a_commit_is_packed_into_the_same_bytes_everywhere(downloads, repository):
    (repository / "run").write_text("#!")
    (repository / "run").chmod(0o755)
    (repository / "link").symlink_to("run")
    commit(repository, {"deep/é": "2"})
    # Users' locks hold such hashes, so this one may never change.
    assert (
        downloads.lock(table(repository))[0].pin.sha256
        == "b4634794c64b654ceed4692beb9b02fc689582014fbd9b708c8b0edab3f9a98b"
    )
    downloads.empty_cache()
    commit(repository, {"a": "later"})
    expected = {"a": b"1", "deep/é": b"2", "link": link("run"), "run": b"#!"}
    assert downloads.built() == {f"opt/tool/{name}": value for name, value in expected.items()}


def test_a_branch_moves_on_upgrade_and_is_not_cloned_until_then(downloads, repository, monkeypatch):
    first = downloads.lock(table(repository, rev="main"))
    with monkeypatch.context() as patch:
        patch.delattr(git_tree.Clone, "check_out")
        assert downloads.lock(upgrade=True) == first
    later = commit(repository, {"a": "2"})
    assert downloads.lock() == first
    assert downloads.lock(upgrade=True)[0].pin.revision == later


def test_a_moved_tag_is_refused_until_it_is_named(downloads, repository):
    assert downloads.lock(table(repository, rev="v1"))[0].pin.revision == git(repository, "rev-parse", "HEAD")
    later = commit(repository, {"a": "2"})
    git(repository, "tag", "-f", "v1")
    with pytest.raises(RefusedError, match=r"app.toml:5: .* the tag v1 has moved"):
        downloads.lock(upgrade=True)
    assert downloads.lock(upgrade_packages=["tool"])[0].pin.revision == later


@pytest.mark.parametrize("length", [8, 40])
def test_rev_may_be_a_commit(downloads, repository, length):
    first = git(repository, "rev-parse", "HEAD")
    commit(repository, {"a": "2"})
    assert downloads.lock(table(repository, rev=first[:length]))[0].pin.revision == first


@pytest.mark.parametrize("rev", ["absent", "0123abcd"])
def test_an_unknown_rev_is_refused(downloads, repository, rev):
    with pytest.raises(InputError, match=f"has no {rev}"):
        downloads.lock(table(repository, rev=rev))


def test_a_commit_that_was_rewritten_is_gone_and_can_be_repaired(downloads, repository):
    downloads.lock(table(repository))
    downloads.empty_cache()
    shutil.rmtree(repository)
    later = commit(repository, {"a": "2"})
    assert downloads.fetcher.gone(downloads.files) == downloads.files
    assert downloads.lock(gone=[downloads.files[0].sha256])[0].pin.revision == later


def test_submodules_come_through_the_mirror_with_its_login(downloads, repository, monkeypatch, caplog):
    caplog.set_level("DEBUG", "imagebuild")
    with git_server(repository.parent) as server, unanswered_address() as origin:
        add_submodule(repository, "near", "../near")
        add_submodule(repository, "far", f"http://{origin}/far")
        monkeypatch.setenv("IMAGEBUILD_DOWNLOAD_MIRRORS", f"http://{origin}={server.url}")
        with pytest.raises(SurroundingsError, match="through its mirror: git cannot read") as raised:
            downloads.lock({"git": f"http://{origin}/tool", "to": "/t"})
        monkeypatch.setenv("IMAGEBUILD_LOGIN_127_0_0_1", f"{USER}:{PASSWORD}")
        downloads.lock()
    files = downloads.built()
    assert files.pop("t/.gitmodules")
    assert files == {"t/a": b"1", "t/near/file": b"near", "t/far/file": b"far"}
    assert "127.0.0.1" not in f"{raised.value} {caplog.text}"


def test_a_servers_repository_cannot_take_a_submodule_from_this_machine(downloads, repository, monkeypatch):
    add_submodule(repository, "private", repository.with_name("private").as_uri())
    monkeypatch.setenv("IMAGEBUILD_LOGIN_127_0_0_1", f"{USER}:{PASSWORD}")
    with git_server(repository.parent) as server, pytest.raises(SurroundingsError, match="not allowed"):
        downloads.lock({"git": f"{server.url}/tool", "to": "/t"})


@pytest.fixture
def with_lfs(repository):
    program("git-lfs")
    git(repository, "lfs", "install", "--local")
    git(repository, "lfs", "track", "*.bin")
    commit(repository, {"weights.bin": "weights"})
    assert git(repository, "show", "HEAD:weights.bin").startswith("version ")
    return repository


def test_lfs_files_replace_their_pointers(downloads, with_lfs):
    downloads.lock(table(with_lfs))
    downloads.empty_cache()
    assert downloads.built()["opt/tool/weights.bin"] == b"weights"


def test_a_cut_lfs_download_resumes_in_a_later_run(downloads, with_lfs, site, monkeypatch):
    site.files["/object"] = weights = bytes(range(256)) * 1000
    action = {"download": {"href": f"{site.url}/object"}}
    batch = {"objects": [{"oid": sha256(weights), "size": len(weights), "actions": action}]}
    reply = Reply(200, json.dumps(batch).encode(), {"Content-Type": "application/vnd.git-lfs+json"})
    monkeypatch.setenv("IMAGEBUILD_LOGIN_127_0_0_1", f"{USER}:{PASSWORD}")
    git(with_lfs, "config", "--global", "lfs.transfer.maxretries", "1")
    with Server(lambda _: reply) as lfs, git_server(with_lfs.parent) as server:
        commit(with_lfs, {"weights.bin": weights, ".lfsconfig": f"[lfs]\nurl = {lfs.url}\n"})
        site.cuts = [100_000, *[0] * 9]
        with pytest.raises(SurroundingsError, match="git-lfs cannot get"):
            downloads.lock({"git": f"{server.url}/tool", "to": "/t"})
        site.cuts, site.requests = [], []
        downloads.lock()
    assert site.requests[0].headers["Range"].startswith("bytes=100000-")
    assert downloads.built()["t/weights.bin"] == weights


def test_a_pointer_that_stays_is_an_error(downloads, with_lfs):
    shutil.rmtree(with_lfs / ".git/lfs/objects")
    with pytest.raises(SurroundingsError, match=r"git-lfs cannot get weights.bin"):
        downloads.lock(table(with_lfs))


def test_a_missing_git_lfs_is_an_error(downloads, with_lfs, tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    os.symlink(program("git"), tmp_path / "bin/git")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    with pytest.raises(SurroundingsError, match=r"weights.bin needs git-lfs"):
        downloads.lock(table(with_lfs))
