"""Real images, built again from nothing but the registry that `push --sources` filled."""

import pytest

from tests.base_images import push_image
from tests.servers import running_registry
from tests.stages.build.conftest import digests, rebuilt
from tests.stored_sources import registry_alone

pytestmark = [pytest.mark.engine, pytest.mark.online, pytest.mark.slow]


def assert_the_registry_alone_gives(copy, image, folder):
    """Store the files of the built image, and build it from them with an empty cache."""
    with running_registry(folder / "sources") as registry:
        copy.run("push", copy.name, repository := f"{registry}/team/app", "--sources").ok()
        with registry_alone(repository) as env:
            empty = {"IMAGEBUILD_CACHE_DIR": folder / "empty"}
            again = copy.build(copy.name, "--locked", env=env | empty)
    assert rebuilt(again) == list(digests(again))
    assert again["digest"] == image["digest"]


def test_an_image_outlives_its_base_and_its_mirrors(serve, serve_image, tmp_path):
    with running_registry(tmp_path / "bases") as registry:
        layers, files = serve_image["layers"][:1], {"etc/company": b"ours"}
        serve.set(
            base={"image": push_image(f"{registry}/base:1", layers, {}, files)[0]}, packages={"apt": ["file"]}
        )
        serve.run("lock").ok()
        serve.run("fetch").ok()
        image = serve.build()
    assert_the_registry_alone_gives(serve, image, tmp_path)
