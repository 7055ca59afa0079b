"""Only what changed is built, and a built image reaches a registry or a layout as it is."""

import json
import re
import shutil

import pytest

from builder.adapters.engine import connect
from builder.model.oci import digest_of
from tests.servers import output_of, running_registry
from tests.stages.build.conftest import PLATFORM, digests, rebuilt
from tests.stages.publish.test_publish import read_back, skopeo

pytestmark = [pytest.mark.engine, pytest.mark.online]


@pytest.fixture
def repository(tmp_path):
    with running_registry(tmp_path / "registry") as registry:
        yield f"{registry}/team/serve"


def changed(old, new):
    return [name for name, digest in digests(new).items() if digests(old).get(name) != digest]


def test_with_nothing_changed_nothing_is_built(serve, serve_image):
    image = serve.build("--offline")
    assert (rebuilt(image), image["digest"], image["tag"]) == ([], serve_image["digest"], None)


def test_a_small_package_changes_only_its_own_layer_and_the_locks(serve, serve_image):
    before = serve_image
    for pip in (["tomli-w==1.1.0"], ["tomli-w==1.2.0"], []):
        serve.set(packages={"pip": pip})
        serve.run("lock").ok()
        image = serve.build()
        small, lock = changed(before, image)
        assert (small.partition("-")[0], lock) == ("pip.small", "lock")
        assert rebuilt(image) == ([small, lock] if pip else [])
        before = image
    assert image["digest"] == serve_image["digest"]


def test_a_change_to_the_app_rebuilds_one_layer_and_v_names_the_file(serve):
    serve.set(copy=[{"from": "../app", "to": "/app"}])
    serve.write({"app/main.py": "1", "app/other.py": ""})
    first = serve.build()
    serve.write({"app/main.py": "2"})
    done = serve.run("build", "--no-load", "--json", "-v").ok()
    assert changed(first, done.json["images"][0]) == rebuilt(done.json["images"][0]) == ["app"]
    assert "building app: /app/main.py changed\n" in done.stderr


@pytest.mark.slow
def test_push_prints_the_digest_of_the_build_and_what_is_pulled_back_passes_verify(
    serve, repository, tmp_path
):
    assert "is not built" in serve.run("push", serve.name, repository).stderr
    serve.build()
    whole = serve.run("push", serve.name, repository, "--json").ok().json["images"][0]["bytes_pushed"]
    # A file of its own, so that the engine has to pull something.
    serve.set(copy=[{"from": "../app", "to": "/app"}])
    serve.write({"app/folder": str(tmp_path)})
    stale = serve.run("push", serve.name, repository)
    assert (stale.code, "changed after it was built" in stale.stderr) == (1, True)

    reference = f"{repository}@{serve.build()['digest']}"
    (pushed,) = serve.run("push", serve.name, f"{repository}:v2", "--json").ok().json["images"]
    assert pushed["reference"] == reference
    assert pushed["bytes_pushed"] < whole / 1000
    assert serve.run("push", serve.name, repository).ok().stdout == f"{reference}\n"
    output_of("docker", "pull", reference)
    try:
        verified = serve.run("verify", "--image", reference, "--check", "shell", "--json").ok()
    finally:
        connect().remove_image(reference)
    assert [(each["id"], each["status"]) for each in verified.json["images"][0]["checks"]] == [
        ("shell", "passed")
    ]


def test_an_oci_layout_holds_the_image(serve, serve_image, tmp_path):
    serve.build("--oci", tmp_path / "layout")
    assert read_back(f"oci:{tmp_path}/layout:ray-serve", tmp_path) == serve_image["digest"]
    config = skopeo("inspect", "--config", "--raw", f"oci:{tmp_path}/layout:ray-serve")
    assert (digest_of(config), json.loads(config)["architecture"]) == (serve_image["id"], PLATFORM.arch)


@pytest.mark.slow
def test_zstd_gives_the_same_files_under_another_digest(serve, serve_image, repository, tmp_path):
    serve.rename("test-zstd")
    image = serve.run("build", "--compression", "zstd", "--json").ok().json["images"][0]
    try:
        assert connect().inspect(image["tag"])["RootFS"] == connect().inspect(serve_image["tag"])["RootFS"]
    finally:
        connect().remove_image(image["tag"])
    serve.run("push", "test-zstd", repository).ok()
    assert read_back(f"docker://{repository}", tmp_path) == image["digest"]
    manifest = json.loads((tmp_path / "copy/manifest.json").read_text())
    assert {layer["mediaType"].rpartition("+")[2] for layer in manifest["layers"]} == {"zstd"}


def test_prune_keeps_all_that_the_last_build_needs(serve, tmp_path):
    serve.build()
    done = serve.run("cache", "prune", "--json", env={"DOCKER_HOST": f"unix://{tmp_path}/absent.sock"})
    assert done.ok().json["files"] == 0
    assert rebuilt(serve.build("--offline")) == []


def test_the_engine_is_sent_only_the_layers_that_it_lacks(serve, tmp_path):
    serve.rename("test-load")
    serve.set(copy=[{"from": "../app", "to": "/app"}])
    serve.write({"app/folder": str(tmp_path)})
    done, engine = serve.run("build", "--json").ok(), connect()
    (image,) = done.json["images"]
    try:
        assert re.search(r"Load imagebuild/test-load:latest: [\d.]+ kB", done.stderr), done.stderr
        assert engine.inspect(image["tag"])["Id"] == image["digest" if engine.takes_oci_archives else "id"]
    finally:
        engine.remove_image(image["tag"])


def test_a_compiler_taken_from_the_finished_layers_gives_the_same_bytecode(serve, serve_image):
    """A fresh runner has the layers of a pushed image, and no compiler."""
    serve.cache.blobs.path(digests(serve_image)["pip-numpy"]).unlink()
    shutil.rmtree(serve.cache.root / "records/blobs")
    assert serve.build()["digest"] == serve_image["digest"]


def test_a_dockerfile_that_was_edited_is_written_again(serve):
    serve.build()
    written = (dockerfile := serve.context / "Dockerfile").read_text()
    dockerfile.write_text("FROM scratch\n")
    serve.build()
    assert dockerfile.read_text() == written
