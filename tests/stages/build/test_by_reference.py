"""A fresh runner builds on a pushed image without downloading it."""

import pytest

from builder.adapters.cache import Cache
from tests.servers import Server, relay, running_registry, unanswered_address
from tests.stages.build.conftest import Copy, digests, rebuilt
from tests.stages.publish.test_publish import read_back

pytestmark = [pytest.mark.engine, pytest.mark.online]


@pytest.fixture
def registry(tmp_path):
    with running_registry(tmp_path / "registry") as address:
        yield address


@pytest.fixture
def no_sources():
    with unanswered_address() as nobody:
        yield {f"IMAGEBUILD_{kind}_MIRROR": f"http://{nobody}" for kind in ("PIP", "CONDA", "DEBIAN")}


@pytest.fixture
def pushed(serve, registry):
    serve.set(copy=[{"from": "../app", "to": "/home/ray/app"}])
    serve.write({"app/main.py": "1"})
    serve.build("--push", f"{registry}/serve")
    return serve


def fresh(copy, tmp_path):
    return Copy(copy.root, copy.name, Cache(tmp_path / "fresh"))


def test_an_edit_of_the_app_moves_no_other_layer_even_to_another_repository(
    pushed, registry, no_sources, tmp_path
):
    pushed.write({"app/main.py": "2", "app/new/file.py": ""})
    runner, expected = fresh(pushed, tmp_path), pushed.build()
    with Server(lambda request: relay(request, registry)) as front:
        sources = ("--cache-from", f"{front.address}/absent", "--cache-from", f"{front.address}/serve")
        image = runner.build(*sources, env=no_sources)
        report = runner.run("push", runner.name, f"{front.address}/other", "--json").ok().json["images"][0]
    assert (rebuilt(image), image["digest"]) == (["app"], expected["digest"])
    downloaded = {each.path.rpartition("/")[2] for each in front.requests if each.method == "GET"}
    assert downloaded.isdisjoint(digests(image).values())
    assert report["bytes_pushed"] < 20_000
    assert read_back(f"docker://{registry}/other", tmp_path) == expected["digest"]


def test_what_must_be_read_is_downloaded_then(pushed, registry, no_sources, tmp_path):
    # Only the system's layer tells that /bin is a link.
    pushed.set(copy=[{"from": "../app", "to": "/bin/app"}])
    runner, expected = fresh(pushed, tmp_path), pushed.build()
    assert runner.build("--cache-from", f"{registry}/serve", env=no_sources)["digest"] == expected["digest"]
    held = [name for name, digest in digests(expected).items() if runner.cache.blobs.has(digest)]
    assert held == ["system", "app"]
    runner.build("--oci", tmp_path / "layout", env=no_sources)
    assert read_back(f"oci:{tmp_path}/layout:{runner.name}", tmp_path) == expected["digest"]


def test_a_layer_that_the_registry_has_lost_since_is_built(pushed, registry, tmp_path):
    runner = fresh(pushed, tmp_path)
    image = runner.build("--cache-from", f"{registry}/serve")
    (stored,) = (tmp_path / "registry").glob(f"**/blobs/**/{digests(image)['lock'][7:]}/data")
    stored.unlink()
    done = runner.run("push", runner.name, f"{registry}/serve")
    assert (done.code, "has lost lock" in done.stderr) == (3, True), done.stderr
    again = runner.build()
    assert (rebuilt(again), again["digest"]) == (["lock"], image["digest"])


def test_a_push_that_cannot_work_is_refused_before_the_build(serve):
    with unanswered_address() as nobody:
        done = serve.run("build", "--no-cache", "--push", f"{nobody}/serve")
    assert (done.code, "Build system" in done.stderr) == (3, False)
