"""The real command refuses what it cannot trust or reach, and leaves the lock as it was."""

import pytest

from tests.conftest import run_imagebuild
from tests.downloading import commit, git, hub, site  # noqa: F401


def refusal(world, code, *options):
    before = {path: path.read_bytes() for path in world.path.parent.iterdir()}
    done = run_imagebuild(world.root, "lock", *options)
    assert done.code == code, done.stderr
    assert {path: path.read_bytes() for path in world.path.parent.iterdir()} == before
    return done.stderr[done.stderr.index("error: ") :]


def download(world, keys):
    return world.spec(more=f'[[download]]\n{keys}\nto = "/opt/data"')


def test_a_wrong_hash(world, site):  # noqa: F811
    site.files["/data"] = b"data"
    said = refusal(download(world, f'url = "{site.url}/data"\nsha256 = "{"a" * 64}"'), 1)
    assert said.startswith("error: images/app.toml:")
    assert "a" * 64 in said


def test_a_moved_tag(world, tmp_path):
    commit(repository := tmp_path / "tool", {"file": "1"})
    git(repository, "tag", "v1")
    download(world, f'git = "{repository.as_uri()}"\nrev = "v1"').lock()
    commit(repository, {"file": "2"})
    git(repository, "tag", "-f", "v1")
    said = refusal(world, 1, "--upgrade")
    assert said.startswith("error: images/app.toml:")
    assert "--upgrade-package" in said


def test_a_gated_model(world, hub):  # noqa: F811
    hub.token = "hf_of_somebody"
    said = refusal(download(world, 'hf = "team/model"'), 3)
    assert "gated" in said
    assert "HF_TOKEN" in said
    assert "hf_of_nobody" not in said


@pytest.mark.parametrize(("key", "cause"), [('key = "vendor.asc"', "vendor.asc"), ("", "key is missing")])
def test_a_missing_apt_key(world, site, monkeypatch, key, cause):  # noqa: F811
    monkeypatch.setenv("IMAGEBUILD_DEBIAN_MIRROR", f"{site.url}/debian")
    world.spec(more=f'[[sources.apt]]\nname = "vendor"\nurl = "{site.url}"\nsuite = "stable"\n{key}')
    said = refusal(world, 2)
    assert said.startswith("error: images/app.toml:")
    assert cause in said
