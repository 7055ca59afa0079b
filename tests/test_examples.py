"""The examples with a model and with large stacks. The scorer's tests are with `verify --manifest`."""

import shutil

import pytest

from builder.adapters.engine import connect
from builder.model.platform import Platform
from builder.project import Project
from tests.conftest import REPOSITORY


@pytest.fixture
def example(tmp_path):
    return lambda name: shutil.copytree(REPOSITORY / "examples" / name, tmp_path / name)


@pytest.mark.parametrize("name", ["embedder", "stacks"])
def test_every_spec_is_valid(imagebuild, example, name):
    project = example(name)
    listed = imagebuild(project, "list", "--json").ok().json["images"]
    assert {image["name"] for image in listed} == {spec.stem for spec in project.glob("images/*.toml")}


@pytest.mark.slow
@pytest.mark.engine
@pytest.mark.online
def test_the_embedder_answers_a_request_with_no_network(imagebuild, example):
    project, here = example("embedder"), ("--platform", Platform.of_machine())
    tag = imagebuild(project, "build", *here, "--hermetic", "--json").ok().json["images"][0]["tag"]
    try:
        checks = "--require=answer.py", "--require=manifest", "--manifest=k8s/rayservice.yaml"
        imagebuild(project, "verify", *here, "--check=secrets", *checks, "--timeout=300").ok()
    finally:
        connect().remove_image(tag)


@pytest.mark.slow
@pytest.mark.online
def test_vllms_head_has_its_workers_python_and_ray_and_no_torch(imagebuild, example):
    imagebuild(project := example("stacks"), "lock", "vllm", "vllm-head").ok()
    workers, head = (Project(project).read_lock(name, Platform.AMD64) for name in ("vllm", "vllm-head"))
    assert (head.python, head.ray.version) == (workers.python, workers.ray.version)
    assert {"vllm", "torch"} <= workers.main.versions().keys() - head.main.versions().keys()
