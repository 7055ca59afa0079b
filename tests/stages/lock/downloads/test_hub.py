import os
import subprocess
import sys
import tarfile

import pytest

from builder.errors import InputError, RefusedError, SurroundingsError
from builder.stages.plan.downloads import hub_variables
from tests.downloading import StandInHub

LOAD = """
import sys
from pathlib import Path
from huggingface_hub import hf_hub_download, snapshot_download

kind, name, *revisions = sys.argv[1:]
for revision in (None, *revisions):
    file = Path(hf_hub_download(name, "config.json", repo_type=kind, revision=revision))
    assert file.parent == Path(snapshot_download(name, repo_type=kind, revision=revision))
    print(file.parent.name)
"""


def loaded(downloads, root, *arguments):
    """The commits that the Hub's own client finds in the layers, with the image's variables."""
    for layer in downloads.layers():
        with tarfile.open(downloads.project.cache.blobs.path(layer.digest)) as tar:
            tar.extractall(root, filter="data")
    variables = hub_variables(downloads.target.definition)
    env = os.environ | variables | {"HF_HUB_CACHE": f"{root}{variables['HF_HUB_CACHE']}"}
    return subprocess.check_output([sys.executable, "-c", LOAD, *arguments], env=env, text=True).split()


@pytest.mark.parametrize(("kind", "prefix"), [("model", ""), ("dataset", "datasets/")])
def test_a_repository_with_no_to_loads_by_name_offline(downloads, hub, tmp_path, kind, prefix):
    downloads.lock({"hf": f"{prefix}team/tiny", "rev": "v1"})
    assert hub.requests[0].path.startswith(f"/api/{kind}s/team/tiny/")
    downloads.fetcher.fetch(downloads.files)
    hub.requests.clear()
    assert loaded(downloads, tmp_path / "root", kind, "team/tiny", "v1", "b" * 40) == ["b" * 40] * 3
    assert not hub.requests


def test_the_real_main_wins_over_another_revision(downloads, hub, tmp_path):
    downloads.lock({"hf": "team/tiny"}, {"hf": "team/tiny", "rev": "v1"})
    assert loaded(downloads, tmp_path / "root", "model", "team/tiny", "v1") == ["a" * 40, "b" * 40]


@pytest.mark.online
def test_a_real_model_loads_by_name_offline(downloads, tmp_path):
    name = "Xenova/all-MiniLM-L6-v2"
    (locked,) = downloads.lock({"hf": name, "files": ["*.json", "onnx/model_quantized.onnx"]})
    assert not downloads.project.cache.files.has(max(locked.files, key=lambda file: file.size).sha256)
    assert loaded(downloads, tmp_path / "root", "model", name) == [locked.pin.revision]


def test_lock_leaves_the_weights_and_the_token_stays_with_the_hub(downloads, hub, site, monkeypatch):
    hub.token = "hf_secret"
    monkeypatch.setenv("HF_TOKEN", hub.token)
    downloads.lock({"hf": "team/tiny", "to": "/m", "files": ["*.bin", "deep/"]})
    assert not site.requests
    assert downloads.built() == {"m/weights.bin": b"weights", "m/deep/a b.txt": b"words"}
    assert [request.headers["Authorization"] for request in site.requests] == [None]
    assert hub_variables(downloads.target.definition) == {}


def test_a_mirror_does_not_get_the_token(downloads, hub, site, monkeypatch):
    with StandInHub(site) as mirror:
        monkeypatch.setenv("IMAGEBUILD_HF_MIRROR", mirror.url)
        downloads.lock({"hf": "team/tiny"})
        assert downloads.built()
    assert not hub.requests
    assert {request.headers["Authorization"] for request in mirror.requests} == {None}


def test_a_gated_model_is_refused_by_lock_and_by_fetch(downloads, hub):
    downloads.lock({"hf": "team/tiny", "files": ["*.bin"]})
    hub.token = "hf_secret"
    with pytest.raises(SurroundingsError, match=r"app.toml:5: .* team/tiny is gated") as raised:
        downloads.fetcher.fetch(downloads.files)
    assert "Accept its terms" in raised.value.remedy
    with pytest.raises(SurroundingsError, match=r"app.toml:5: .* team/other is gated"):
        downloads.lock({"hf": "team/other", "files": ["*.bin"]})


def test_a_branch_moves_on_upgrade_and_a_tag_only_when_named(downloads, hub):
    downloads.lock({"hf": "team/branch"}, {"hf": "team/tag", "rev": "v1"})
    hub.revisions["main"] = "c" * 40
    assert [each.pin.version for each in downloads.lock(upgrade=True)] == ["c" * 12, "b" * 12]
    hub.revisions["v1"] = "d" * 40
    with pytest.raises(RefusedError, match="the tag v1 has moved"):
        downloads.lock(upgrade=True)
    assert downloads.lock(upgrade_packages=["tag"])[1].pin.version == "d" * 12


@pytest.mark.parametrize(
    ("keys", "cause"),
    [({"files": ["*.json", "*.onnx"]}, "onnx' in files matches no"), ({"rev": "v9"}, "no revision v9")],
)
def test_what_the_model_lacks_is_named(downloads, hub, keys, cause):
    with pytest.raises(InputError, match=cause):
        downloads.lock({"hf": "team/tiny", **keys})


def test_a_listed_path_cannot_leave_the_models_folder(downloads, hub):
    hub.files["../outside.bin"] = b"large enough"
    with pytest.raises(RefusedError, match="points outside"):
        downloads.lock({"hf": "team/tiny"})
